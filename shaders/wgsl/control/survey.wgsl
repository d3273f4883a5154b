// Sums up a row of logits. A lane takes one stripe of one block.

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) lane: vec3u) {
    let question = questions[1u + lane.y];
    var summary = Summary();
    for (var id = lane.x; id < shape.width; id += STRIPES) {
        let bits = logit_bits(question, id);
        if question.row != NONE && question.kept != NONE {
            kept[question.kept * shape.width + id] = bits;
        }
        let keys = select(vec2u(0u, key_of(bits)), vec2u(key_of(bits), 0u), is_allowed(question, id));
        summary = joined(summary, Summary(keys.x, keys.y, 1.0, bits & ~SIGN), question.coldness);
    }
    stripes[lane.y * STRIPES + lane.x] = summary;
}
