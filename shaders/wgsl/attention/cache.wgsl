// The layout of a key-value cache. An entry is one quad as four 16-bit fractions of its head's peak.
//
// Values lie slot by slot, as lanes take neighbouring quads of them. Lanes take neighbouring slots of
// keys, so those lie in pages: each quad for all of the page's slots, then the slots' peaks.

struct Shape {
    // A multiple of PAGE_SLOTS.
    slots: u32,
    // Query heads.
    heads: u32,
    // Query heads for each cached head.
    sharing: u32,
    // Where the rotations start within a record.
    first_turn: u32,
    scale: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;

// Quad QUADS holds the key's peak and the value's, as bits.
fn key_index(head: u32, slot: u32, quad: u32) -> u32 {
    let page = (head * shape.slots + slot) / PAGE_SLOTS;
    return (page * (QUADS + 1u) + quad) * PAGE_SLOTS + slot % PAGE_SLOTS;
}

fn value_index(head: u32, slot: u32, quad: u32) -> u32 {
    return (head * shape.slots + slot) * QUADS + quad;
}

// A peak that is not finite is stored as it is, and spoils whatever reads the entry.
fn pack_entry(values: vec4f, peak: u32) -> vec2u {
    let fractions = values / max(bitcast<f32>(peak), 0x1p-126f);
    return vec2u(pack2x16snorm(fractions.xy), pack2x16snorm(fractions.zw));
}

fn unpack_entry(entry: vec2u) -> vec4f {
    return vec4f(unpack2x16snorm(entry.x), unpack2x16snorm(entry.y));
}
