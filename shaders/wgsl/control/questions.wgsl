// What the host asks of some rows of logits.
//
// The answers go to the ledger. Its first word is the tally of submissions, and its second the guess
// that the next step may follow. Each answer is then (tokens listed, guess, floor, best forbidden
// logit, best allowed logit, mass), and an id and a logit for each token.

const NONE = 0xffffffffu;
const GUESS = 1u;
const ANSWER_WORDS = 6u;

struct Question {
    // The logits are this row of the output, or with none they are the kept row. With both, they are
    // copied from one to the other, and the guess may be followed.
    row: u32,
    kept: u32,
    // Where the mask starts, if there is one, and where the answer does.
    mask: u32,
    answer: u32,
    // The tokens wanted, and those that the answer has room for.
    count: u32,
    capacity: u32,
    top_k: u32,
    unused: u32,
    coldness: f32,
    top_p: f32,
    min_p: f32,
    point: f32,
}

// The orders take the place of the first.
@group(0) @binding(9) var<storage, read> questions: array<Question>;
