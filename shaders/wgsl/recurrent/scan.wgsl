// Mamba-2's selective scan. A lane takes one column of one head's state, as in `delta.wgsl`.

struct Shape {
    key_heads: u32,
    value_heads: u32,
    value_size: u32,
    // Where they start in `vectors`.
    rates: u32,
    shifts: u32,
    skips: u32,
    // The limits on a step.
    least: f32,
    most: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<vec4f>;
@group(0) @binding(5) var<storage, read> steps: array<f32>;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let size = shape.value_size;
    let width = shape.value_heads * size;
    if id.x >= width {
        return;
    }
    let head = id.x / size;
    let key_quads = shape.key_heads * QUADS;
    let cell_length = 4u * QUADS * width;
    let column = head * 4u * QUADS * size + id.x % size;

    var state: array<vec4f, QUADS>;
    for (var row = 0u; row < batch.rows; row++) {
        if must_load(row) {
            for (var quad = 0u; quad < QUADS; quad++) {
                state[quad] = load_four(row, cell_length, column + 4u * quad * size, size, 3u);
            }
        }
        let start = row * (2u * key_quads + width / 4u);
        let key = start + width / 4u + head / (shape.value_heads / shape.key_heads) * QUADS;
        let value = input[start + id.x / 4u][id.x % 4u];
        let raw = steps[row * shape.value_heads + head] + vector_value(shape.shifts, head);
        let delta = clamp(softplus(raw), shape.least, shape.most);
        let kept = spoil(exp(max(vector_value(shape.rates, head) * delta, -80.0)), vec4f(raw));

        var result = vec4f();
        for (var quad = 0u; quad < QUADS; quad++) {
            state[quad] = state[quad] * kept + input[key + quad] * (value * delta);
            result += state[quad] * input[key + key_quads + quad];
        }
        output[row * width + id.x] = dot(result, vec4f(1.0)) + vector_value(shape.skips, head) * value;

        if must_store(row) {
            for (var quad = 0u; quad < QUADS; quad++) {
                store_four(row, cell_length, column + 4u * quad * size, size, state[quad]);
            }
        }
    }
}
