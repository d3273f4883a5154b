// Cache entries of 16-bit fractions. One has room for the key's peak and the value's.

alias Entry = vec2u;

const PEAK_ENTRIES = 1u;
const LARGEST_CODE = 32767f;

fn pack_fractions(fractions: vec4f) -> Entry {
    return vec2u(pack2x16snorm(fractions.xy), pack2x16snorm(fractions.zw));
}

// The fractions times LARGEST_CODE, which is cheaper to divide by after a sum than before.
fn codes(entry: Entry) -> vec4f {
    return vec4f(bitcast<vec4i>(entry.xxyy << vec4u(16u, 0u, 16u, 0u)) >> vec4u(16u));
}

fn pack_peaks(peaks: vec2u) -> Entry {
    return peaks;
}

fn unpack_peaks(entry: Entry) -> vec2f {
    return bitcast<vec2f>(entry);
}
