// Multiplies values by their gates, both held within a limit. A lane takes one value.

struct Shape {
    width: u32,
    slope: f32,
    limit: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> gates: array<f32>;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < shape.width {
        let at = (batch.first_row + id.y) * shape.width + id.x;
        let both = vec2f(gates[at], output[at]);
        let held = min(both, vec2f(shape.limit));
        let opened = held.x * sigmoid(shape.slope * held.x);
        output[at] = spoil((max(held.y, -shape.limit) + 1.0) * opened, both.xyxy);
    }
}
