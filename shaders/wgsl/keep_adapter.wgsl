// Clears the columns that are not of a row's adapter. A lane takes one value.

struct Shape {
    width: u32,
    // Where they start in `vectors`.
    owners: u32,
}

@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(20) var<storage, read_write> output: array<f32>;

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = batch.first_row + id.y;
    if id.x < shape.width && vector_value(shape.owners, id.x) != f32(record_entry(row, 2u).x) {
        output[row * shape.width + id.x] = 0.0;
    }
}
