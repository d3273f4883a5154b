// Gathers the rows whose output is wanted. A lane makes one value.

struct Shape {
    // Of the output.
    width: u32,
    // The input's width, and the rows of it whose mean is taken.
    stride: u32,
    averaged: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<f32>;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < shape.width {
        let first = record(id.y).w * shape.stride + id.x;
        var value = input[first];
        if shape.averaged > 1u {
            for (var row = 1u; row < shape.averaged; row++) {
                value += input[first + row * shape.stride];
            }
            value /= f32(shape.averaged);
        }
        output[id.y * shape.width + id.x] = value;
    }
}
