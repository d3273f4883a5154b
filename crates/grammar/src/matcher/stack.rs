//! The parse stack: Earley's rows, linked by reference counts into a graph that never changes.
//!
//! A snapshot shares the rows and copies none. Rows with equal contents are made only once, so
//! the tenth item of an array is parsed in the very state of the ninth, and finds its masks ready.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::ir::{Frame, Lexeme, RuleId};

/// A rule in progress, and the row in which it began.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Item {
    pub frame: Frame,
    /// `None` for the row that holds this item, or that is being built.
    pub origin: Option<RowRef>,
}

/// The items that called a rule at one place in the text, as they will be once it returns.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Row {
    /// Sorted by the rule called.
    pub callers: Vec<(RuleId, Item)>,
}

impl Drop for Row {
    fn drop(&mut self) {
        while let Some((_, item)) = self.callers.pop() {
            if let Some(mut row) = item.origin.and_then(|origin| Arc::into_inner(origin.0)) {
                self.callers.append(&mut row.callers);
            }
        }
    }
}

/// Compares by identity, so comparing never follows the stack down.
#[derive(Clone)]
pub(super) struct RowRef(pub Arc<Row>);

impl RowRef {
    /// The items that go on when `rule`, begun in this row, is done.
    pub fn callers_of(&self, rule: RuleId) -> impl Iterator<Item = Item> {
        let callers = &self.0.callers;
        let first = callers.partition_point(|&(callee, _)| callee < rule);
        callers[first..]
            .iter()
            .take_while(move |&&(callee, _)| callee == rule)
            .map(|(_, item)| Item {
                frame: item.frame.clone(),
                origin: Some(item.origin.as_ref().unwrap_or(self).clone()),
            })
    }
}

impl PartialEq for RowRef {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for RowRef {}

impl Hash for RowRef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// The latest bytes of the text, kept only while a key or a unique item is being written.
#[derive(Clone, Default)]
pub(super) struct Tail(Option<Arc<(u8, Tail)>>);

impl Tail {
    pub fn push(&mut self, byte: u8) {
        *self = Self(Some(Arc::new((byte, std::mem::take(self)))));
    }

    fn backwards(&self) -> impl Iterator<Item = u8> {
        std::iter::successors(self.0.as_deref(), |link| link.1.0.as_deref()).map(|link| link.0)
    }

    /// The text of `lexeme`, which has just ended.
    pub fn text_of(&self, lexeme: &Lexeme) -> Vec<u8> {
        let Some(opening) = lexeme.opening else {
            return self.last_scalar();
        };
        let mut text = Vec::new();
        for byte in self.backwards() {
            // A bare key has no opening, and starts after punctuation that it can't hold.
            if opening.is_empty() && b"{,".contains(&byte) {
                break;
            }
            text.push(byte);
            // The first match may be the closing quote.
            if (1..text.len()).contains(&opening.len())
                && opening
                    .bytes()
                    .eq(text.iter().rev().take(opening.len()).copied())
            {
                break;
            }
        }
        text.reverse();
        text
    }

    /// The string, number or keyword of JSON or Python that the text ends with.
    fn last_scalar(&self) -> Vec<u8> {
        let mut bytes = self.backwards().peekable();
        let mut scalar = Vec::from_iter(bytes.next());
        if let [quote @ (b'"' | b'\'')] = scalar[..] {
            // A quote inside a string has a backslash before it, and the opening one never has.
            while let Some(byte) = bytes.next() {
                scalar.push(byte);
                if byte == quote && bytes.peek() != Some(&b'\\') {
                    break;
                }
            }
        } else {
            scalar.extend(bytes.take_while(|byte| !b"[, \t\r\n".contains(byte)));
        }
        scalar.reverse();
        scalar
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        while let Some((_, mut earlier)) = self.0.take().and_then(Arc::into_inner) {
            self.0 = earlier.0.take();
        }
    }
}
