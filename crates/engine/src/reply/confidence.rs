//! How likely the model thought what a token says, among all that the mask allowed it.

use crate::lexicon::{Lexicon, allows};

/// What a token goes on from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Within {
    String,
    Number,
    Neither,
}

/// The logits of one position, and the tokens that count there.
pub(crate) struct Odds<'a> {
    pub(crate) logits: &'a [f32],
    pub(crate) mask: &'a [u32],
    pub(crate) lexicon: &'a Lexicon,
}

impl Odds<'_> {
    /// The probability of the tokens for which `test` is true, among those for which it is anything.
    /// An end token has no bytes.
    pub(crate) fn share(&self, test: &dyn Fn(&[u8]) -> Option<bool>) -> f32 {
        let (mut largest, mut chosen, mut total) = (f32::MIN, 0.0, 0.0);
        for id in self.lexicon.tokens().filter(|&id| allows(self.mask, id)) {
            let Some(counts) = test(self.lexicon.bytes(id)) else {
                continue;
            };
            let logit = self.logits[id as usize];
            if logit > largest {
                let rescale = (largest - logit).exp();
                (largest, chosen, total) = (logit, chosen * rescale, total * rescale);
            }
            let weight = f32::exp(logit - largest);
            total += weight;
            chosen += if counts { weight } else { 0.0 };
        }
        if total > 0.0 { chosen / total } else { 1.0 }
    }

    /// That of null or an empty string, where a member's value starts.
    pub(crate) fn of_absence(&self) -> f32 {
        self.share(&|bytes| {
            let bytes = bytes.strip_prefix(b":").unwrap_or(bytes).trim_ascii_start();
            let is_absent = bytes.starts_with(b"n") || bytes.starts_with(b"\"\"");
            (!bytes.is_empty()).then_some(is_absent)
        })
    }

    /// That of `picked`, with the tokens that differ from it only in layout, or after its value ends.
    pub(crate) fn of_meaning(&self, picked: &[u8], within: Within) -> f32 {
        let Some(meant) = meaning(picked, within) else {
            return 1.0;
        };
        self.share(&|bytes| meaning(bytes, within).map(|own| own == meant))
    }
}

/// The bytes that matter, and whether they end the value. Whitespace between values has none.
fn meaning(bytes: &[u8], within: Within) -> Option<(&[u8], bool)> {
    let end = match within {
        Within::String => bytes.iter().position(|&byte| byte == b'"'),
        Within::Number => (bytes.iter()).position(|byte| !b"0123456789.eE+-".contains(byte)),
        Within::Neither => {
            let visible = bytes.trim_ascii();
            return (bytes.is_empty() || !visible.is_empty()).then_some((visible, false));
        }
    };
    let ends = end.is_some() || bytes.is_empty();
    Some((&bytes[..end.unwrap_or(bytes.len())], ends))
}
