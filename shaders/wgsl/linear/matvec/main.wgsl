// The matvec for plain weights.

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, lane: Lane) {
    let place = locate(group.x, BAND_ROWS);
    matvec(lane, place.part, place.row, batch.first_row + group.y * TOKENS);
}
