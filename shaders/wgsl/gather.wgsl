// Copies each row's token out of one shard of a table, or adds its position. A lane takes one quad.

struct Shape {
    first_row: u32,
    rows: u32,
    quads: u32,
    // Of the whole table.
    last_row: u32,
    scale: f32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> output: array<vec4f>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let quad = id.x;
    let wanted = select(record(id.y).x, min(record(id.y).y, shape.last_row), POSITIONS);
    // A row below the shard wraps round to one past it.
    let row = wanted - shape.first_row;
    if quad >= shape.quads || row >= shape.rows {
        return;
    }
    var rows = transpose(decode_0(spot_0(row / 4u, quad / 8u), quad % 8u));
    var values = rows[row % 4u] * shape.scale;
    if POSITIONS {
        values += output[id.y * shape.quads + quad];
    }
    output[id.y * shape.quads + quad] = values;
}
