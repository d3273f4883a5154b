// A unit is two entries of bytes, and then the scale and the sum of each half.
fn write_token(lane: u32, token: u32, peak: f32) {
    for (var unit = lane; unit < units(); unit += LANES) {
        let rounded = round_unit(token * shape.quads, unit);
        let terms = vec4f(vec2f(1.0), vec2f(rounded.sums)).xzyw * rounded.scale;
        prepared[entry_at(token, unit * LINE)] = rounded.halves[0];
        prepared[entry_at(token, unit * LINE + 1u)] = rounded.halves[1];
        prepared[entry_at(token, unit * LINE + 2u)] = bitcast<vec4u>(terms);
    }
}
