// The layout of a key-value cache. An entry is one quad as four fractions of a peak. A value has one
// peak, and a key has one for each GROUP_QUADS.
//
// Values lie slot by slot, as lanes take neighbouring quads of them. Lanes take neighbouring slots of
// keys, so those lie in pages: each quad for all of the page's slots, then the slots' peaks. All the
// heads of a slot or a page lie together, so that a cache can grow at its end.

struct Shape {
    cached_heads: u32,
    // Query heads.
    heads: u32,
    // Query heads for each cached head.
    sharing: u32,
    // Where the rotations start within a record, and the pairs that they turn.
    first_turn: u32,
    turns: u32,
    scale: f32,
    // The soft limit on scores, or 0.
    cap: f32,
    // The most positions that a row sees, up to its own.
    window: u32,
    // Where the gains of queries and of keys start in `vectors`, and their epsilons.
    gains: vec2u,
    epsilons: vec2f,
    // The slots that each sequence has in a ring, or 0.
    ring: u32,
    // The most positions that a row sees after its own, short of `end_of_sight`.
    ahead: u32,
    // Where they start in `vectors`: the biases by distance, and the sinks.
    distances: u32,
    sinks: u32,
    // The furthest distance that has a bias of its own.
    radius: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;

const GROUPS = (QUADS + GROUP_QUADS - 1u) / GROUP_QUADS;

// Where a position of a row's sequence is kept. A ring is whole tiles, so none of those wraps.
fn slot_of(row: u32, position: u32) -> u32 {
    if shape.ring == 0u {
        return record(row).z + position;
    }
    return (record_entry(row, 1u).w >> 1u) * shape.ring + position % shape.ring;
}

// From quad QUADS on come the bits of each group's peak. The last entry has the value's.
fn key_index(head: u32, slot: u32, quad: u32) -> u32 {
    let page = slot / PAGE_SLOTS * shape.cached_heads + head;
    return (page * (QUADS + PEAK_ENTRIES) + quad) * PAGE_SLOTS + slot % PAGE_SLOTS;
}

fn value_index(head: u32, slot: u32, quad: u32) -> u32 {
    return (slot * shape.cached_heads + head) * QUADS + quad;
}

// A peak that is not finite is stored as it is, and spoils whatever reads the entry.
fn pack_entry(values: vec4f, peak: u32) -> Entry {
    return pack_fractions(values / max(bitcast<f32>(peak), 0x1p-126f));
}
