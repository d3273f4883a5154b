// F32: a plane for each column of the top rows, then for each column of the bottom rows.
fn decode_$part(band: u32, quad: u32, quads: u32) -> Patch {
    let at = band * 8u * quads + quad;
    return Patch(
        mat4x4f(
            bitcast<vec4f>(weight_$part[at]),
            bitcast<vec4f>(weight_$part[at + quads]),
            bitcast<vec4f>(weight_$part[at + 2u * quads]),
            bitcast<vec4f>(weight_$part[at + 3u * quads]),
        ),
        mat4x4f(
            bitcast<vec4f>(weight_$part[at + 4u * quads]),
            bitcast<vec4f>(weight_$part[at + 5u * quads]),
            bitcast<vec4f>(weight_$part[at + 6u * quads]),
            bitcast<vec4f>(weight_$part[at + 7u * quads]),
        ),
    );
}
