// Multiplies tiles of bytes in packed dot products, a group at a time. If any part has two GROUPS in
// a unit, or OFFSETS, all are treated so.

fn add_line(before: vec4i, weights: vec4u, inputs: array<vec4u, 4>) -> vec4i {
    var dots = before;
    if $quad < 4 { dots[$token] += dot4I8Packed(weights[$quad % 4], inputs[$token][$quad % 4]); }
    return dots;
}

fn add_half(before: array<vec4i, ROWS>, lane: Lane, entry: u32) -> array<vec4i, ROWS> {
    var dots = before;
    var inputs = array<vec4u, 4>();
    inputs[$token] = own_inputs(lane, $token, entry);
    dots[$row] = add_line(dots[$row], own_weights(lane, $row, entry), inputs);
    return dots;
}

fn input_term(lane: Lane, token: u32, entry: u32, index: u32) -> f32 {
    return bitcast<f32>(input_tile[entry][lane.index / ACROSS][token][index]);
}

fn weight_term(lane: Lane, row: u32, entry: u32, index: u32) -> f32 {
    return bitcast<f32>(weight_tile[row][entry * ACROSS + lane.index % ACROSS][index]);
}

fn multiply(sums: ptr<function, Sums>, lane: Lane, depth: u32, tokens: u32) {
    if own_token(lane) >= tokens {
        return;
    }
    for (var group = 0u; group < depth * GROUPS; group++) {
        let first = group / GROUPS * LINE;
        let half = group % GROUPS;
        var dots = add_half(array<vec4i, ROWS>(), lane, first + half);
        if GROUPS == 1u {
            dots = add_half(dots, lane, first + 1u);
        }
        var scales = vec4f();
        var totals = vec4f();
        scales[$token] = input_term(lane, $token, first + 2u, 2u * half);
        totals[$token] = input_term(lane, $token, first + 2u, 2u * half + 1u);
        if GROUPS == 1u { totals[$token] += input_term(lane, $token, first + 2u, 3u); }
        (*sums)[$row] = fma(vec4f(dots[$row]), scales * weight_term(lane, $row, first + 2u, 2u * half), (*sums)[$row]);
        if OFFSETS { (*sums)[$row] = fma(totals, vec4f(-weight_term(lane, $row, first + 2u, 2u * half + 1u)), (*sums)[$row]); }
    }
}
