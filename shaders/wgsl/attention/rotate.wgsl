// Rotates queries in place, and stores the rotated key and the value. A workgroup takes one cached
// head of one row, with the query heads that share it. A lane takes one pair.

@group(0) @binding(3) var<storage, read> key: array<f32>;
@group(0) @binding(4) var<storage, read> value: array<f32>;
@group(0) @binding(10) var<storage, read_write> keys: array<vec2u>;
@group(0) @binding(11) var<storage, read_write> values: array<vec2u>;
@group(0) @binding(20) var<storage, read_write> query: array<f32>;

const SIZE = 4u * QUADS;
const PAIRS = SIZE / 2u;

// (key, value) at each place of the head.
var<workgroup> staged: array<vec2f, SIZE>;

// A quad of the key, and of the value.
fn staged_quad(quad: u32) -> mat2x4f {
    let at = 4u * quad;
    return transpose(mat4x2f(staged[at], staged[at + 1u], staged[at + 2u], staged[at + 3u]));
}

@compute @workgroup_size(PAIRS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) pair: u32) {
    let head = group.x;
    let row = group.y;
    let turns = bitcast<vec4f>(records[row * batch.record_length + shape.first_turn + pair / 2u]);
    let turn = select(turns.xy, turns.zw, pair % 2u == 1u);
    let rotation = mat2x2f(turn, vec2f(-turn.y, turn.x));
    let a = select(pair, 2u * pair, ADJACENT);
    let b = select(pair + PAIRS, 2u * pair + 1u, ADJACENT);

    for (var i = 0u; i < shape.sharing; i++) {
        let start = (row * shape.heads + head * shape.sharing + i) * SIZE;
        let turned = rotation * vec2f(query[start + a], query[start + b]);
        query[start + a] = turned.x;
        query[start + b] = turned.y;
    }
    let start = (row * (shape.heads / shape.sharing) + head) * SIZE;
    let turned = rotation * vec2f(key[start + a], key[start + b]);
    staged[a] = vec2f(turned.x, value[start + a]);
    staged[b] = vec2f(turned.y, value[start + b]);
    workgroupBarrier();

    let quad = pair;
    if quad < QUADS {
        var peaks = vec2u();
        for (var i = 0u; i < QUADS; i++) {
            let other = staged_quad(i);
            peaks = max(peaks, vec2u(magnitude_bits(other[0]), magnitude_bits(other[1])));
        }
        let slot = record(row).z + record(row).y;
        let own = staged_quad(quad);
        keys[key_index(head, slot, quad)] = pack_entry(own[0], peaks.x);
        values[value_index(head, slot, quad)] = pack_entry(own[1], peaks.y);
        if quad == 0u {
            keys[key_index(head, slot, QUADS)] = peaks;
        }
    }
}
