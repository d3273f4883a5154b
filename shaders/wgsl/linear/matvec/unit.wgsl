// Adds a unit of a quantised strip to a lane's sums. The codes meet the input as they are, and
// steps and offsets are applied once, to each group's dot product. `floats.wgsl` or `dots.wgsl` keeps
// the `Tally` of those.

// Sums that the block's scales are still to multiply, with a column for each token.
struct Unscaled {
    steps: mat4x4f,
    offsets: mat4x4f,
    squares: vec4f,
}

fn add_steps(before: vec4f, scheme: Scheme, weights: Coded, tally: Tally) -> vec4f {
    var steps = weights.factors[0][0] * dot_of(tally, scheme, 0u);
    if scheme.groups == 2u {
        steps = fma(weights.factors[1][0], dot_of(tally, scheme, 1u), steps);
    }
    return fma(steps, vec4f(scale_of(tally)), before);
}

fn add_offsets(before: vec4f, scheme: Scheme, weights: Coded, tally: Tally) -> vec4f {
    let offsets = fma(weights.factors[0][1], vec4f(sum_of(tally, scheme, 0u)), before);
    if scheme.groups == 2u {
        return fma(weights.factors[1][1], vec4f(sum_of(tally, scheme, 1u)), offsets);
    }
    return offsets;
}

fn add_unit(before: Unscaled, scheme: Scheme, weights: Coded, cursor: Cursor) -> Unscaled {
    var tally_$token = open_tally(scheme, $token, cursor);
    tally_$token = add_quad(tally_$token, scheme, weights.quads[$quad], $quad, $token, cursor);
    var sums = before;
    sums.steps[$token] = add_steps(sums.steps[$token], scheme, weights, tally_$token);
    sums.offsets[$token] = add_offsets(sums.offsets[$token], scheme, weights, tally_$token);
    sums.squares[$token] += tally_$token.squares;
    return sums;
}

fn add_scaled(before: Sums, scheme: Scheme, scales: mat2x4f, unscaled: Unscaled) -> Sums {
    var products = before.products;
    products[$token] = fma(unscaled.steps[$token], scales[0], products[$token]);
    if scheme.terms == 2u { products[$token] = fma(unscaled.offsets[$token], -scales[1], products[$token]); }
    return Sums(products, unscaled.squares);
}
