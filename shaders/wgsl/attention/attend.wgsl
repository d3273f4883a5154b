// Attention for a row by itself. A workgroup takes up to four query heads that share a cached head
// (so it is read once for them all), and one split: every so many pages of the slots.
//
// Four lanes score each slot of a page. Then each lane takes one quad of the values for a stripe of
// the page, under a running softmax of its own, so no lane waits for a shared maximum. The stripes
// are joined once, at the end.

const SCORERS = LANES / PAGE_SLOTS;
// Quads that a scorer takes in a row. They lie within one group of a key.
const RUN = 4u;
const RUNS = (QUADS + SCORERS * RUN - 1u) / (SCORERS * RUN);
const STRIPE_SLOTS = PAGE_SLOTS / STRIPES;

// Each lane's part of a score, with a component for each head. At the end, its sums for each head.
var<workgroup> parts: array<vec4f, HEADS * LANES>;
var<workgroup> page: array<Scored, PAGE_SLOTS>;
var<workgroup> bests: array<vec4f, STRIPES>;
var<workgroup> totals: array<vec4f, STRIPES>;

fn part_of_score(first_head: u32, key: u32, scorer: u32) -> vec4f {
    var scores = vec4f();
    for (var run = 0u; run < RUNS; run++) {
        let first = (run * SCORERS + scorer) * RUN;
        if QUADS % (SCORERS * RUN) == 0u || first < QUADS {
            var dots = vec4f();
            for (var i = 0u; i < RUN; i++) {
                if QUADS % RUN == 0u || first + i < QUADS {
                    let key_quad = key_codes(key, first + i);
                    dots[$head] += dot(key_quad, query[(first_head + $head) * QUADS + first + i]);
                }
            }
            scores += dots * key_scale(key, first / GROUP_QUADS);
        }
    }
    return scores;
}

fn join_stripes(head: u32, quad: u32) -> Attended {
    var joined = Attended(vec4f(), NO_SCORE, 0.0);
    for (var stripe = 0u; stripe < STRIPES; stripe++) {
        let sum = parts[head * LANES + stripe * QUADS + quad];
        joined = join(joined, Attended(sum, bests[stripe][head], totals[stripe][head]));
    }
    return joined;
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = batch.first_row + group.y;
    let count = splits_of(row);
    if is_tiled(row) || group.z >= count {
        return;
    }
    let first_head = row * shape.heads + group.x * HEADS;
    let cached_head = group.x * HEADS / shape.sharing;
    let reach = reach_of(row);
    let quad = lane % QUADS;
    let stripe = lane / QUADS;

    var best = vec4f(NO_SCORE);
    var total = vec4f();
    var sum_$head = vec4f();
    let first = (reach.x / PAGE_SLOTS + group.z) * PAGE_SLOTS;
    for (var start = first; start < reach.y; start += count * PAGE_SLOTS) {
        let slot = slot_of(row, start);
        let last = reach.y - 1u - start;
        let key = key_index(cached_head, slot + min(lane % PAGE_SLOTS, last), 0u);
        parts[lane] = part_of_score(first_head, key, lane / PAGE_SLOTS);
        workgroupBarrier();
        if lane < PAGE_SLOTS {
            var scores = vec4f();
            for (var scorer = 0u; scorer < SCORERS; scorer++) {
                scores += parts[scorer * PAGE_SLOTS + lane];
            }
            scores = biased(scores, first_head + min(vec4u(0u, 1u, 2u, 3u), vec4u(HEADS - 1u)), start + lane);
            page[lane] = scored(key, scores, vec4(start + lane >= reach.x && lane <= last));
        }
        workgroupBarrier();
        if stripe < STRIPES {
            let before = best;
            for (var i = 0u; i < STRIPE_SLOTS; i++) {
                best = max(best, page[i * STRIPES + stripe].scores);
            }
            let fade = exp(before - best);
            total *= fade;
            sum_$head *= fade[$head];
            for (var i = 0u; i < STRIPE_SLOTS; i++) {
                let at = i * STRIPES + stripe;
                let value = codes(values[value_index(cached_head, slot + min(at, last), quad)]);
                let weights = exp(page[at].scores - best);
                let shares = weights * page[at].scales;
                total += weights;
                sum_$head += shares[$head] * value;
            }
        }
    }
    parts[$head * LANES + lane] = sum_$head;
    if quad == 0u && stripe < STRIPES {
        bests[stripe] = best;
        totals[stripe] = total;
    }
    workgroupBarrier();
    for (var i = lane; i < HEADS * QUADS; i += LANES) {
        let head = i / QUADS;
        let found = with_sink(join_stripes(head, i % QUADS), first_head + head, group.z);
        finish(first_head + head, i % QUADS, group.z, count, found);
    }
}
