// The matvec's reduction with subgroups: only one sum for each goes through workgroup memory. It
// assumes nothing of their size but WebGPU's least, four lanes.

const PARTIALS = LANES / 4u;

struct Lane {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_invocation_id) in_subgroup: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
}

fn reduce(lane: Lane, list: u32, sums: Sums) {
    let products = mat2x4f(subgroupAdd(sums.products[0]), subgroupAdd(sums.products[1]));
    let squares = subgroupAdd(sums.squares);
    if lane.in_subgroup == 0u {
        partials[list][lane.subgroup] = Sums(products, squares);
    }
}

fn partial_count(lane: Lane) -> u32 {
    return lane.subgroups;
}
