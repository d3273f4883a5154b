// What the two kernels that read the cache share. Each scores a slot for four queries at a time.

@group(0) @binding(3) var<storage, read> query: array<vec4f>;
@group(0) @binding(10) var<storage, read> keys: array<Entry>;
@group(0) @binding(11) var<storage, read> values: array<Entry>;

// `key` is the index of a key's first quad.
fn key_codes(key: u32, quad: u32) -> vec4f {
    return codes(keys[key + quad * PAGE_SLOTS]);
}

// Turns products with the codes of one group of a key into its part of a score.
fn key_scale(key: u32, group: u32) -> f32 {
    return unpack_peaks(keys[key + (QUADS + group) * PAGE_SLOTS]).x * (shape.scale / LARGEST_CODE);
}

struct Scored {
    scores: vec4f,
    // Turns the codes of the slot's value into what each query gets of it.
    scales: vec4f,
}

fn scored(key: u32, scores: vec4f, is_seen: vec4<bool>) -> Scored {
    let peak = unpack_peaks(keys[key + (QUADS + PEAK_ENTRIES - 1u) * PAGE_SLOTS]).y;
    // A fault would not survive `max` and `exp`, so it travels with the value.
    let peaks = vec4u(bitcast<u32>(peak));
    let is_fault = (bitcast<vec4u>(scores) & vec4u(INFINITY_BITS)) == vec4u(INFINITY_BITS);
    let scales = select(vec4u(), select(peaks, vec4u(0x7fc00000u), is_fault), is_seen);
    var capped = scores;
    if shape.cap != 0.0 {
        capped = cap(scores, shape.cap);
    }
    return Scored(select(vec4f(NO_SCORE), capped, is_seen), bitcast<vec4f>(scales) / LARGEST_CODE);
}
