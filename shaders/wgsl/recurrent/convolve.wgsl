// The causal convolution. A lane takes one value of every row.

struct Shape {
    width: u32,
    // Where they start in `vectors`.
    taps: u32,
    bias: u32,
    // The oldest rows of the four that have no taps.
    lacking: u32,
    silu: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let width = shape.width;
    if id.x >= width {
        return;
    }
    var taps = vec4f();
    for (var tap = shape.lacking; tap < 4u; tap++) {
        taps[tap] = vector_value(shape.taps, (tap - shape.lacking) * width + id.x);
    }
    var bias = 0.0;
    if shape.bias != NO_VECTOR {
        bias = vector_value(shape.bias, id.x);
    }
    var earlier = vec3f();
    for (var row = 0u; row < batch.rows; row++) {
        if must_load(row) {
            earlier = load_four(row, 3u * width, id.x, width, 2u).xyz;
        }
        let window = vec4f(earlier, output[row * width + id.x]);
        let sum = dot(window, taps) + bias;
        output[row * width + id.x] = spoil(select(sum, silu(sum), shape.silu != 0u), window);
        earlier = window.yzw;
        if must_store(row) {
            let at = cell_after(row) * 3u * width + id.x;
            cells[at] = earlier.x;
            cells[at + width] = earlier.y;
            cells[at + 2u * width] = earlier.z;
        }
    }
}
