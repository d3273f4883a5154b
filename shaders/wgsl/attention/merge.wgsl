// Joins the splits of an attention. A workgroup takes one head of one row, and a lane one quad.

@group(0) @binding(20) var<storage, read_write> output: array<vec4f>;
@group(0) @binding(21) var<storage, read> splits: array<Attended>;

@compute @workgroup_size(QUADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) quad: u32) {
    let head = group.y * shape.heads + group.x;
    var joined = splits[split_index(head, 0u, quad)];
    for (var split = 1u; split < batch.splits; split++) {
        joined = join(joined, splits[split_index(head, split, quad)]);
    }
    output[head * QUADS + quad] = joined.sum / joined.total;
}
