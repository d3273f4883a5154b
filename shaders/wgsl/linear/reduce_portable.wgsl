// The matvec's reduction for any device: every lane's sums go through workgroup memory.

const PARTIALS = LANES;

struct Lane {
    @builtin(local_invocation_index) index: u32,
}

fn reduce(lane: Lane, list: u32, sums: Sums) {
    partials[list][lane.index] = sums;
}

fn partial_count(lane: Lane) -> u32 {
    return LANES;
}
