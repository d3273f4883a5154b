//! What follows a reply beside its masks: the sieve, the quotes and the probabilities.

use std::sync::Arc;

use serde_json::Map;
use serde_json::value::RawValue;
use tokenrail_parts::Answers;

use crate::reply::outcome::Outcome;
use crate::reply::quotes::Sources;
use crate::reply::sieve::Sieve;

#[derive(Debug)]
pub(crate) struct Remarks {
    pub(crate) part: Answers,
    pub(crate) sieve: Option<Sieve>,
    /// What the result's quotes are looked for in, if it is to have any.
    pub(crate) quotable: Option<Arc<Sources>>,
    /// Whether the result is to have each value's probability.
    pub(crate) is_weighed: bool,
}

/// A copy of a reply only tries a closing text out, so this one follows nothing.
impl Clone for Remarks {
    fn clone(&self) -> Self {
        Self {
            part: self.part,
            sieve: None,
            quotable: None,
            is_weighed: false,
        }
    }
}

impl Remarks {
    /// Whether the logits of the next position bear on any of them.
    pub(crate) fn wants_odds(&self) -> bool {
        self.is_weighed || (self.part).enter(|| self.sieve.as_ref().is_some_and(Sieve::wants_odds))
    }

    /// What is then sure to stay in the answer, if anything is ever taken out of it.
    pub(crate) fn sift(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (sieve, mut sifted) = (self.sieve.as_mut()?, Vec::new());
        (self.part).enter(|| bytes.iter().for_each(|&byte| sieve.push(byte, &mut sifted)));
        Some(sifted)
    }

    /// `weighed` has the probability of each value that the model wrote.
    pub(crate) fn add_to(&self, outcome: &mut Outcome, weighed: &[(String, f32)]) {
        self.part.enter(|| {
            for (pointer, text) in self.sieve.iter().flat_map(Sieve::absent) {
                outcome.doubted.insert(pointer.to_owned(), text.into());
            }
            let mut confidence = Map::new();
            for (pointer, probability) in weighed {
                if !outcome.doubted.contains_key(pointer) {
                    confidence.insert(pointer.clone(), (*probability).into());
                }
            }
            outcome.confidence = self.is_weighed.then_some(confidence);
            (outcome.doubted).retain(|_, text| text.as_str().is_some_and(|it| !it.is_empty()));
            let Some(sources) = &self.quotable else {
                return;
            };
            outcome.quotes =
                sources.quotes_in(outcome.value.as_deref().map_or("", RawValue::get), "");
            for (index, call) in outcome
                .tool_calls
                .iter()
                .chain(&outcome.forced_calls)
                .enumerate()
            {
                let root = format!("/{index}/arguments");
                (outcome.quotes).extend(sources.quotes_in(call.arguments.get(), &root));
            }
        });
    }
}
