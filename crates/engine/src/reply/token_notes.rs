//! What a request with `topTokens` is told of each token.

use serde::{Deserialize, Serialize};

use crate::lexicon::{Lexicon, allows};

/// OpenAI's limit too.
pub(crate) const MAX_TOP_TOKENS: u32 = 20;

/// A token of the reply, and how it came to be there.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TokenNote {
    /// The token.
    #[serde(flatten)]
    pub token: Candidate,
    /// Who chose it.
    pub origin: Origin,
    /// The tokens that the model thought likeliest, in order.
    pub top: Vec<Candidate>,
}

/// Who chose a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// The model, whose first choice the constraint allowed.
    Free,
    /// The model, after the constraint had removed its first choice.
    Forced,
    /// A guard, without asking the model.
    Guard,
}

/// A token, and what the model and the constraint made of it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// Its id.
    pub id: u32,
    /// Its bytes, which may be part of a character. An end token has none.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability before the mask and the sampler's settings.
    /// A guard's token has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprob: Option<f32>,
    /// Whether the constraint allowed it.
    pub allowed: bool,
}

/// The notes that have yet to be sent.
pub(crate) struct Notes {
    top: usize,
    pub(crate) pending: Vec<TokenNote>,
}

impl Notes {
    pub(crate) fn new(top: u32) -> Self {
        Self {
            top: top as usize,
            pending: Vec::new(),
        }
    }

    /// Notes a token as a guard's, which it stays unless it is then weighed.
    pub(crate) fn add(&mut self, id: u32, lexicon: &Lexicon) {
        self.pending.push(TokenNote {
            token: Candidate {
                id,
                bytes: lexicon.bytes(id).to_vec(),
                logprob: None,
                allowed: true,
            },
            origin: Origin::Guard,
            top: Vec::new(),
        });
    }

    /// Notes that the last token was sampled from these finite logits.
    pub(crate) fn weigh(&mut self, logits: &[f32], mask: &[u32], lexicon: &Lexicon) {
        let Some(note) = self.pending.last_mut() else {
            return;
        };
        let count = self.top.max(1);
        let mut best: Vec<(u32, f32)> = Vec::with_capacity(count + 1);
        for (id, &logit) in (0..).zip(logits) {
            if best.len() < count || logit > best[count - 1].1 {
                best.insert(best.partition_point(|other| other.1 >= logit), (id, logit));
                best.truncate(count);
            }
        }
        let (first, largest) = best[0];
        let shares = logits
            .iter()
            .map(|logit| f64::from((logit - largest).exp()));
        let total = shares.sum::<f64>().ln() as f32;
        let candidate = |id: u32| Candidate {
            id,
            bytes: lexicon.bytes(id).to_vec(),
            logprob: Some(logits[id as usize] - largest - total),
            allowed: allows(mask, id),
        };
        note.token = candidate(note.token.id);
        note.top = best[..self.top.min(best.len())]
            .iter()
            .map(|&(id, _)| candidate(id))
            .collect();
        note.origin = match allows(mask, first) {
            true => Origin::Free,
            false => Origin::Forced,
        };
    }
}
