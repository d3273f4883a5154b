// Sums of products, spelled out as fused steps. That takes the fewest instructions, and leaves a
// compiler no choice of order, so two kernels that take the same steps get the same bits.

// Stands in for the peak of values that are all smaller, so that dividing by it can't overflow.
const LEAST_PEAK = 1e-30;
// What a peak becomes before values are narrowed to f16.
const HALF_PEAK = 32768.0;

fn add_dot(sum: f32, a: vec4f, b: vec4f) -> f32 {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

fn add_product(sums: vec4f, a: mat4x4f, b: vec4f) -> vec4f {
    return fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, sums))));
}

fn pack_halves(a: vec4f, b: vec4f) -> vec4u {
    return vec4u(pack2x16float(a.xy), pack2x16float(a.zw), pack2x16float(b.xy), pack2x16float(b.zw));
}

fn units() -> u32 {
    return divide_up(shape.quads, 8u);
}
