// The matvec's arithmetic in floats. One token is staged with its gains applied and its sums taken.
// Several would not fit, so then each lane does the same for itself.

// Eight quads, and the sums.
const STAGED_ENTRIES = 9u;

struct Tally {
    // For each group.
    dots: mat2x4f,
    // Of each half of the input.
    sums: vec2f,
    squares: f32,
}

fn count_quad(before: Tally, x: Quad, quad: u32) -> Tally {
    var tally = before;
    if quad < 4u {
        tally.sums.x = add_dot(tally.sums.x, x.raw, x.gains);
    } else {
        tally.sums.y = add_dot(tally.sums.y, x.raw, x.gains);
    }
    tally.squares = add_squares(tally.squares, x);
    return tally;
}

fn stage(token: u32, cursor: Cursor) {
    var tally = Tally();
    let x_$quad = read_quad(cursor.starts[token], 8u * cursor.unit + $quad);
    put_staged($quad, token, cursor, bitcast<vec4u>(x_$quad.gained));
    tally = count_quad(tally, x_$quad, $quad);
    put_staged(8u, token, cursor, bitcast<vec4u>(vec4f(tally.sums, tally.squares, 0.0)));
}

fn open_tally(scheme: Scheme, token: u32, cursor: Cursor) -> Tally {
    if STAGED {
        let rest = bitcast<vec4f>(staged(8u, token, cursor));
        return Tally(mat2x4f(), rest.xy, rest.z);
    }
    return Tally();
}

fn add_quad(before: Tally, scheme: Scheme, codes: vec4u, quad: u32, token: u32, cursor: Cursor) -> Tally {
    var tally = before;
    var values = vec4f();
    if STAGED {
        values = bitcast<vec4f>(staged(quad, token, cursor));
    } else {
        let x = read_quad(cursor.starts[token], 8u * cursor.unit + quad);
        tally = count_quad(tally, x, quad);
        values = x.gained;
    }
    if quad * scheme.groups < 8u {
        tally.dots[0] = add_product(tally.dots[0], codes_as_floats(codes, scheme.codes), values);
    } else {
        tally.dots[1] = add_product(tally.dots[1], codes_as_floats(codes, scheme.codes), values);
    }
    return tally;
}

fn sum_of(tally: Tally, scheme: Scheme, group: u32) -> f32 {
    return select(tally.sums.x + tally.sums.y, tally.sums[group], scheme.groups == 2u);
}

fn dot_of(tally: Tally, scheme: Scheme, group: u32) -> vec4f {
    let dots = select(tally.dots[0], tally.dots[1], group == 1u);
    if scheme.codes.zero == 0u {
        return dots;
    }
    return fma(vec4f(-f32(scheme.codes.zero)), vec4f(sum_of(tally, scheme, group)), dots);
}

fn scale_of(tally: Tally) -> f32 {
    return 1.0;
}
