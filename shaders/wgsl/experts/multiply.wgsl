// The matvec for experts. A workgroup takes one band of one pick's expert, for the tile that the pick
// starts, if it does. A token is a place in `tiles`, and rows are counted on through the bindings'
// experts, each in whole bands.

@group(0) @binding(6) var<storage, read> tiles: array<u32>;

fn pick_of(token: u32) -> u32 {
    if TOKENS == 1u {
        return token;
    }
    return tiles[token];
}

fn bands() -> u32 {
    return divide_up(shape.rows, BAND_ROWS);
}

fn strip_of(part: u32, row: u32) -> u32 {
    return row / 4u;
}

// An empty place reads the first pick's input, and its result is dropped.
fn input_start(token: u32) -> u32 {
    let pick = pick_of(token);
    return select(pick, 0u, pick == NO_PICK) / shape.sharing * shape.quads;
}

fn finish(part: u32, token: u32, row: u32, products: vec2f) {
    let pick = pick_of(token);
    let own_row = row % (bands() * BAND_ROWS);
    if pick != NO_PICK && own_row < shape.rows {
        store(0u, pick * shape.rows + own_row, products);
    }
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, lane: Lane) {
    let pick = (batch.first_row + group.y) * shape.picks + group.x / bands();
    // An expert below the bindings' wraps round to one past them.
    let expert = expert_of(pick) - shape.first_expert;
    if expert < shape.experts && pick_of(pick * TOKENS) != NO_PICK {
        matvec(lane, 0u, (expert * bands() + group.x % bands()) * BAND_ROWS, pick * TOKENS);
    }
}
