// BF16: a plane for each column, with the top rows in the low halves of the words.
fn decode_$part(band: u32, quad: u32, quads: u32) -> Patch {
    let at = band * 4u * quads + quad;
    let a = weight_$part[at];
    let b = weight_$part[at + quads];
    let c = weight_$part[at + 2u * quads];
    let d = weight_$part[at + 3u * quads];
    let up = vec4u(16u);
    let high = vec4u(0xffff0000u);
    return Patch(
        mat4x4f(
            bitcast<vec4f>(a << up),
            bitcast<vec4f>(b << up),
            bitcast<vec4f>(c << up),
            bitcast<vec4f>(d << up),
        ),
        mat4x4f(
            bitcast<vec4f>(a & high),
            bitcast<vec4f>(b & high),
            bitcast<vec4f>(c & high),
            bitcast<vec4f>(d & high),
        ),
    );
}
