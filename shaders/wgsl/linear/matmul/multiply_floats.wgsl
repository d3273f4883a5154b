// Multiplies tiles of f32 or f16, with f32 sums.

fn add_line(before: vec4f, weights: vec4u, inputs: array<vec4u, 4>) -> vec4f {
    var sums = before;
    sums[$token] = add_entries(sums[$token], weights, inputs[$token]);
    return sums;
}

fn multiply(sums: ptr<function, Sums>, lane: Lane, depth: u32, tokens: u32) {
    if own_token(lane) >= tokens {
        return;
    }
    for (var entry = 0u; entry < depth * LINE; entry++) {
        var inputs = array<vec4u, 4>();
        inputs[$token] = own_inputs(lane, $token, entry);
        (*sums)[$row] = add_line((*sums)[$row], own_weights(lane, $row, entry), inputs);
    }
}
