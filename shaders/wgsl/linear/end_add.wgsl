// The product is added to the output.

@group(0) @binding(20) var<storage, read_write> output: array<f32>;

fn store(part: u32, at: u32, products: vec2f) {
    output[at] += products.x;
}
