//! The one pass that every step makes: it checks the logits and finds the best allowed one.
//!
//! The pass takes 32 logits, one mask word, at a time. A branch-free reduction, which the compiler
//! turns into SIMD, tells whether a block holds anything bad or better; only then is it read closely.

use tokenrail_error::{Code, Result};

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

pub(crate) fn allows(mask: &[u32], id: u32) -> bool {
    let word = mask.get(id as usize / 32);
    word.is_some_and(|word| word >> (id % 32) & 1 == 1)
}

/// The lowest id among the allowed tokens with the highest logit.
pub(crate) fn best_allowed(logits: &[f32], mask: Option<&[u32]>) -> Result<u32> {
    let mut best = None;
    let mut best_logit = f32::NEG_INFINITY;
    for (first, block, word) in blocks(logits, mask) {
        // Both comparisons fail for NaN.
        let ceiling = if word == 0 { f32::MAX } else { best_logit };
        let is_dull = |&logit: &f32| u32::from((logit >= f32::MIN) & (logit <= ceiling));
        if <&[f32; 32]>::try_from(block).is_ok_and(|all| all.iter().map(is_dull).sum::<u32>() == 32)
        {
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
            if word >> bit & 1 == 1 && logit > best_logit {
                (best, best_logit) = (Some(id), logit);
            }
        }
    }
    best.ok_or_else(|| Code::InvalidRequest.error("the mask allows no token"))
}
