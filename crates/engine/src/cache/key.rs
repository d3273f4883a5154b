//! What a position of a sequence holds: a token, or a ready embedding that stands in for one.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::Ready;

use crate::decode::generation::Generation;
use crate::engine::Engine;
use crate::request::invalid;

/// Two sequences share the cache for as long as their keys are equal. Embeddings are compared whole,
/// so two images with the same placeholder tokens are never taken for each other.
#[derive(Clone, PartialEq)]
pub(crate) struct Key {
    pub(crate) token: u32,
    pub(crate) ready: Option<Arc<[f32]>>,
}

impl Key {
    /// The embeddings among keys that are a step's rows from `first_row` on.
    pub(crate) fn ready_rows(keys: &[Self], first_row: u32) -> impl Iterator<Item = Ready> {
        let each = (first_row..).zip(keys);
        each.filter_map(|(row, key)| key.ready.clone().map(|values| Ready { row, values }))
    }
}

impl Generation {
    /// The keys of its tokens from this position on.
    pub(crate) fn keys(&self, start: usize) -> impl Iterator<Item = Key> {
        let tokens = (start..).zip(&self.tokens[start..]);
        tokens.map(|(position, &token)| Key {
            token,
            ready: self.ready.get(&position).cloned(),
        })
    }
}

impl Engine {
    /// Has the model read these embeddings, end to end, in place of the prompt's tokens from
    /// position `start` on. The generation must not have been advanced.
    pub fn set_embeddings(
        &self,
        generation: &mut Generation,
        start: usize,
        values: &[f32],
    ) -> Result<()> {
        let plan = self.model.plan();
        let width = plan.input().map_or(usize::MAX, |input| plan[input].width);
        let end = start.saturating_add(values.len() / width);
        if generation.standing.is_some() {
            Err(invalid("the prompt is already being read"))
        } else if !values.len().is_multiple_of(width) || end > generation.usage.prompt_tokens {
            let message = format!("embeddings are rows of {width} values, within the prompt");
            Err(invalid(message))
        } else {
            // The other prompt has no place for them.
            generation.warrant = None;
            let rows = values.chunks(width).map(Arc::from);
            generation.ready.extend((start..).zip(rows));
            Ok(())
        }
    }
}
