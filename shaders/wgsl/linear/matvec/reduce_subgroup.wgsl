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

// Every lane shuffles, since browsers refuse a shuffle that they can't prove them all to reach. What
// comes from past the end of a small subgroup is dropped.
fn fold(lane: Lane, sums: vec4f) -> vec4f {
    let two = select(sums, sums + subgroupShuffleXor(sums, STRIPS), lane.subgroup_size > STRIPS);
    let four = select(two, two + subgroupShuffleXor(two, 2u * STRIPS), lane.subgroup_size > 2u * STRIPS);
    return select(four, four + subgroupShuffleXor(four, 4u * STRIPS), lane.subgroup_size > 4u * STRIPS);
}
