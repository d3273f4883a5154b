// Keeps a matmul's sums in registers. A lane has four tokens, and ROWS lines that lie evenly apart,
// so the two sides of a result are in one lane.

const ACROSS = TOKENS / ROWS;

struct Lane {
    @builtin(local_invocation_index) index: u32,
}

// So nested that a lane's reads differ only in constant indices, and share their checks of bounds.
var<workgroup> weight_tile: array<array<vec4u, ENTRIES * ACROSS>, ROWS>;
var<workgroup> input_tile: array<array<array<vec4u, 4>, TOKENS / 4u>, ENTRIES>;

// A component for each token.
alias Sums = array<vec4f, ROWS>;

fn put_weights(line: u32, entry: u32, value: vec4u) {
    weight_tile[line / ACROSS][entry * ACROSS + line % ACROSS] = value;
}

fn put_note(strip: u32, entry: u32, value: vec4u) {
    put_weights(strip, entry, value);
}

fn note_at(strip: u32, entry: u32) -> vec4u {
    return weight_tile[strip / ACROSS][entry * ACROSS + strip % ACROSS];
}

fn no_sums(lane: Lane) -> Sums {
    return Sums();
}

fn put_inputs(token: u32, entry: u32, value: vec4u) {
    input_tile[entry][token / 4u][token % 4u] = value;
}

fn own_token(lane: Lane) -> u32 {
    return lane.index / ACROSS * 4u;
}

fn own_inputs(lane: Lane, token: u32, entry: u32) -> vec4u {
    return input_tile[entry][lane.index / ACROSS][token];
}

fn own_weights(lane: Lane, row: u32, entry: u32) -> vec4u {
    return weight_tile[row][entry * ACROSS + lane.index % ACROSS];
}

// The rows take turns at the front, so the loop has no index into registers and need not be unrolled.
fn finish_tile(sums: ptr<function, Sums>, lane: Lane, place: Place, first_token: u32) {
    let token = first_token + own_token(lane);
    var factors = vec4f();
    factors[$token] = token_factor(token + $token);
    let height = min(HEIGHT, shape.parts[place.part].rows - place.row);
    for (var line = lane.index % ACROSS; line < height; line += ACROSS) {
        let first = (*sums)[0] * line_factor(line) * factors;
        let second = (*sums)[ROWS / 2u] * line_factor((line + HEIGHT) % TOKENS) * factors;
        for (var i = 0u; i < 4u && token + i < batch.rows; i++) {
            finish(place.part, token + i, place.row + line, vec2f(first[i], second[i]));
        }
        (*sums)[$row] = (*sums)[($row + 1) % ROWS];
    }
}
