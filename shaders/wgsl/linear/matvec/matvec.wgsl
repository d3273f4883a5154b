// Products for one token or a few. A workgroup takes one band and TOKENS tokens, and reads each
// weight once. It has ACROSS lanes for each strip, which take the columns in turn.
//
// Where the input is STAGED, the workgroup first makes a CHUNK of units ready in workgroup memory,
// once for all of its rows. Which lane adds what, and in which order, depends on neither CHUNK nor
// TOKENS, so a token gets the same bits alone as among others.

const LANES = STRIPS * ACROSS;
const SPANS = CHUNK / SPAN;
const BOARD_LINES = max((TOKENS + 1u) * LANES / CHUNK, u32(STAGED) * STAGED_ENTRIES * TOKENS);

// Each entry of each token's staged units. At the end, its place is taken by the lanes' sums.
var<workgroup> board: array<array<array<vec4u, SPANS>, SPAN>, BOARD_LINES>;

struct Sums {
    // A column for each token.
    products: mat4x4f,
    squares: vec4f,
}

// Where a lane finds a unit of each token.
struct Cursor {
    starts: vec4u,
    unit: u32,
    // The span within the chunk, and the unit within that.
    span: u32,
    in_span: u32,
}

fn put_staged(entry: u32, token: u32, cursor: Cursor, value: vec4u) {
    board[entry * TOKENS + token][cursor.in_span][cursor.span] = value;
}

fn staged(entry: u32, token: u32, cursor: Cursor) -> vec4u {
    return board[entry * TOKENS + token][cursor.in_span][cursor.span];
}

fn put_sums(list: u32, lane: Lane, sums: vec4f) {
    let at = list * LANES + lane.index;
    board[at / CHUNK][at / SPANS % SPAN][at % SPANS] = bitcast<vec4u>(fold(lane, sums));
}

fn sum_of_lane(list: u32, lane: u32, component: u32) -> f32 {
    let at = list * LANES + lane;
    return bitcast<f32>(board[at / CHUNK][at / SPANS % SPAN][at % SPANS][component]);
}

// Each of the first lanes gets one row's product with one token, and that token's squares.
fn add_up(lane: Lane, sums: Sums) -> vec2f {
    put_sums($token, lane, sums.products[$token]);
    if NORMED {
        put_sums(TOKENS, lane, sums.squares);
    }
    workgroupBarrier();
    var total = vec2f();
    let token = lane.index / BAND_ROWS;
    if token < TOKENS {
        for (var other = lane.index / 4u % STRIPS; other < LANES; other += folded_lanes(lane)) {
            total.x += sum_of_lane(token, other, lane.index % 4u);
            if NORMED {
                total.y += sum_of_lane(TOKENS, other, token);
            }
        }
    }
    return total;
}

fn matvec(lane: Lane, part: u32, first_row: u32, first_token: u32) {
    let row = first_row + lane.index % STRIPS * 4u;
    let across = lane.index / STRIPS;
    var starts = vec4u();
    starts[$token] = input_start(first_token + $token);
    let own_$part = own_spot_$part(strip_of($part, row), across);
    var sums = array<Sums, SIDES>();
    let chunk = select(units(), CHUNK, STAGED);
    for (var first = 0u; first < units(); first += chunk) {
        let end = min(first + chunk, units());
        if STAGED {
            for (var job = lane.index; job < TOKENS * CHUNK; job += LANES) {
                // The remainder shows a compiler that a lone token is always the first.
                let token = job / CHUNK % TOKENS;
                let unit = job % CHUNK;
                if first + unit < end {
                    stage(token, Cursor(starts, first + unit, unit / SPAN, unit % SPAN));
                }
            }
            workgroupBarrier();
        }
        if part == $part / SIDES { sums[$part % SIDES] = sweep_$part(sums[$part % SIDES], own_$part, across, starts, first, end); }
        if STAGED {
            workgroupBarrier();
        }
    }

    let total = add_up(lane, sums[0]);
    var products = total.xx;
    if SIDES == 2u {
        workgroupBarrier();
        products.y = add_up(lane, sums[SIDES - 1u]).x;
    }
    let token = lane.index / BAND_ROWS;
    if token < TOKENS {
        finish(part, first_token + token, first_row + lane.index % BAND_ROWS, products * norm_factor(total.y));
    }
}
