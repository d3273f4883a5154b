// Sums up each block of a row of logits. A workgroup takes EDGE blocks, and a lane a stripe of one.

var<workgroup> stripes: array<array<Summary, EDGE>, EDGE>;

@compute @workgroup_size(EDGE, EDGE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) lane: vec3u) {
    let question = questions[1u + group.y];
    let block = group.x * EDGE + lane.x;
    var summary = Summary();
    for (var id = lane.y * BLOCKS + block; id < shape.width; id += EDGE * BLOCKS) {
        let bits = logit_bits(question, id);
        if question.row != NONE && question.kept != NONE {
            kept[question.kept * shape.width + id] = bits;
        }
        let keys = select(vec2u(0u, key_of(bits)), vec2u(key_of(bits), 0u), is_allowed(question, id));
        summary = joined(summary, Summary(keys.x, keys.y, 1.0, bits & ~SIGN), question.coldness);
    }
    stripes[lane.y][lane.x] = summary;
    workgroupBarrier();
    if lane.y == 0u {
        for (var stripe = 1u; stripe < EDGE; stripe++) {
            summary = joined(summary, stripes[stripe][lane.x], question.coldness);
        }
        blocks[group.y * BLOCKS + block] = summary;
    }
}
