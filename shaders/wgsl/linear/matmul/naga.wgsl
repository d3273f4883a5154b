// Subgroup matrices as naga has them, which are Metal's SIMD-group matrices. They load only from an
// array of their own numbers, so notes and results lie apart from the tiles.
//
// naga clamps the index at which a matrix starts, and not its end. Each is inside its array for any
// input, since it follows from constants and the number of a subgroup below four.

alias Inputs = coop_mat8x8<f16, A>;
alias Weights = coop_mat8x8<f16, B>;
alias Products = coop_mat8x8<f32, C>;

var<workgroup> tiles: array<f16, 8u * 2u * INPUTS>;
var<workgroup> results: array<f32, 2u * M * TOKENS>;

fn put_entry(slot: u32, value: vec4u) {
    // The remainder lets a compiler drop the checks of bounds, and join the stores.
    let start = 8u * (slot % (2u * INPUTS));
    tiles[start + $half] = f16(unpack2x16float(value[$half / 2])[$half % 2]);
}

fn put_note(strip: u32, entry: u32, value: vec4u) {
    for (var index = 0u; index < 4u; index++) {
        results[4u * (strip * JOBS + entry) + index] = bitcast<f32>(value[index]);
    }
}

fn note_at(strip: u32, entry: u32) -> vec4u {
    let start = 4u * (strip * JOBS + entry);
    return bitcast<vec4u>(vec4f(results[start], results[start + 1u], results[start + 2u], results[start + 3u]));
}

// naga would write a matrix of zeros as `{}`, and MSL doesn't say what that holds.
fn no_sums(lane: Lane) -> Sums {
    for (var index = lane.index; index < M * N; index += LANES) {
        results[index] = 0.0;
    }
    workgroupBarrier();
    let zeros = coopLoadT<Products>(&results[0], N);
    var sums: Sums;
    sums[$row][$token] = zeros;
    return sums;
}

fn load_inputs(slot: u32) -> Inputs {
    return coopLoadT<Inputs>(&tiles[8u * slot], K);
}

fn load_weights(slot: u32) -> Weights {
    return coopLoad<Weights>(&tiles[8u * slot], K);
}

fn multiply_add(x: Inputs, weights: Weights, sums: Products) -> Products {
    return coopMultiplyAdd(x, weights, sums);
}

fn store_results(index: u32, sums: Products) {
    coopStoreT(sums, &results[index], TOKENS);
}

fn result(index: u32) -> f32 {
    return results[index];
}
