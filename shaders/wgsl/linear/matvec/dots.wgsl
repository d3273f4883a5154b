// The matvec's arithmetic in packed dot products. `rounded_entry` gives the input, as `entries_of` lays it out.

struct Tally {
    halves: array<vec4u, 2>,
    // For each group.
    dots: array<vec4i, 2>,
    negated_sums: vec2i,
    scale: f32,
    squares: f32,
}

// A dot product starts from minus what the codes' zero will add to it.
fn open_tally(scheme: Scheme, token: u32, cursor: Cursor) -> Tally {
    let halves = array(rounded_entry(0u, token, cursor), rounded_entry(1u, token, cursor));
    let rest = rounded_entry(2u, token, cursor);
    var negated = bitcast<vec2i>(rest.xy);
    if scheme.groups == 1u {
        negated.x += negated.y;
    }
    let starts = negated * i32(scheme.codes.zero);
    return Tally(halves, array(starts.xxxx, starts.yyyy), negated, bitcast<f32>(rest.z), bitcast<f32>(rest.w));
}

fn add_quad(before: Tally, scheme: Scheme, codes: vec4u, quad: u32, token: u32, cursor: Cursor) -> Tally {
    var tally = before;
    let x = select(tally.halves[0], tally.halves[1], quad >= 4u)[quad % 4u];
    let dots = vec4i(dot4I8Packed(codes.x, x), dot4I8Packed(codes.y, x), dot4I8Packed(codes.z, x), dot4I8Packed(codes.w, x));
    if quad * scheme.groups < 8u {
        tally.dots[0] += dots;
    } else {
        tally.dots[1] += dots;
    }
    return tally;
}

fn sum_of(tally: Tally, scheme: Scheme, group: u32) -> f32 {
    return -f32(tally.negated_sums[group]) * tally.scale;
}

fn dot_of(tally: Tally, scheme: Scheme, group: u32) -> vec4f {
    return vec4f(select(tally.dots[0], tally.dots[1], group == 1u));
}

fn scale_of(tally: Tally) -> f32 {
    return tally.scale;
}
