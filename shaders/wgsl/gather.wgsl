// Copies each row's token out of one shard of a table. A lane copies one quad.

struct Shape {
    first_row: u32,
    rows: u32,
    quads: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let quad = id.x;
    // A token below the shard wraps round to a row past it.
    let row = record(id.y).x - shape.first_row;
    if quad >= shape.quads || row >= shape.rows {
        return;
    }
    let weights = decode_0(row / BAND_ROWS, quad, shape.quads);
    var rows = transpose(weights.top);
    if row % BAND_ROWS >= 4u {
        rows = transpose(weights.bottom);
    }
    output[id.y * shape.quads + quad] = rows[row % 4u];
}
