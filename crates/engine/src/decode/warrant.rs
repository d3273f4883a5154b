//! Asks whether it is the conversation that makes a model call a tool, or just that it was shown one.
//!
//! A model whose tools we describe ourselves leans toward a call, each by its own amount, so no
//! fixed probability tells the two apart. A call that it isn't sure of needs other grounds.

use tokenrail_error::{Code, Result};
use tokenrail_parts::Answers;

use crate::decode::earlier_text::Recall;
use crate::decode::generation::Generation;
use crate::decode::pick::Scores;
use crate::decode::probation::{Answered, Unwanted};
use crate::reply::confidence::Odds;
use crate::reply::outcome::Event;

/// A call that is this likely stands, as when the system message asks for one whatever is said.
const SURE: f32 = 0.9;
/// How many times the user's message has to raise the odds of any other call.
const LEAST_RISE: f32 = 1.5;

/// The test of a reply's first token.
pub(crate) struct Warrant {
    pub(crate) part: Answers,
    pub(crate) trigger: &'static [u8],
    pub(crate) grounds: Grounds,
}

pub(crate) enum Grounds {
    /// The call must be likelier than after this prompt, in which the user's message is empty.
    Question(Vec<u32>),
    /// The same, while the model reads that prompt.
    Comparing(SetAside),
    /// The calls must not be just these again.
    Results(Answered),
}

/// What came of the real prompt.
pub(crate) struct SetAside {
    prompt: Vec<u32>,
    logits: Vec<f32>,
    probability: f32,
    recall: Option<Recall>,
}

fn begins(token: &[u8], trigger: &[u8]) -> bool {
    !token.is_empty() && (trigger.starts_with(token) || token.starts_with(trigger))
}

impl Generation {
    /// Takes the scores after either prompt, and says whether it has used them. If not, the test is
    /// over and the reply goes on from them as usual.
    pub(crate) fn test_call(
        &mut self,
        scores: &Scores<'_>,
        events: &mut Vec<Event>,
    ) -> Result<bool> {
        let (Some(mut warrant), Scores::All(logits)) = (self.warrant.take(), scores) else {
            return Err(Code::Internal.error("a call's test was given no logits"));
        };
        let likeliest = self.sampler.first_choice(logits)?;
        let (mask, lexicon) = (&self.mask, &self.lexicon);
        let odds = Odds {
            logits,
            mask,
            lexicon,
        };
        let probability = odds.share(&|token| Some(begins(token, warrant.trigger)));
        let is_doubtful = probability < SURE && begins(lexicon.bytes(likeliest), warrant.trigger);
        match warrant.grounds {
            Grounds::Question(empty) if is_doubtful => {
                warrant.grounds = Grounds::Comparing(SetAside {
                    prompt: self.replace_prompt(empty),
                    logits: logits.to_vec(),
                    probability,
                    recall: self.recall.take(),
                });
                self.warrant = Some(warrant);
                Ok(true)
            }
            Grounds::Comparing(real) => {
                let in_favour = |probability: f32| probability / (1.0 - probability);
                if in_favour(real.probability) < LEAST_RISE * in_favour(probability) {
                    self.begin_probation(warrant.part, Unwanted::Any);
                }
                self.replace_prompt(real.prompt);
                self.recall = real.recall;
                self.extend(&Scores::All(real.logits.into()), events)
            }
            Grounds::Results(answered) if is_doubtful => {
                self.begin_probation(warrant.part, Unwanted::Repeats(answered));
                Ok(false)
            }
            Grounds::Question(_) | Grounds::Results(_) => Ok(false),
        }
    }

    fn replace_prompt(&mut self, prompt: Vec<u32>) -> Vec<u32> {
        self.draft = None;
        if let Some(standing) = &mut self.standing {
            standing.keep_only(0);
        }
        std::mem::replace(&mut self.tokens, prompt)
    }
}
