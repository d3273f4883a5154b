// F16: a plane for each column.
fn decode_$part(band: u32, quad: u32, quads: u32) -> Patch {
    let at = band * 4u * quads + quad;
    let a = unpack_halves(weight_$part[at]);
    let b = unpack_halves(weight_$part[at + quads]);
    let c = unpack_halves(weight_$part[at + 2u * quads]);
    let d = unpack_halves(weight_$part[at + 3u * quads]);
    return Patch(mat4x4f(a[0], b[0], c[0], d[0]), mat4x4f(a[1], b[1], c[1], d[1]));
}
