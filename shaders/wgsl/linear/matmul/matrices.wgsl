// Multiplies tiles in subgroup matrices of M tokens, N rows and K columns, where K columns make a run.
// Each of the first four subgroups has a quarter of the results. Offsets and strides count entries.

alias Inputs = subgroup_matrix_left<Factor, K, M>;
alias Weights = subgroup_matrix_right<Factor, N, K>;

struct Lane {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
}

// Where the tile of inputs starts, after that of weights.
const INPUTS = ENTRIES * TOKENS;

var<workgroup> tiles: array<vec4u, 2u * INPUTS>;

alias Sums = array<array<subgroup_matrix_result<f32, N, M>, TOKEN_MATRICES>, ROW_MATRICES>;

// A line's entries lie together in runs, and the lines take turns.
fn slot(line: u32, entry: u32) -> u32 {
    return (entry / RUN * TOKENS + line) * RUN + entry % RUN;
}

fn put_weights(line: u32, entry: u32, value: vec4u) {
    tiles[slot(line, entry)] = value;
}

fn weights_at(line: u32, entry: u32) -> vec4u {
    return tiles[slot(line, entry)];
}

fn put_inputs(token: u32, entry: u32, value: vec4u) {
    tiles[INPUTS + slot(token, entry)] = value;
}

fn multiply(sums: ptr<function, Sums>, lane: Lane, depth: u32, tokens: u32) {
    let token = lane.subgroup / 2u * 32u;
    let line = lane.subgroup % 2u * 32u;
    if token >= min(tokens, TOKENS) {
        return;
    }
    for (var entry = 0u; entry < depth * LINE; entry += RUN) {
        let x_$token = subgroupMatrixLoad<Inputs, row_major>(&tiles, INPUTS + slot(token + $token * M, entry), RUN);
        let weights_$row = subgroupMatrixLoad<Weights, col_major>(&tiles, slot(line + $row * N, entry), RUN);
        (*sums)[$row][$token] = subgroupMatrixMultiplyAccumulate(x_$token, weights_$row, (*sums)[$row][$token]);
    }
}

// The results take the place of the tiles, a token after another.
fn result_at(token: u32, line: u32) -> u32 {
    return (token * TOKENS + line) / 4u;
}

fn finish_tile(sums: ptr<function, Sums>, lane: Lane, place: Place, first_token: u32) {
    let lines = vec2u(lane.index % HEIGHT, (lane.index % HEIGHT + HEIGHT) % TOKENS);
    let factors = vec2f(line_factor(lines.x), line_factor(lines.y));
    workgroupBarrier();
    if lane.subgroup < 4u {
        let corner = result_at(lane.subgroup / 2u * 32u, lane.subgroup % 2u * 32u);
        subgroupMatrixStore<row_major>(&tiles, corner + result_at($token * M, $row * N), (*sums)[$row][$token], TOKENS / 4u);
    }
    workgroupBarrier();
    for (var token = lane.index / HEIGHT; token < TOKENS; token += LANES / HEIGHT) {
        let bits = vec2u(tiles[result_at(token, lines.x)][lines.x % 4u], tiles[result_at(token, lines.y)][lines.y % 4u]);
        let products = bitcast<vec2f>(bits) * factors * token_factor(first_token + token);
        finish(place.part, first_token + token, place.row + lines.x, products);
    }
}
