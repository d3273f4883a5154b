// Products for many tokens. A workgroup of 8 × 8 lanes takes eight bands and 32 tokens, and walks
// the columns eight quads at a time. In each round a lane decodes one patch into workgroup memory,
// and then multiplies two strips of four rows by four tokens in registers.
//
// With two sides, the first four bands come from the first part and the last four from the same rows
// of the second, so a lane's two strips are the two sides of its results.

const EDGE = 8u;
const STRIPS = 2u * EDGE;
// The odd length spreads the lanes that write a band over all memory banks.
const QUAD_LENGTH = 4u * STRIPS + 1u;

// Indexed by quad, column and strip.
var<workgroup> weight_tile: array<vec4f, EDGE * QUAD_LENGTH>;
// Indexed by group of four tokens and quad; each matrix column is a token.
var<workgroup> input_tile: array<mat4x4f, EDGE * EDGE>;

fn decode(part: u32, band: u32, quad: u32) -> Patch {
    if $part + 1 == PARTS || part == $part { return decode_$part(band, quad, shape.quads); }
    return Patch();
}

fn put_strip(quad: u32, strip: u32, values: mat4x4f) {
    let at = quad * QUAD_LENGTH + strip;
    weight_tile[at] = values[0];
    weight_tile[at + STRIPS] = values[1];
    weight_tile[at + 2u * STRIPS] = values[2];
    weight_tile[at + 3u * STRIPS] = values[3];
}

fn get_strip(quad: u32, strip: u32) -> mat4x4f {
    let at = quad * QUAD_LENGTH + strip;
    return mat4x4f(
        weight_tile[at],
        weight_tile[at + STRIPS],
        weight_tile[at + 2u * STRIPS],
        weight_tile[at + 3u * STRIPS],
    );
}

// Finishes one token's two strips.
fn finish_strips(part: u32, token: u32, row: u32, first: vec4f, second: vec4f, squares: f32) {
    let factor = norm_factor(squares);
    for (var i = 0u; i < 4u; i++) {
        finish(part, token, row + i, vec2f(first[i], second[i]) * factor);
        if SIDES == 1u {
            finish(part, token, row + 4u * EDGE + i, vec2f(second[i] * factor));
        }
    }
}

@compute @workgroup_size(EDGE, EDGE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) lane: vec3u) {
    const BANDS = EDGE / SIDES;
    let place = locate(group.x, BANDS * BAND_ROWS);
    let part = place.part + lane.y / BANDS;
    let band = band_of(part, place.row + lane.y % BANDS * BAND_ROWS);
    let first_token = batch.first_row + (group.y * EDGE + lane.y) * 4u;
    let start_$token = input_start(first_token + $token);

    var first = mat4x4f();
    var second = mat4x4f();
    var squares = vec4f();
    for (var done = 0u; done < shape.quads; done += EDGE) {
        let quad = done + lane.x;
        if quad < shape.quads {
            let weights = decode(part, band, quad);
            put_strip(lane.x, 2u * lane.y, weights.top);
            put_strip(lane.x, 2u * lane.y + 1u, weights.bottom);
            let gains = gain(quad);
            let x_$token = input[start_$token + quad];
            squares[$token] += dot(x_$token, x_$token);
            input_tile[lane.y * EDGE + lane.x][$token] = x_$token * gains;
        }
        workgroupBarrier();
        if first_token < batch.rows {
            let count = min(EDGE, shape.quads - done);
            for (var i = 0u; i < count; i++) {
                let x = input_tile[lane.y * EDGE + i];
                first += get_strip(i, lane.x) * x;
                second += get_strip(i, lane.x + EDGE) * x;
            }
        }
        workgroupBarrier();
    }

    if NORMED {
        // Each lane of a row of lanes has seen every eighth quad of the same four tokens.
        weight_tile[lane.y * EDGE + lane.x] = squares;
        workgroupBarrier();
        squares = vec4f();
        for (var i = 0u; i < EDGE; i++) {
            squares += weight_tile[lane.y * EDGE + i];
        }
    }
    let row = place.row + 4u * lane.x;
    for (var i = 0u; i < 4u; i++) {
        finish_strips(place.part, first_token + i, row, first[i], second[i], squares[i]);
    }
}
