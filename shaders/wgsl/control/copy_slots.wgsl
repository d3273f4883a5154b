// Copies slots of a cache. A lane takes one head of one slot.

@group(0) @binding(10) var<storage, read_write> keys: array<Entry>;
@group(0) @binding(11) var<storage, read_write> values: array<Entry>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= orders.slots {
        return;
    }
    let source = orders.source + id.x;
    let destination = orders.destination + id.x;
    for (var quad = 0u; quad < QUADS + PEAK_ENTRIES; quad++) {
        keys[key_index(id.y, destination, quad)] = keys[key_index(id.y, source, quad)];
    }
    for (var quad = 0u; quad < QUADS; quad++) {
        values[value_index(id.y, destination, quad)] = values[value_index(id.y, source, quad)];
    }
}
