// The matvec's reduction with subgroups of any size: neighbouring lanes add up each strip's sums
// first, so fewer are read back. It takes a subgroup to be a run of lanes, which WGSL doesn't
// promise. A device where it isn't fails the self-check, and gets the portable reduction.

struct Lane {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_size) subgroup_size: u32,
}

// LANES is a multiple of 32, so no partner is missing.
fn folded_lanes(lane: Lane) -> u32 {
    return clamp(lane.subgroup_size, STRIPS, 32u);
}

fn fold(lane: Lane, sums: vec4f) -> vec4f {
    var folded = sums;
    for (var gap = STRIPS; gap < folded_lanes(lane); gap *= 2u) {
        folded += subgroupShuffleXor(folded, gap);
    }
    return folded;
}
