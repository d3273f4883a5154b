// Attention for rows that follow one another in a sequence. A workgroup takes one head of ROWS rows,
// and one split: every so many tiles of the slots. So a tile is read once for all those rows.
//
// A team of lanes has four rows, one in each component of its vectors. Each of its lanes scores four
// slots of the tile. The team agrees on the best scores, and leaves each slot's shares in workgroup
// memory. Then each lane adds up its own quads of all the tile's values.

const TEAMS = LANES / TEAM_LANES;
const ROWS = 4u * TEAMS;
const SLOTS = 4u * TEAM_LANES;

var<workgroup> shares: array<vec4f, SLOTS * TEAMS>;
// What each lane tells its team.
var<workgroup> told: array<vec4f, LANES>;

// Written out, so that each term is one fused multiply-add.
fn add_dots(dots: vec4f, queries: mat4x4f, key: vec4f) -> vec4f {
    return dots + queries[0] * key.x + queries[1] * key.y + queries[2] * key.z + queries[3] * key.w;
}

// A column of `sums` is one quad of a row.
fn add_value(sums: mat4x4f, value: vec4f, share: vec4f) -> mat4x4f {
    return sums + mat4x4f(value * share.x, value * share.y, value * share.z, value * share.w);
}

fn faded(sums: mat4x4f, fade: vec4f) -> mat4x4f {
    return mat4x4f(sums[0] * fade.x, sums[1] * fade.y, sums[2] * fade.z, sums[3] * fade.w);
}

// A column for each of four keys. Both arguments are indices of first quads.
fn score(queries: vec4u, four_keys: vec4u) -> mat4x4f {
    var scores = mat4x4f();
    for (var group = 0u; group < GROUPS; group++) {
        var dots_$four = vec4f();
        for (var i = 0u; i < min(QUADS, GROUP_QUADS); i++) {
            let quad = group * GROUP_QUADS + i;
            if GROUPS == 1u || QUADS % GROUP_QUADS == 0u || quad < QUADS {
                let at = queries + quad;
                let quads = transpose(mat4x4f(query[at.x], query[at.y], query[at.z], query[at.w]));
                dots_$four = add_dots(dots_$four, quads, key_codes(four_keys[$four], quad));
            }
        }
        scores[$four] += dots_$four * key_scale(four_keys[$four], group);
    }
    return scores;
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let first_row = batch.first_row + group.y * ROWS;
    if !is_tiled(first_row) {
        return;
    }
    let last_row = min(first_row + ROWS, batch.rows) - 1u;
    let cached_head = group.x / shape.sharing;
    let team = lane / TEAM_LANES;
    let member = lane % TEAM_LANES;
    let own_row = first_row + 4u * team;
    let rows = min(own_row + vec4u(0u, 1u, 2u, 3u), vec4u(last_row));
    let heads = rows * shape.heads + group.x;
    let reach_$four = reach_of(rows[$four]);
    let firsts = vec4u(reach_0.x, reach_1.x, reach_2.x, reach_3.x);
    let ends = vec4u(reach_0.y, reach_1.y, reach_2.y, reach_3.y);
    let places = member + TEAM_LANES * vec4u(0u, 1u, 2u, 3u);
    let quad_$own = min(member + $own * TEAM_LANES, QUADS - 1u);

    var best = vec4f(NO_SCORE);
    var total = vec4f();
    var sums_$own = mat4x4f();
    let first = (reach_of(first_row).x / SLOTS + group.z) * SLOTS;
    let end = reach_of(last_row).y;
    for (var start = first; start < end; start += batch.splits * SLOTS) {
        let slot = slot_of(first_row, start);
        let last = min(SLOTS, end - start) - 1u;
        let key_$four = key_index(cached_head, slot + min(places[$four], last), 0u);
        let scores = score(heads * QUADS, vec4u(key_0, key_1, key_2, key_3));
        let at_$four = vec4u(start + places[$four]);
        let scores_$four = biased(scores[$four], heads, at_$four.x);
        let slot_$four = scored(key_$four, scores_$four, (at_$four >= firsts) & (at_$four < ends));
        told[lane] = max(max(slot_0.scores, slot_1.scores), max(slot_2.scores, slot_3.scores));
        workgroupBarrier();

        let before = best;
        for (var i = 0u; i < TEAM_LANES; i++) {
            best = max(best, told[team * TEAM_LANES + i]);
        }
        let fade = exp(before - best);
        let weights_$four = exp(slot_$four.scores - best);
        total = total * fade + (weights_0 + weights_1) + (weights_2 + weights_3);
        shares[places[$four] * TEAMS + team] = weights_$four * slot_$four.scales;
        workgroupBarrier();

        sums_$own = faded(sums_$own, fade);
        for (var done = 0u; done <= last; done += 4u) {
            for (var i = 0u; i < 4u; i++) {
                let share = shares[(done + i) * TEAMS + team];
                let value = value_index(cached_head, slot + min(done + i, last), 0u);
                sums_$own = add_value(sums_$own, codes(values[value + quad_$own]), share);
            }
        }
    }

    told[lane] = total;
    workgroupBarrier();
    total = vec4f();
    for (var i = 0u; i < TEAM_LANES; i++) {
        total += told[team * TEAM_LANES + i];
    }
    for (var i = 0u; i < 4u; i++) {
        if own_row + i <= last_row {
            let found_$own = with_sink(Attended(sums_$own[i], best[i], total[i]), heads[i], group.z);
            if member + $own * TEAM_LANES < QUADS { finish(heads[i], quad_$own, group.z, batch.splits, found_$own); }
        }
    }
}
