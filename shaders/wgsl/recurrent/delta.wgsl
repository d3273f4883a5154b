// The gated delta rule. A lane takes one column of one head's state, which no other column affects,
// so there is no barrier. Each lane works out the lengths of the query and the key for itself.

struct Shape {
    key_heads: u32,
    value_heads: u32,
    value_size: u32,
    // A value head's key head is `head / sharing % key_heads`.
    sharing: u32,
    // Where they start in `vectors`.
    rates: u32,
    shifts: u32,
    epsilon: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<vec4f>;
@group(0) @binding(5) var<storage, read> decays: array<f32>;
@group(0) @binding(6) var<storage, read> strengths: array<f32>;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

fn inverse_length(squares: f32) -> f32 {
    return inverse_rms(squares, 1u, shape.epsilon);
}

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
        let query = start + head / shape.sharing % shape.key_heads * QUADS;
        let key = query + key_quads;
        let value = input[start + 2u * key_quads + id.x / 4u][id.x % 4u];
        let decay = decays[row * shape.value_heads + head] + vector_value(shape.shifts, head);
        let strength = strengths[row * shape.value_heads + head];
        let power = vector_value(shape.rates, head) * softplus(decay);
        let kept = spoil(exp(max(power, -80.0)), vec4f(decay, strength, 0.0, 0.0));

        var known = vec4f();
        var squares = vec4f();
        for (var quad = 0u; quad < QUADS; quad++) {
            let k = input[key + quad];
            known += state[quad] * k;
            squares += k * k;
        }
        let unit = inverse_length(dot(squares, vec4f(1.0)));
        let change = (value - dot(known, vec4f(unit * kept))) * sigmoid(strength) * unit;

        var result = vec4f();
        squares = vec4f();
        for (var quad = 0u; quad < QUADS; quad++) {
            let q = input[query + quad];
            state[quad] = state[quad] * kept + input[key + quad] * change;
            result += state[quad] * q;
            squares += q * q;
        }
        let scale = inverse_length(dot(squares, vec4f(1.0))) * inverseSqrt(f32(4u * QUADS));
        output[row * width + id.x] = dot(result, vec4f(scale));

        if must_store(row) {
            for (var quad = 0u; quad < QUADS; quad++) {
                store_four(row, cell_length, column + 4u * quad * size, size, state[quad]);
            }
        }
    }
}
