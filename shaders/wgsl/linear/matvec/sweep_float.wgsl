// The matvec's loop for a float format, whose input is never staged or rounded. A lane takes a quad.

fn own_spot_$part(strip: u32, across: u32) -> Spot {
    return spot_$part(strip, 0u);
}

fn sweep_$part(before: Sums, own: Spot, across: u32, starts: vec4u, first: u32, end: u32) -> Sums {
    var sums = before;
    for (var quad = 8u * first + across; quad < min(8u * end, shape.quads); quad += ACROSS) {
        let weights = decode_$part(own, quad);
        let x_$token = read_quad(starts[$token], quad);
        sums.products[$token] = add_product(sums.products[$token], weights, x_$token.gained);
        sums.squares[$token] = add_squares(sums.squares[$token], x_$token);
    }
    return sums;
}
