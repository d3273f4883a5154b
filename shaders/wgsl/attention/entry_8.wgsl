// Cache entries of 8-bit fractions. One has room for a single peak.

alias Entry = u32;

const PEAK_ENTRIES = GROUPS + 1u;
const LARGEST_CODE = 127f;

fn pack_fractions(fractions: vec4f) -> Entry {
    return pack4x8snorm(fractions);
}

// The fractions times LARGEST_CODE, which is cheaper to divide by after a sum than before.
fn codes(entry: Entry) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4u(entry) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}

fn pack_peaks(peaks: vec2u) -> Entry {
    return peaks.x;
}

fn unpack_peaks(entry: Entry) -> vec2f {
    return vec2f(bitcast<f32>(entry));
}
