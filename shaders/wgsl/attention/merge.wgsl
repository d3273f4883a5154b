// Joins the splits of an attention. A workgroup takes one head of one row, and a lane one quad of a
// stripe of the splits.

const STRIPES = min(8u, 256u / QUADS);

var<workgroup> stripes: array<Attended, STRIPES * QUADS>;

@compute @workgroup_size(STRIPES * QUADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let count = splits_of(group.y);
    if count == 1u {
        return;
    }
    let head = group.y * shape.heads + group.x;
    var joined = Attended(vec4f(), NO_SCORE, 0.0);
    for (var split = lane / QUADS; split < count; split += STRIPES) {
        let at = split_index(head, split);
        let summary = splits[at + QUADS];
        joined = join(joined, Attended(splits[at + lane % QUADS], summary.x, summary.y));
    }
    stripes[lane] = joined;
    workgroupBarrier();
    if lane < QUADS {
        for (var stripe = 1u; stripe < STRIPES; stripe++) {
            joined = join(joined, stripes[stripe * QUADS + lane]);
        }
        finish(head, lane, 0u, 1u, joined);
    }
}
