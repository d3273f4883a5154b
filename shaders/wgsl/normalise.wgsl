// An RMS norm or a layer norm whose result is kept. A workgroup takes one stretch of a row.

struct Shape {
    quads: u32,
    epsilon: f32,
    // Where they start in `vectors`. With a shift, it is a layer norm.
    gains: u32,
    shift: u32,
    // Whether the result is added to the output.
    adds: u32,
    // Where a factor for the output is in `vectors`.
    scale: u32,
    // In a row.
    stretches: u32,
    // From one stretch's gains to the next's.
    gains_stride: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<vec4f>;
@group(0) @binding(20) var<storage, read_write> output: array<vec4f>;

var<workgroup> partials: array<f32, LANES>;

fn sum_of_lanes(lane: u32, own: vec4f) -> f32 {
    partials[lane] = own.x + own.y + own.z + own.w;
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < LANES; i++) {
        sum += partials[i];
    }
    workgroupBarrier();
    return sum;
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let start = ((batch.first_row + group.y) * shape.stretches + group.x) * shape.quads;
    let gains = shape.gains + group.x * shape.gains_stride;
    var mean = 0.0;
    if shape.shift != NO_VECTOR {
        var sum = vec4f();
        for (var quad = lane; quad < shape.quads; quad += LANES) {
            sum += input[start + quad];
        }
        mean = sum_of_lanes(lane, sum) / f32(4u * shape.quads);
    }
    var squares = vec4f();
    for (var quad = lane; quad < shape.quads; quad += LANES) {
        let x = input[start + quad] - mean;
        squares += x * x;
    }
    let factor = inverse_rms(sum_of_lanes(lane, squares), 4u * shape.quads, shape.epsilon);
    for (var quad = lane; quad < shape.quads; quad += LANES) {
        var y = (input[start + quad] - mean) * factor * vectors[gains + quad];
        if shape.shift != NO_VECTOR {
            y += vectors[shape.shift + quad];
        }
        if shape.adds != 0u {
            y += output[start + quad];
        }
        if shape.scale != NO_VECTOR {
            y *= vectors[shape.scale].x;
        }
        output[start + quad] = y;
    }
}
