// Subgroup matrices as Dawn has them. They load from memory of any type, so notes and results take
// the place of the tiles. Offsets and strides count entries.

alias Inputs = subgroup_matrix_left<Factor, K, M>;
alias Weights = subgroup_matrix_right<Factor, N, K>;
alias Products = subgroup_matrix_result<f32, N, M>;

var<workgroup> tiles: array<vec4u, 2u * INPUTS>;

fn put_entry(slot: u32, value: vec4u) {
    tiles[slot] = value;
}

fn put_note(strip: u32, entry: u32, value: vec4u) {
    put_weights(strip, entry, value);
}

fn note_at(strip: u32, entry: u32) -> vec4u {
    return tiles[slot(strip, entry)];
}

fn no_sums(lane: Lane) -> Sums {
    return Sums();
}

fn load_inputs(slot: u32) -> Inputs {
    return subgroupMatrixLoad<Inputs, row_major>(&tiles, slot, RUN);
}

fn load_weights(slot: u32) -> Weights {
    return subgroupMatrixLoad<Weights, col_major>(&tiles, slot, RUN);
}

fn multiply_add(x: Inputs, weights: Weights, sums: Products) -> Products {
    return subgroupMatrixMultiplyAccumulate(x, weights, sums);
}

fn store_results(index: u32, sums: Products) {
    subgroupMatrixStore<row_major>(&tiles, index / 4u, sums, TOKENS / 4u);
}

fn result(index: u32) -> f32 {
    return bitcast<f32>(tiles[index / 4u][index % 4u]);
}
