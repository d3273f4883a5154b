// Makes one token ready for a matmul: applies its gains, and puts it in the form and the order in
// which the tiles hold it.

// Each lane's squares and peak.
var<workgroup> partials: array<vec2u, LANES>;

// Zeros fill the last unit.
fn padded_quad(token: u32, quad: u32) -> vec4f {
    let x = read_quad(token * shape.quads, min(quad, shape.quads - 1u));
    return select(vec4f(), x.gained, quad < shape.quads);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let token = batch.first_row + group.y;
    var squares = 0.0;
    var peak = bitcast<u32>(f32(LEAST_PEAK));
    for (var quad = lane; quad < shape.quads; quad += LANES) {
        let x = read_quad(token * shape.quads, quad);
        squares = add_squares(squares, x);
        peak = max(peak, magnitude_bits(x.gained));
    }
    partials[lane] = vec2u(bitcast<u32>(squares), peak);
    workgroupBarrier();
    squares = 0.0;
    for (var other = 0u; other < LANES; other++) {
        squares += bitcast<f32>(partials[other].x);
        peak = max(peak, partials[other].y);
    }
    if lane == 0u {
        prepared[header_at(token)] = vec4u(bitcast<u32>(norm_factor(squares)), peak, 0u, 0u);
    }
    write_token(lane, token, bitcast<f32>(peak));
}
