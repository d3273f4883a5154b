// The input of a product. An RMS norm's factor is the same for every column, so only its gains are
// applied here. The squares are summed on the way, and the factor is applied to the finished product.

@group(0) @binding(3) var<storage, read> input: array<vec4f>;

struct Quad {
    raw: vec4f,
    gains: vec4f,
    gained: vec4f,
}

// Of the token that starts at this place in `input`.
fn read_quad(start: u32, quad: u32) -> Quad {
    let x = input[start + quad];
    let gains = gain(quad);
    let gained = x * gains;
    return Quad(x, gains, gained);
}

fn add_squares(sum: f32, x: Quad) -> f32 {
    return select(sum, add_dot(sum, x.raw, x.raw), NORMED);
}
