//! Keeps the items of an array different, where they are objects, arrays or fractions.
//!
//! The parser takes such an array for a plain one, and [`Repeats`] reads along. While an item might
//! yet be a repeat, a byte is taken only if a *way out* is found after it: a text that makes the
//! item differ. The matcher keeps that text, so it is never left at a dead end.

use super::positions::{PositionId, Positions, STUCK};
use super::repeats::Repeats;
use super::stack::Tail;
use crate::Vocabulary;
use crate::automaton::NO_TAG;
use crate::limits::WAY_OUT_STEPS;

/// What a matcher knows of the text, beside the parser's position.
#[derive(Clone, Default)]
pub(super) struct Past {
    pub tail: Tail,
    pub repeats: Repeats,
    /// Empty just when the text is safe.
    pub way_out: Vec<u8>,
}

impl Positions {
    /// As [`Self::read`], but a repeated item ends the readings that forbid it.
    pub fn read_distinct(&mut self, position: PositionId, past: &mut Past, byte: u8) -> PositionId {
        let next = self.read(position, &mut past.tail, byte);
        match self.lexer.ir.distinct.filter(|_| next != STUCK) {
            Some(part) => part.enter(|| self.rule_out_repeats(next, past, byte)),
            None => next,
        }
    }

    /// `next` is the position after `byte`.
    fn rule_out_repeats(&mut self, next: PositionId, past: &mut Past, byte: u8) -> PositionId {
        let ir = &self.lexer.ir;
        let ended = || self.threads(next).filter(|thread| thread.ends != NO_TAG);
        let distinct = ended().find_map(|thread| ir.distinct_items(thread.item.frame.rule));
        if !past.repeats.push(byte, distinct, ir.notated) {
            return next;
        }
        let others = ended().filter(|thread| ir.distinct_items(thread.item.frame.rule).is_none());
        self.intern(others.cloned().collect(), false)
    }

    /// Searches depth first, since most paths come to something new within a few bytes.
    pub fn find_way_out(
        &mut self,
        position: PositionId,
        past: &Past,
        vocabulary: &Vocabulary,
    ) -> Option<Vec<u8>> {
        let (mut way, mut unexplored) = (Vec::new(), vec![(0, None, position, past.clone())]);
        for _ in 0..WAY_OUT_STEPS {
            let (depth, last, position, past) = unexplored.pop()?;
            way.truncate(depth);
            way.extend(last);
            let (span, first) = (self.span(position).bytes(), unexplored.len());
            let bytes = by_promise(past.repeats.is_in_string());
            for byte in bytes.filter(|&byte| span.contains(&byte.into())) {
                if !vocabulary.has_token_for(byte) || self.next(position, byte) == STUCK {
                    continue;
                }
                let mut past = past.clone();
                match self.read_distinct(position, &mut past, byte) {
                    STUCK => {}
                    _ if past.repeats.is_safe() => return Some([&way[..], &[byte]].concat()),
                    next => unexplored.push((way.len(), Some(byte), next, past)),
                }
            }
            unexplored[first..].reverse();
        }
        None
    }
}

/// Brackets can go on opening for ever, and so can zeros after a point, with nothing new to show
/// for it. So the closing brackets come first, and zero last. Whitespace tells only in a string.
fn by_promise(is_in_string: bool) -> impl Iterator<Item = u8> {
    let first = [b']'..=b']', b'}'..=b'}', b'a'..=b'z', b'1'..=b'9'];
    let others = [
        b'!'..=b'/',
        b':'..=b'\\',
        b'^'..=b'`',
        b'{'..=b'|',
        b'~'..=0xff,
    ];
    let spaces = (0..=b' ').filter(move |_| is_in_string);
    (first.into_iter().chain(others).flatten())
        .chain(spaces)
        .chain([b'0'])
}
