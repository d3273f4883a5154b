// The matvec's reduction for any device: every lane's sums are read back from workgroup memory.

struct Lane {
    @builtin(local_invocation_index) index: u32,
}

fn folded_lanes(lane: Lane) -> u32 {
    return STRIPS;
}

fn fold(lane: Lane, sums: vec4f) -> vec4f {
    return sums;
}
