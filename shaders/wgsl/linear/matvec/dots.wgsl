// The matvec's arithmetic in packed dot products. The input is rounded as it is staged.

// Two halves, and the rest of a `Rounded`.
const STAGED_ENTRIES = 3u;

struct Tally {
    halves: array<vec4u, 2>,
    // For each group.
    dots: array<vec4i, 2>,
    negated_sums: vec2i,
    scale: f32,
    squares: f32,
}

fn stage(token: u32, cursor: Cursor) {
    let rounded = round_unit(cursor.starts[token], cursor.unit);
    let rest = vec4u(bitcast<vec2u>(-rounded.sums), bitcast<vec2u>(vec2f(rounded.scale, rounded.squares)));
    put_staged(0u, token, cursor, rounded.halves[0]);
    put_staged(1u, token, cursor, rounded.halves[1]);
    put_staged(2u, token, cursor, rest);
}

// A dot product starts from minus what the codes' zero will add to it.
fn open_tally(scheme: Scheme, token: u32, cursor: Cursor) -> Tally {
    let halves = array(staged(0u, token, cursor), staged(1u, token, cursor));
    let rest = staged(2u, token, cursor);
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
