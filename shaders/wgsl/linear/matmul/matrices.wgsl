// Multiplies tiles in subgroup matrices of M tokens, N rows and K columns, where K columns make a run.
// Each of the first four subgroups has a quarter of the results.
//
// Dawn and naga spell such matrices differently, so `dawn.wgsl` or `naga.wgsl` holds the tiles and the
// results, and moves matrices in and out of them.

struct Lane {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
}

// The entry at which the tile of inputs starts, after that of weights.
const INPUTS = ENTRIES * TOKENS;

alias Sums = array<array<Products, TOKEN_MATRICES>, ROW_MATRICES>;

// A line's entries lie together in runs, and the lines take turns.
fn slot(line: u32, entry: u32) -> u32 {
    return (entry / RUN * TOKENS + line) * RUN + entry % RUN;
}

fn put_weights(line: u32, entry: u32, value: vec4u) {
    put_entry(slot(line, entry), value);
}

fn put_inputs(token: u32, entry: u32, value: vec4u) {
    put_entry(INPUTS + slot(token, entry), value);
}

fn multiply(sums: ptr<function, Sums>, lane: Lane, depth: u32, tokens: u32) {
    let token = lane.subgroup / 2u * 32u;
    let line = lane.subgroup % 2u * 32u;
    if token >= min(tokens, TOKENS) {
        return;
    }
    for (var entry = 0u; entry < depth * LINE; entry += RUN) {
        let x_$token = load_inputs(INPUTS + slot(token + $token * M, entry));
        let weights_$row = load_weights(slot(line + $row * N, entry));
        (*sums)[$row][$token] = multiply_add(x_$token, weights_$row, (*sums)[$row][$token]);
    }
}

// In each round every subgroup gives up the results of M tokens, a token after another. All at once
// would take naga as much memory again as the tiles.
fn finish_tile(sums: ptr<function, Sums>, lane: Lane, place: Place, first_token: u32) {
    let lines = vec2u(lane.index % HEIGHT, (lane.index % HEIGHT + HEIGHT) % TOKENS);
    let factors = vec2f(line_factor(lines.x), line_factor(lines.y));
    let corner = lane.subgroup / 2u * M * TOKENS + lane.subgroup % 2u * 32u;
    for (var round = 0u; round < TOKEN_MATRICES; round++) {
        workgroupBarrier();
        if round == $token && lane.subgroup < 4u { store_results(corner + $row * N, (*sums)[$row][$token]); }
        workgroupBarrier();
        for (var index = lane.index / HEIGHT; index < 2u * M; index += LANES / HEIGHT) {
            let token = first_token + index / M * 32u + round * M + index % M;
            let found = vec2f(result(index * TOKENS + lines.x), result(index * TOKENS + lines.y));
            finish(place.part, token, place.row + lines.x, found * factors * token_factor(token));
        }
    }
}
