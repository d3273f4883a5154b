// Quantised weights as signed bytes. A job is one unit of one row, since a whole strip would take too
// many registers. It makes two entries of codes, and then the step and the offset of each half.

fn strip_factors(job: Job) -> vec4f {
    return vec4f(1.0);
}

// With its top bit set, no byte borrows from the next.
fn centred(codes: vec4u, field: Field) -> vec4u {
    if field.zero == 0u {
        return codes;
    }
    return (codes + (128u - field.zero) * 0x01010101u) ^ vec4u(0x80808080u);
}

fn put_unit(job: Job, field: Field, codes: array<vec4u, 2>, scales: mat2x4f, factors: array<mat2x4f, 2>) {
    let row = job.index % 4u;
    let entry = job.index / 4u * LINE;
    put_weights(job.line + row, entry, centred(codes[0], field));
    put_weights(job.line + row, entry + 1u, centred(codes[1], field));
    let own = vec2f(scales[0][row], scales[1][row]);
    let terms = own.xyxy * vec4f(factors[0][0][row], factors[0][1][row], factors[1][0][row], factors[1][1][row]);
    put_weights(job.line + row, entry + 2u, bitcast<vec4u>(terms));
}

fn fill_entries(job: Job, first_unit: u32, inverse: vec4f) {
    let unit = min(first_unit + job.index / 4u, units() - 1u);
    let at_$part = spot_$part(job.strip, unit);
    if PARTS == 1u || job.part == $part { put_unit(job, SCHEME_$part.codes, row_codes_$part(at_$part, job.index % 4u), scales_$part(at_$part), factors_$part(at_$part)); }
}
