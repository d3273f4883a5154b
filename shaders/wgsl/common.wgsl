// Part of every kernel: the step's data, and the handling of values that aren't finite.

struct Batch {
    // Rows of the step, or of its outputs.
    rows: u32,
    // Workgroups that share one row's attention.
    splits: u32,
    // Entries of `records` for each row.
    record_length: u32,
    // Where the workgroups along y start, when a product or an attention is cut into submissions.
    first_row: u32,
    // The head's records follow the body's.
    first_record: u32,
}

@group(0) @binding(0) var<uniform> batch: Batch;
// For each row: (token, position, where its sequence starts in a cache, the body's row that it is),
// then (the position after the last that it may see, the cell before it, the cell after it, twice its
// sequence's number and one more if it attends in a tile), then its adapter and three spare words,
// then its rotations.
@group(0) @binding(1) var<storage, read> records: array<vec4u>;

fn record_entry(row: u32, index: u32) -> vec4u {
    return records[(batch.first_record + row) * batch.record_length + index];
}

fn record(row: u32) -> vec4u {
    return record_entry(row, 0u);
}

fn end_of_sight(row: u32) -> u32 {
    return record_entry(row, 1u).x;
}

// The matrix that turns a pair, for a rotation that starts at this entry.
fn rotation_of(row: u32, first_turn: u32, pair: u32) -> mat2x2f {
    let turns = bitcast<vec4f>(record_entry(row, first_turn + pair / 2u));
    let turn = select(turns.xy, turns.zw, pair % 2u == 1u);
    return mat2x2f(turn, vec2f(-turn.y, turn.x));
}

fn divide_up(count: u32, size: u32) -> u32 {
    return (count + size - 1u) / size;
}

// A compiler may assume that floats are finite, and `max`, `exp` and conversions can swallow a NaN.
// So faults are found in the bits, where magnitudes order as integers with infinity and NaN last.
const INFINITY_BITS = 0x7f800000u;

fn magnitude_bits(values: vec4f) -> u32 {
    let bits = bitcast<vec4u>(values) & vec4u(0x7fffffffu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

// `value`, or NaN if any of `witnesses` is not finite.
fn spoil(value: f32, witnesses: vec4f) -> f32 {
    let nan = select(0u, 0x7fc00000u, magnitude_bits(witnesses) >= INFINITY_BITS);
    return bitcast<f32>(bitcast<u32>(value) | nan);
}
