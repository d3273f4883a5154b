// Stands in for `learned.wgsl`, where attention has neither biases nor sinks.

fn biased(scores: vec4f, heads: vec4u, position: u32) -> vec4f {
    return scores;
}

fn with_sink(found: Attended, head: u32, split: u32) -> Attended {
    return found;
}
