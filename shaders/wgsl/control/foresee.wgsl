// Guesses which of the listed tokens the sampler will pick, so that the next step need not wait to be
// told. A wrong guess costs time and nothing else, so this can be rough.

// The number of listed tokens that come before one, and their shares.
fn ahead_of(at: u32, count: u32) -> vec2f {
    var ahead = vec2f();
    for (var other = 0u; other < count; other++) {
        if pool[other] > pool[at] || (pool[other] == pool[at] && ids[other] < ids[at]) {
            ahead += vec2f(1.0, shares[other]);
        }
    }
    return ahead;
}

// Zeroes the shares of the tokens that `drops` marks, by a bit for each of a lane's.
fn drop_tokens(lane: u32, count: u32, drops: u32) {
    workgroupBarrier();
    for (var at = lane; at < count; at += LANES) {
        if ((drops >> (at / LANES)) & 1u) == 1u {
            shares[at] = 0.0;
        }
    }
    workgroupBarrier();
}

// The shares of the tokens whose ids are below this.
fn shares_below(id: u32, count: u32) -> f32 {
    var sum = 0.0;
    for (var other = 0u; other < count; other++) {
        sum += select(0.0, shares[other], ids[other] < id);
    }
    return sum;
}

// All lanes call it together, once `pool` has the keys of `ids`.
fn foresee(lane: u32, question: Question, count: u32, whole: Summary) -> u32 {
    for (var at = lane; at < count; at += LANES) {
        shares[at] = share(pool[at], whole.best, question.coldness);
    }
    workgroupBarrier();
    let top_k = select(select(question.top_k, NONE, question.top_k == 0u), 1u, question.coldness == 0.0);
    var drops = 0u;
    for (var at = lane; at < count; at += LANES) {
        drops |= u32(ahead_of(at, count).x >= f32(top_k)) << (at / LANES);
    }
    drop_tokens(lane, count, drops);

    for (var at = lane; at < count; at += LANES) {
        let total = select(whole.mass, shares_below(NONE, count), top_k <= count);
        let ahead = ahead_of(at, count);
        let is_out = ahead.y >= question.top_p * total || shares[at] < question.min_p;
        drops |= u32(is_out && ahead.x > 0.0) << (at / LANES);
    }
    drop_tokens(lane, count, drops);

    for (var at = lane; at < count; at += LANES) {
        let reached = shares_below(ids[at] + 1u, count);
        if shares[at] > 0.0 && reached >= question.point * shares_below(NONE, count) {
            atomicMin(&guess, ids[at]);
        }
    }
    workgroupBarrier();
    return min(atomicLoad(&guess), shape.width - 1u);
}
