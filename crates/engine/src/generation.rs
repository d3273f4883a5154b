//! One request in progress: choosing each token, and knowing when to end.

use tokenrail_error::{Code, Result};
use tokenrail_models::Text;
use tokenrail_sampler::Sampler;

use crate::constraint::{allows, forbid};
use crate::engine::ConstraintKey;
use crate::outcome::{Event, FinishReason, Outcome, Usage};
use crate::reply::Reply;

/// A request that has been started. It holds nothing of the engine's, so it may be dropped at any
/// point, and several may be advanced in turn.
pub struct Generation {
    /// The prompt and what has been generated.
    pub(crate) tokens: Vec<u32>,
    pub(crate) usage: Usage,
    /// Whether any step has run.
    pub(crate) begun: bool,
    /// The most tokens to generate.
    pub(crate) budget: usize,
    pub(crate) sampler: Sampler,
    pub(crate) reply: Reply,
    pub(crate) key: ConstraintKey,
    pub(crate) warnings: Vec<String>,
    /// The tokens allowed next.
    pub(crate) mask: Vec<u32>,
    pub(crate) ended: Option<FinishReason>,
}

impl Generation {
    /// What the constraint holds that has no effect, such as an unknown `format`.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Ends the generation with what it has so far.
    pub fn abort(mut self) -> Outcome {
        let reason = self.ended.unwrap_or(FinishReason::Abort);
        self.reply.finish(reason, self.usage, &mut Vec::new())
    }

    /// Works out the next mask. `free` is the mask of unconstrained text.
    pub(crate) fn prepare(&mut self, free: &[u32]) {
        self.mask.clear();
        match self.reply.constraint() {
            Some(matcher) => self.mask.extend(matcher.mask()),
            None => self.mask.extend(free),
        }
    }

    /// Picks a token under the prepared mask and adds it to the reply.
    pub(crate) fn extend(
        &mut self,
        logits: &[f32],
        text: &Text,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        let token = loop {
            let token = self.sampler.sample(logits, Some(&self.mask))?;
            if text.end_tokens.contains(&token) {
                self.ended = Some(FinishReason::Stop);
                break token;
            }
            if self.push(token, text, events) {
                break token;
            }
            if self.reply.constraint().is_some() {
                let message = format!("the mask allowed token {token}, but the matcher refuses it");
                return Err(Code::Internal.error(message));
            }
            forbid(&mut self.mask, token);
        };
        self.sampler.accept(token);
        self.tokens.push(token);
        self.usage.completion_tokens += 1;
        if self.ended.is_none() {
            self.ended = self.reason_to_end(text);
        }
        Ok(())
    }

    fn push(&mut self, token: u32, text: &Text, events: &mut Vec<Event>) -> bool {
        // Control tokens have no text, but some vocabularies make the trigger one.
        let trigger = self.reply.trigger();
        let trigger = || trigger.filter(|&t| text.tokenizer.token_id(t) == Some(token));
        let bytes = text.tokenizer.token_bytes(token);
        let bytes = bytes.or_else(|| trigger().map(str::as_bytes));
        self.reply.push(bytes.unwrap_or_default(), events)
    }

    /// Spares the forward pass whose only possible result is the end token.
    pub(crate) fn reason_to_end(&mut self, text: &Text) -> Option<FinishReason> {
        let only_the_end = self.reply.constraint().is_some_and(|matcher| {
            matcher.is_complete() && {
                let mask = matcher.mask();
                let ends = text.end_tokens.iter().filter(|&&end| allows(mask, end));
                mask.iter()
                    .map(|word| word.count_ones() as usize)
                    .sum::<usize>()
                    == ends.count()
            }
        });
        if only_the_end || self.reply.is_stopped() {
            Some(FinishReason::Stop)
        } else {
            (self.usage.completion_tokens >= self.budget).then_some(FinishReason::Length)
        }
    }
}
