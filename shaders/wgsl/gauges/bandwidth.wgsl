// Reads 64 KiB in each workgroup, and does next to nothing with it.

@group(0) @binding(0) var<storage, read> input: array<vec4u>;
@group(0) @binding(1) var<storage, read_write> output: array<vec4u>;

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    var bits = vec4u();
    for (var i = 0u; i < 16u; i += 4u) {
        let at = (group.x * 16u + i) * 256u + lane;
        bits |= input[at] | input[at + 256u] | input[at + 512u] | input[at + 768u];
    }
    // The input is zeros, which the compiler can't know.
    if any(bits != vec4u()) {
        output[0] = bits;
    }
}
