// Passes each value through a function, in place. A lane takes one.

struct Shape {
    width: u32,
    // 0 is GELU, 1 a cap, 2 GELU by tanh, 3 a clamp and 4 ReLU.
    kind: u32,
    limit: f32,
    // Where a clamp's bounds are in `vectors`.
    least: u32,
    most: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < shape.width {
        let at = (batch.first_row + id.y) * shape.width + id.x;
        let x = vec4f(output[at]);
        var y: f32;
        switch shape.kind {
            case 0u: { y = gelu(x.x); }
            case 1u: { y = cap(x, shape.limit).x; }
            case 2u: { y = gelu_tanh(x.x); }
            case 4u: { y = max(x.x, 0.0); }
            default: { y = min(max(x.x, vectors[shape.least].x), vectors[shape.most].x); }
        }
        output[at] = spoil(y, x);
    }
}
