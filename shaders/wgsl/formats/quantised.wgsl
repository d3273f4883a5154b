// Every quantised format, from its scheme. That is a constant, so the branches and sizes fold away.

// A plane with `bits` for each number: 1, 2, 4 or 8.
fn plane_$part(start: u32, bits: u32, quad: u32) -> Bytes {
    if bits == 8u {
        return Bytes(weight_$part[start + 2u * quad], weight_$part[start + 2u * quad + 1u]);
    }
    let sharers = 4u / bits;
    let both = weight_$part[start + quad / sharers] >> vec4u(quad % sharers * 2u * bits);
    let mask = vec4u(((1u << bits) - 1u) * 0x01010101u);
    return Bytes(both & mask, (both >> vec4u(bits)) & mask);
}

// One of `quads` quads of numbers, whose low bits are in one plane and any others in the next.
fn numbers_$part(start: u32, field: Field, quad: u32, quads: u32) -> Bytes {
    let low = plane_$part(start, field.low_bits, quad);
    if field.high_bits == 0u {
        return low;
    }
    let high = plane_$part(start + quads * field.low_bits / 4u, field.high_bits, quad);
    let up = vec4u(field.low_bits);
    return Bytes(low.top | (high.top << up), low.bottom | (high.bottom << up));
}

fn decode_$part(band: u32, quad: u32, quads: u32) -> Patch {
    let scheme = SCHEME_$part;
    let blocks = quads / scheme.block_quads;
    let factor_quads = blocks * scheme.factor_quads;
    let code_entries = entries(scheme.codes, quads);
    let factor_entries = entries(scheme.factors, factor_quads);
    let start = band * (code_entries + factor_entries + blocks * scheme.terms);

    let scales = start + code_entries + factor_entries + quad / scheme.block_quads * scheme.terms;
    var steps = unpack_halves(weight_$part[scales]);
    var offsets = mat2x4f();
    if scheme.terms == 2u {
        offsets = unpack_halves(weight_$part[scales + 1u]);
    }
    if scheme.factor_quads > 0u {
        let first = quad / scheme.group_quads * scheme.terms;
        let factors = numbers_$part(start + code_entries, scheme.factors, first / 4u, factor_quads);
        steps = times_factors(steps, factors, first % 4u, scheme.factors.zero);
        if scheme.terms == 2u {
            offsets = times_factors(offsets, factors, first % 4u + 1u, scheme.factors.zero);
        }
    }

    let codes = numbers_$part(start, scheme.codes, quad, quads);
    return Patch(
        scale_codes(codes.top, steps[0], offsets[0] + scheme.codes.zero * steps[0]),
        scale_codes(codes.bottom, steps[1], offsets[1] + scheme.codes.zero * steps[1]),
    );
}
