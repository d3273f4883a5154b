// A lane has its part of a state to itself, and takes the rows in order. It keeps that part in
// registers for as long as they go on in the same cell.

@group(0) @binding(10) var<storage, read_write> cells: array<f32>;

fn cell_before(row: u32) -> u32 {
    return record_entry(row, 1u).y;
}

fn cell_after(row: u32) -> u32 {
    return record_entry(row, 1u).z;
}

fn starts_sequence(row: u32) -> bool {
    return record(row).y == 0u;
}

// Whether the registers lack what came before this row.
fn must_load(row: u32) -> bool {
    return row == 0u || starts_sequence(row) || cell_before(row) != cell_after(row - 1u);
}

// Whether the next row does anything but go on in the same cell.
fn must_store(row: u32) -> bool {
    return row + 1u == batch.rows || must_load(row + 1u) || cell_after(row + 1u) != cell_after(row);
}

// Values 0 to `last` of those that lie `stride` apart in the cell before a row.
fn load_four(row: u32, cell_length: u32, start: u32, stride: u32, last: u32) -> vec4f {
    if starts_sequence(row) {
        return vec4f();
    }
    let at = cell_before(row) * cell_length + start + min(vec4u(0u, 1u, 2u, 3u), vec4u(last)) * stride;
    return vec4f(cells[at.x], cells[at.y], cells[at.z], cells[at.w]);
}

// Four values, `stride` apart in the cell after a row.
fn store_four(row: u32, cell_length: u32, start: u32, stride: u32, values: vec4f) {
    let at = cell_after(row) * cell_length + start;
    cells[at] = values.x;
    cells[at + stride] = values.y;
    cells[at + 2u * stride] = values.z;
    cells[at + 3u * stride] = values.w;
}

// `log` is least accurate near 1, where the series is best.
fn softplus(x: f32) -> f32 {
    let small = exp(-abs(x));
    let series = small * (1.0 - small * (0.5 - small * (1.0 / 3.0 - small * 0.25)));
    return max(x, 0.0) + select(log(1.0 + small), series, small < 0.05);
}
