// Rotates queries in place, and stores the rotated key and the value. A workgroup takes one cached
// head of one row, with the query heads that share it. A lane takes one pair.

@group(0) @binding(3) var<storage, read> key: array<f32>;
@group(0) @binding(5) var<storage, read> value: array<f32>;
@group(0) @binding(10) var<storage, read_write> keys: array<Entry>;
@group(0) @binding(11) var<storage, read_write> values: array<Entry>;
@group(0) @binding(20) var<storage, read_write> query: array<f32>;

const SIZE = 4u * QUADS;
const PAIRS = SIZE / 2u;

// (key, value) at each place of the head.
var<workgroup> staged: array<vec2f, SIZE>;
var<workgroup> squares: array<f32, PAIRS>;

// A quad of the key, and of the value.
fn staged_quad(quad: u32) -> mat2x4f {
    let at = 4u * quad;
    return transpose(mat4x2f(staged[at], staged[at + 1u], staged[at + 2u], staged[at + 3u]));
}

// A lane's pair of a query head (0) or of the key (1), after any norm. All lanes call it together.
fn normed(which: u32, pair: u32, places: vec2u, x: vec2f) -> vec2f {
    if !NORMED {
        return x;
    }
    squares[pair] = dot(x, x);
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < PAIRS; i++) {
        sum += squares[i];
    }
    workgroupBarrier();
    let gains = shape.gains[which];
    let factor = inverse_rms(sum, SIZE, shape.epsilons[which]);
    return x * factor * vec2f(vector_value(gains, places.x), vector_value(gains, places.y));
}

@compute @workgroup_size(PAIRS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) pair: u32) {
    let head = group.x;
    let row = group.y;
    var rotation = mat2x2f(1.0, 0.0, 0.0, 1.0);
    var places = vec2u(2u * pair, 2u * pair + 1u);
    if pair < shape.turns {
        rotation = rotation_of(row, shape.first_turn, pair);
        places = select(vec2u(pair, pair + shape.turns), places, ADJACENT);
    }

    for (var i = 0u; i < shape.sharing; i++) {
        let at = (row * shape.heads + head * shape.sharing + i) * SIZE + places;
        let turned = rotation * normed(0u, pair, places, vec2f(query[at.x], query[at.y]));
        query[at.x] = turned.x;
        query[at.y] = turned.y;
    }
    let at = (row * (shape.heads / shape.sharing) + head) * SIZE + places;
    let turned = rotation * normed(1u, pair, places, vec2f(key[at.x], key[at.y]));
    staged[places.x] = vec2f(turned.x, value[at.x]);
    staged[places.y] = vec2f(turned.y, value[at.y]);
    workgroupBarrier();

    let quad = pair;
    if quad < QUADS {
        var peaks = vec2u();
        for (var i = 0u; i < QUADS; i++) {
            let other = staged_quad(i);
            let in_group = select(0u, magnitude_bits(other[0]), i / GROUP_QUADS == quad / GROUP_QUADS);
            peaks = max(peaks, vec2u(in_group, magnitude_bits(other[1])));
        }
        let slot = slot_of(row, record(row).y);
        let own = staged_quad(quad);
        keys[key_index(head, slot, quad)] = pack_entry(own[0], peaks.x);
        values[value_index(head, slot, quad)] = pack_entry(own[1], peaks.y);
        if quad % GROUP_QUADS == 0u {
            keys[key_index(head, slot, QUADS + quad / GROUP_QUADS)] = pack_peaks(peaks);
        }
        if quad == 0u && PEAK_ENTRIES > GROUPS {
            keys[key_index(head, slot, QUADS + GROUPS)] = pack_peaks(peaks.yy);
        }
    }
}
