// Quantised weights as f16. A job is two quads of a strip. Each row is first scaled so that the most
// that its scales allow becomes HALF_PEAK, so no weight overflows, and a row of small ones keeps its bits.

fn limit_of(field: Field) -> f32 {
    return f32(1u << select(field.bits, 8u, field.signed));
}

fn peak_bits(scheme: Scheme, scales: mat2x4f) -> vec4u {
    let peak = (abs(scales[0]) * limit_of(scheme.codes) + abs(scales[1])) * limit_of(scheme.factors);
    return bitcast<vec4u>(peak) & vec4u(0x7fffffffu);
}

// A strip's jobs share out its blocks.
fn strip_factors(job: Job) -> vec4f {
    var peaks = bitcast<vec4u>(vec4f(LEAST_PEAK));
    if job.index < JOBS {
        var stride = 1u;
        if job.part == $part { stride = UNITS_$part; }
        for (var unit = job.index * stride; unit < units(); unit += JOBS * stride) {
            if job.part == $part { peaks = max(peaks, peak_bits(SCHEME_$part, scales_$part(spot_$part(job.strip, unit)))); }
        }
        put_note(job.line / 4u, job.index, peaks);
    }
    workgroupBarrier();
    for (var index = 0u; index < JOBS; index++) {
        peaks = max(peaks, note_at(job.line / 4u, index));
    }
    workgroupBarrier();
    return bitcast<vec4f>(peaks) * (1.0 / HALF_PEAK);
}

fn fill_entries(job: Job, first_unit: u32, inverse: vec4f) {
    let unit = min(first_unit + job.index / LINE, units() - 1u);
    let quad = job.index % LINE * 2u;
    let at_$part = spot_$part(job.strip, unit);
    var pair = array<mat4x4f, 2>();
    if PARTS == 1u || job.part == $part { pair = array(decode_$part(at_$part, quad), decode_$part(at_$part, quad | 1u)); }
    let low = transpose(pair[0]);
    let high = transpose(pair[1]);
    put_weights(job.line, job.index, pack_halves(low[0] * inverse.x, high[0] * inverse.x));
    put_weights(job.line + 1u, job.index, pack_halves(low[1] * inverse.y, high[1] * inverse.y));
    put_weights(job.line + 2u, job.index, pack_halves(low[2] * inverse.z, high[2] * inverse.z));
    put_weights(job.line + 3u, job.index, pack_halves(low[3] * inverse.w, high[3] * inverse.w));
}

fn widen(words: vec2u) -> vec4f {
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn add_entries(sum: f32, a: vec4u, b: vec4u) -> f32 {
    return add_dot(add_dot(sum, widen(a.xy), widen(b.xy)), widen(a.zw), widen(b.zw));
}
