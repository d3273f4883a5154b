// Products for one token or a few. A workgroup takes one band and TOKENS tokens. Its lanes take
// neighbouring quads, so every load of weights or input is a coalesced vec4, and each weight is
// read and decoded once. There is one barrier.

struct Sums {
    products: mat2x4f,
    squares: f32,
}

// The reduction leaves up to PARTIALS sums here for each side and token.
var<workgroup> partials: array<array<Sums, PARTIALS>, SIDES * TOKENS>;

fn accumulate(sums: Sums, weights: Patch, x: vec4f, gains: vec4f) -> Sums {
    let gained = x * gains;
    let products = mat2x4f(weights.top * gained, weights.bottom * gained);
    return Sums(sums.products + products, sums.squares + select(0.0, dot(x, x), NORMED));
}

fn multiply(lane: Lane, side: u32, place: Place, first_token: u32) {
    let part = place.part + side;
    let band = band_of(part, place.row);
    let start_$token = input_start(first_token + $token);
    var sums_$token = Sums();
    for (var quad = lane.index; quad < shape.quads; quad += LANES) {
        let weights = decode(part, band, quad);
        let gains = gain(quad);
        sums_$token = accumulate(sums_$token, weights, input[start_$token + quad], gains);
    }
    reduce(lane, side * TOKENS + $token, sums_$token);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, lane: Lane) {
    let place = locate(group.x, BAND_ROWS);
    let first_token = group.y * TOKENS;
    multiply(lane, $side, place, first_token);
    workgroupBarrier();

    if lane.index < TOKENS * BAND_ROWS {
        let token = lane.index / BAND_ROWS;
        let row = lane.index % BAND_ROWS;
        var products = vec2f();
        var squares = 0.0;
        for (var i = 0u; i < partial_count(lane); i++) {
            products[$side] += partials[$side * TOKENS + token][i].products[row / 4u][row % 4u];
            squares += partials[token][i].squares;
        }
        finish(place.part, first_token + token, place.row + row, products * norm_factor(squares));
    }
}
