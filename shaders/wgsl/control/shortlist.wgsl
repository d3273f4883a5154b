// Lists the best allowed tokens of a surveyed row, in one workgroup and with no sorting.
//
// If `count` blocks each have a token that reaches some floor, the `count` best tokens reach it too.
// So it finds that floor among the blocks' bests, and reads only the blocks that reach it again.

@group(0) @binding(20) var<storage, read_write> ledger: array<u32>;

// Blocks for each lane.
const FOLDS = 4u;
const LANES = BLOCKS / FOLDS;
// Lanes that join the others' summaries.
const JOINERS = 16u;

// Of each lane's blocks, and then of each joiner's lanes.
var<workgroup> summaries: array<Summary, LANES>;
// The blocks' bests, then the blocks that reach the floor, and then the listed tokens' keys.
var<workgroup> pool: array<u32, BLOCKS>;
var<workgroup> ids: array<u32, CAPACITY>;
var<workgroup> shares: array<f32, CAPACITY>;
var<workgroup> floor_key: atomic<u32>;
var<workgroup> block_count: atomic<u32>;
var<workgroup> token_count: atomic<u32>;
var<workgroup> guess: atomic<u32>;

// The best of each of this lane's blocks.
var<private> bests: vec4u;

fn summarise(lane: u32, first_stripe: u32, question: Question) -> Summary {
    var own = Summary();
    for (var stripe = lane; stripe < min(shape.width, STRIPES); stripe += LANES) {
        let summary = stripes[first_stripe + stripe];
        own = joined(own, summary, question.coldness);
        bests = max(bests, summary.best * vec4u(vec4u(stripe / LANES % FOLDS) == vec4u(0u, 1u, 2u, 3u)));
    }
    for (var fold = 0u; fold < FOLDS; fold++) {
        pool[fold * LANES + lane] = bests[fold];
    }
    summaries[lane] = own;
    workgroupBarrier();
    if lane < JOINERS {
        for (var other = lane + JOINERS; other < LANES; other += JOINERS) {
            own = joined(own, summaries[other], question.coldness);
        }
    }
    if question.count <= LANES / FOLDS {
        // For a short list, each lane's best gives nearly as high a floor, for far fewer comparisons.
        pool[lane] = summaries[lane].best;
    }
    workgroupBarrier();
    summaries[lane] = own;
    workgroupBarrier();
    var whole = Summary();
    for (var other = 0u; other < JOINERS; other++) {
        whole = joined(whole, summaries[other], question.coldness);
    }
    return whole;
}

fn find_floor(lane: u32, count: u32) -> u32 {
    let size = select(BLOCKS, LANES, count <= LANES / FOLDS);
    for (var own = lane; own < size; own += LANES) {
        let key = pool[own];
        var reaching = 0u;
        for (var other = 0u; other < size && key > 0u; other++) {
            reaching += u32(pool[other] >= key);
        }
        if reaching >= count {
            atomicMax(&floor_key, key);
        }
    }
    workgroupBarrier();
    return atomicLoad(&floor_key);
}

// Puts the tokens that reach `least` in `ids`, and counts them, even those that there is no room for.
fn gather(lane: u32, question: Question, least: u32) -> u32 {
    for (var fold = 0u; fold < FOLDS; fold++) {
        if bests[fold] >= least {
            pool[atomicAdd(&block_count, 1u)] = fold * LANES + lane;
        }
    }
    workgroupBarrier();
    let depth = divide_up(shape.width, BLOCKS);
    let places = atomicLoad(&block_count) * depth;
    for (var place = lane; place < places; place += LANES) {
        let id = place % depth * BLOCKS + pool[place / depth];
        if id < shape.width && key_of(logit_bits(question, id)) >= least && is_allowed(question, id) {
            let at = atomicAdd(&token_count, 1u);
            if at < question.capacity {
                ids[at] = id;
            }
        }
    }
    workgroupBarrier();
    return atomicLoad(&token_count);
}

@compute @workgroup_size(LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let question = questions[1u + group.y];
    if lane == 0u {
        atomicStore(&floor_key, 0u);
        atomicStore(&block_count, 0u);
        atomicStore(&token_count, 0u);
        atomicStore(&guess, NONE);
    }
    let whole = summarise(lane, group.y * STRIPES, question);
    let floor_found = find_floor(lane, question.count);
    let found = gather(lane, question, max(floor_found, 1u));
    let count = select(0u, found, found <= question.capacity && whole.magnitude < INFINITY_BITS);
    for (var at = lane; at < count; at += LANES) {
        let bits = logit_bits(question, ids[at]);
        ledger[question.answer + ANSWER_WORDS + 2u * at] = ids[at];
        ledger[question.answer + ANSWER_WORDS + 2u * at + 1u] = bits;
        pool[at] = key_of(bits);
    }
    workgroupBarrier();
    let guessed = foresee(lane, question, count, whole);
    if lane == 0u {
        ledger[question.answer] = count;
        ledger[question.answer + 1u] = guessed;
        ledger[question.answer + 2u] = bits_of(floor_found);
        ledger[question.answer + 3u] = bits_of(whole.forbidden);
        ledger[question.answer + 4u] = bits_of(whole.best);
        ledger[question.answer + 5u] = bitcast<u32>(whole.mass);
        if question.row != NONE && question.kept != NONE {
            ledger[GUESS] = guessed;
        }
    }
}
