// Does 2²² multiply-adds of f32 in each workgroup, in 16 chains for each lane.

@group(0) @binding(0) var<storage, read> input: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4f>;

fn four_times(x: vec4f, factor: vec4f) -> vec4f {
    return fma(fma(fma(fma(x, factor, factor), factor, factor), factor, factor), factor, factor);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    // The input is zeros, which the compiler can't know.
    let factor = input[id.x % 256u] + 0.5;
    var a = factor + f32(id.x);
    var b = a + 1.0;
    var c = a + 2.0;
    var d = a + 3.0;
    for (var i = 0u; i < 256u; i++) {
        a = four_times(a, factor);
        b = four_times(b, factor);
        c = four_times(c, factor);
        d = four_times(d, factor);
    }
    let sum = a + b + c + d;
    if any(sum < vec4f()) {
        output[0] = sum;
    }
}
