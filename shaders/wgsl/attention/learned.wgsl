// What a model may have learned for each head's scores. Heads are counted through all rows.

// The scores of four heads for the key at a position, with the biases for its distance.
fn biased(scores: vec4f, heads: vec4u, position: u32) -> vec4f {
    var biases = vec4f();
    if shape.distances != NO_VECTOR {
        let last = 2u * shape.radius;
        for (var i = 0u; i < 4u; i++) {
            let own = record(heads[i] / shape.heads).y;
            let place = min(max(position + shape.radius, own) - own, last);
            biases[i] = vector_value(shape.distances, heads[i] % shape.heads * (last + 1u) + place);
        }
    }
    return scores + biases;
}

// The first split takes the sink, so that the merge counts it once.
fn with_sink(found: Attended, head: u32, split: u32) -> Attended {
    if shape.sinks == NO_VECTOR || split != 0u {
        return found;
    }
    return join(found, Attended(vec4f(), vector_value(shape.sinks, head % shape.heads), 1.0));
}
