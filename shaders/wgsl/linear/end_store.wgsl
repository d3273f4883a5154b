// Each part overwrites its own output.

@group(0) @binding(20 + $part) var<storage, read_write> output_$part: array<f32>;

fn store(part: u32, at: u32, products: vec2f) {
    if part == $part { output_$part[at] = products.x; }
}
