// Rounds a matvec's input once for all of its workgroups. A lane takes a unit, and a token starts
// where it does in the input. Each unit keeps its own squares, so no lane waits for another.

@compute @workgroup_size(LANES)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let start = (batch.first_row + id.y) * shape.quads;
    if id.x < units() {
        let entries = entries_of(round_unit(start, id.x));
        let at = start + 3u * id.x;
        prepared[at] = entries[0];
        prepared[at + 1u] = entries[1];
        prepared[at + 2u] = entries[2];
    }
}
