// Copies the rows whose output is wanted. A lane copies one value.

struct Shape {
    width: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<u32>;
@group(0) @binding(20) var<storage, read_write> output: array<u32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < shape.width {
        output[id.y * shape.width + id.x] = input[record(id.y).w * shape.width + id.x];
    }
}
