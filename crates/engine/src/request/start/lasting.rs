//! How much of a prompt may be stored.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};
use tokenrail_parts::PREFIXES;

use super::Starter;
use crate::cache::shelf::LEAST_STORED;
use crate::request::{Persist, Request};

/// The most tokens that a template writes between the end of one message and the text of the next.
const LONGEST_HEADING: usize = 8;

impl Starter {
    /// Has generations say how much of them may be stored.
    pub(crate) fn find_lasting(&self) {
        self.stores.store(true, Ordering::Relaxed);
    }

    /// The request with only its leading system messages, if anything is stored.
    pub(super) fn opening(&self, request: &mut Request) -> Option<Request> {
        self.stores.load(Ordering::Relaxed).then(|| {
            let messages = std::mem::take(&mut request.messages);
            let is_system = |it: &&Value| it["role"] == "system" || it["role"] == "developer";
            let mut opening = request.clone();
            opening.messages = messages.iter().take_while(is_system).cloned().collect();
            request.messages = messages;
            opening
        })
    }

    /// How many of a prompt's tokens may be stored. `None` if it is too short to be looked for.
    pub(super) fn lasting(
        &self,
        mut opening: Request,
        tokens: &[u32],
        write: &dyn Fn(&mut Request) -> Option<Vec<u32>>,
    ) -> Option<usize> {
        let part = (tokens.len() > LEAST_STORED).then(|| PREFIXES.here().ok())??;
        Some(part.enter(|| {
            let len = match opening.persist {
                Persist::Conversation => tokens.len() - 1,
                // Templates put tools in many places, so this asks where another user's text would start.
                Persist::System if opening.prompt.is_none() => {
                    (opening.messages).push(json!({ "role": "user", "content": "§" }));
                    let other = write(&mut opening).unwrap_or_default();
                    let pairs = other.iter().zip(&tokens[..tokens.len() - 1]);
                    pairs.take_while(|(a, b)| a == b).count()
                }
                Persist::System | Persist::None => 0,
            };
            // A stored prefix knows only tokens, and so no image.
            let stand_in = self.sight.get().map(|sight| sight.stand_in());
            let len = tokens[..len]
                .iter()
                .take_while(|&&it| Some(it) != stand_in)
                .count();
            // What follows the end of a message is the likeliest to differ next time.
            let last = tokens[..len].iter().rev().take(LONGEST_HEADING);
            let mut last = last.map(|token| self.text.end_tokens.contains(token));
            len - last.position(|is_end| is_end).unwrap_or(0)
        }))
    }
}
