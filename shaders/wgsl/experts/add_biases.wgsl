// Adds its expert's biases to the result of each pick. A lane takes one value.

struct Shape {
    // Of one result.
    width: u32,
    picks: u32,
    // Where they start in `vectors`.
    biases: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(5) var<storage, read> routes: array<f32>;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let first = (batch.first_row + id.y) * shape.picks;
    let pick = id.x / shape.width;
    if pick < shape.picks {
        let bias = u32(routes[2u * first + pick]) * shape.width + id.x % shape.width;
        output[first * shape.width + id.x] += vector_value(shape.biases, bias);
    }
}
