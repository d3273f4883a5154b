//! The one pass that every step makes: it checks the logits and finds the best allowed one.
//!
//! The pass takes 32 logits, one mask word, at a time. A branch-free reduction, which the compiler
//! turns into SIMD, tells whether a block holds anything bad or better; only then is it read closely.

use tokenrail_error::{Code, Result};

const EXPONENT_BITS: u32 = 0x7f80_0000;

/// Below the rank of every finite logit.
const FORBIDDEN: i32 = i32::MIN;

/// An integer that orders as the logit does, with both zeros equal.
pub(crate) fn rank(logit: f32) -> i32 {
    let bits = logit.to_bits().cast_signed();
    let magnitude = bits & i32::MAX;
    if bits < 0 { -magnitude } else { magnitude }
}

/// The first id, the logits and the mask word of each run of 32 tokens.
pub(crate) fn blocks<'a>(
    logits: &'a [f32],
    mask: Option<&'a [u32]>,
) -> impl Iterator<Item = (u32, &'a [f32], u32)> {
    logits.chunks(32).enumerate().map(move |(index, block)| {
        let word = mask.map_or(u32::MAX, |mask| mask.get(index).copied().unwrap_or(0));
        (index as u32 * 32, block, word)
    })
}

/// The lowest id among the allowed tokens with the highest logit.
pub(crate) fn best_allowed(logits: &[f32], mask: Option<&[u32]>) -> Result<u32> {
    let mut best = None;
    let mut best_rank = FORBIDDEN;
    for (first, block, word) in blocks(logits, mask) {
        let (non_finite, promising) = block.iter().fold((false, false), |found, &logit| {
            (
                found.0 | (logit.to_bits() & EXPONENT_BITS == EXPONENT_BITS),
                found.1 | (rank(logit) > best_rank),
            )
        });
        if !non_finite && (!promising || word == 0) {
            continue;
        }
        for (bit, &logit) in (0..).zip(block) {
            let id = first + bit;
            if !logit.is_finite() {
                return Err(Code::NonFiniteLogits.error(format!(
                    "the logit of token {id} is {logit}; the weights may be damaged, or the back \
                     end may have overflowed, so try another file or another back end"
                )));
            }
            if word >> bit & 1 == 1 && rank(logit) > best_rank {
                (best, best_rank) = (Some(id), rank(logit));
            }
        }
    }
    best.ok_or_else(|| Code::InvalidRequest.error("the mask allows no token"))
}
