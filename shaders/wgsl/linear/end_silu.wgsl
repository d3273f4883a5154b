// The first part gates the second, through SiLU.

@group(0) @binding(20) var<storage, read_write> output: array<f32>;

fn store(part: u32, at: u32, products: vec2f) {
    let gate = products.x;
    // Written so that `exp` can't overflow, which WGSL leaves undefined.
    let small = exp(-abs(gate));
    output[at] = gate * (select(small, 1.0, gate >= 0.0) / (1.0 + small)) * products.y;
}
