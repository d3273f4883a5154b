//! What a position of a sequence holds: a token, or an image's embedding that stands in for one.

use std::any::Any;
use std::sync::Arc;

use tokenrail_plan::{Placing, Ready};

use crate::decode::generation::Generation;

/// Two sequences share the cache for as long as their keys are equal.
#[derive(Clone, PartialEq)]
pub(crate) struct Key {
    pub(crate) token: u32,
    /// The number of the adapter that it ran under, or 0.
    pub(crate) adapter: u32,
    pub(crate) ready: Option<Embedded>,
}

/// One of an image's embeddings. It equals only itself, since a row may see the rest of its image,
/// and two images may start alike.
#[derive(Clone)]
pub(crate) struct Embedded {
    pub(crate) values: Arc<[f32]>,
    /// Lets a later request find the image for as long as the cache holds any of it.
    pub(crate) _image: Arc<dyn Any + Send + Sync>,
}

impl PartialEq for Embedded {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.values, &other.values)
    }
}

/// What images make of a position.
#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) embedded: Option<Embedded>,
    pub(crate) placing: Placing,
}

impl Key {
    /// The embeddings among keys that are a step's rows from `first_row` on.
    pub(crate) fn ready_rows(keys: &[Self], first_row: u32) -> impl Iterator<Item = Ready> {
        (first_row..).zip(keys).filter_map(|(row, key)| {
            let values = Arc::clone(&key.ready.as_ref()?.values);
            Some(Ready { row, values })
        })
    }
}

impl Generation {
    /// The keys of its tokens from this position on.
    pub(crate) fn keys(&self, start: usize) -> impl Iterator<Item = Key> {
        let tokens = (start..).zip(&self.tokens[start..]);
        tokens.map(|(position, &token)| self.key(position, token))
    }

    pub(crate) fn key(&self, position: usize, token: u32) -> Key {
        let ready = self.seen.get(position).and_then(|it| it.embedded.clone());
        Key {
            token,
            adapter: self.adapter,
            ready,
        }
    }

    pub(crate) fn placing(&self, position: usize) -> Placing {
        let seen = self.seen.get(position).or(self.seen.last());
        seen.map_or(Placing::default(), |seen| seen.placing)
    }

    /// The position of its first embedding, or else of its last token.
    pub(crate) fn plain_len(&self) -> usize {
        let first = self.seen.iter().position(|it| it.embedded.is_some());
        first.unwrap_or(self.tokens.len() - 1)
    }
}
