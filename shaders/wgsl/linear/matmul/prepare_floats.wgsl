// An entry is four values as f32, or eight as f16 once the token's peak is scaled to HALF_PEAK.
fn write_token(lane: u32, token: u32, peak: f32) {
    let inverse = 1.0 / (peak * (1.0 / HALF_PEAK));
    for (var entry = lane; entry < units() * LINE; entry += LANES) {
        if HALVES {
            let low = padded_quad(token, 2u * entry) * inverse;
            prepared[entry_at(token, entry)] = pack_halves(low, padded_quad(token, 2u * entry + 1u) * inverse);
        } else {
            prepared[entry_at(token, entry)] = bitcast<vec4u>(padded_quad(token, entry));
        }
    }
}
