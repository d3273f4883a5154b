// Products for many tokens. A workgroup takes 64 rows and 64 tokens, and walks the columns DEPTH
// units at a time. In each round it fills two tiles in workgroup memory, and then multiplies them.
// Either tile has a line for each row or token, with LINE entries for each unit.
//
// With two sides, the first 32 lines come from the first part and the last 32 from the same rows of
// the second.
//
// A variant has a `fill_*.wgsl` for the form that weights take. It keeps the tiles and the sums as
// `registers.wgsl` or `matrices.wgsl` does. While the tiles are not in use, lanes can also leave
// each other a note for each job of a strip.

const JOBS = 8u;
const HEIGHT = TOKENS / SIDES;
// Of a line.
const ENTRIES = DEPTH * LINE;

@group(0) @binding(3) var<storage, read> prepared: array<vec4u>;

// What one lane decodes in each round. Each of the 16 strips has JOBS, and lanes past those have none.
struct Job {
    part: u32,
    strip: u32,
    line: u32,
    index: u32,
}

// What a token's products are to be multiplied by.
fn token_factor(token: u32) -> f32 {
    let header = bitcast<vec4f>(prepared[header_at(token)]);
    return header.x * select(1.0, header.y * (1.0 / HALF_PEAK), HALVES);
}

// The same for a line's, until the tiles are written again.
fn line_factor(line: u32) -> f32 {
    if HALVES {
        return bitcast<f32>(note_at(line / 4u, 0u)[line % 4u]);
    }
    return 1.0;
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, lane: Lane) {
    let place = locate(group.x, HEIGHT);
    let first_token = batch.first_row + group.y * TOKENS;
    // Neighbouring lanes stay on one side, and so in one decoder.
    let line = lane.index / (8u * JOBS) % 2u * 32u + lane.index % 8u * 4u;
    let part = place.part + line / HEIGHT;
    let index = lane.index / 8u % JOBS + lane.index / (16u * JOBS) * JOBS;
    let job = Job(part, strip_of(part, place.row + line % HEIGHT), line, index);
    let factors = strip_factors(job);
    var sums = no_sums(lane);

    for (var unit = 0u; unit < units(); unit += DEPTH) {
        let copied_$copy = prepared[entry_at(first_token, unit * LINE) + lane.index + $copy * LANES];
        let entry_$copy = lane.index / TOKENS + $copy * (LANES / TOKENS);
        if entry_$copy < ENTRIES { put_inputs(lane.index % TOKENS, entry_$copy, copied_$copy); }
        if job.index < JOBS {
            fill_entries(job, unit, 1.0 / factors);
        }
        workgroupBarrier();
        multiply(&sums, lane, min(DEPTH, units() - unit), batch.rows - first_token);
        workgroupBarrier();
    }

    if HALVES {
        if job.index == 0u {
            put_note(line / 4u, 0u, bitcast<vec4u>(factors));
        }
        workgroupBarrier();
    }
    finish_tile(&sums, lane, place, first_token);
}
