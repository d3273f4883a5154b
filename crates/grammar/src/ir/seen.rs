//! The keys of an object, or the items of a unique array, that have been written so far.
//!
//! The set is a persistent trie: inserting copies one path and shares the rest. A subtrie is again
//! a set, so the same type follows the key being written and says what it must not go on to be.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::LexemeId;

#[derive(Default)]
struct Node {
    is_member: bool,
    /// How many members end here or below.
    members: u32,
    /// One more than a lexeme that is known to have no other text from here on, or zero.
    exhausts: AtomicU32,
    children: Vec<(u8, Arc<Node>)>,
}

impl Clone for Node {
    fn clone(&self) -> Self {
        Self {
            is_member: self.is_member,
            members: self.members,
            exhausts: AtomicU32::default(),
            children: self.children.clone(),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        while let Some((_, child)) = self.children.pop() {
            if let Some(mut child) = Arc::into_inner(child) {
                self.children.append(&mut child.children);
            }
        }
    }
}

/// Compares by identity: sets that were built apart are never equal.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    root: Option<Arc<Node>>,
    /// The set also holds a text that isn't known. That happens only while a mask is computed,
    /// where one position stands for many tokens that each end a key differently.
    pub has_unknown: bool,
}

impl Seen {
    /// Roughly the memory that one byte of a member takes.
    pub const BYTES_PER_NODE: usize = 120;

    pub fn insert(&mut self, text: &[u8]) {
        let mut node = Arc::make_mut(self.root.get_or_insert_default());
        for &byte in text {
            node.members += 1;
            let index = node
                .children
                .binary_search_by_key(&byte, |child| child.0)
                .unwrap_or_else(|index| {
                    node.children.insert(index, (byte, Arc::default()));
                    index
                });
            node = Arc::make_mut(&mut node.children[index].1);
        }
        node.members += 1;
        node.is_member = true;
    }

    pub fn contains(&self, text: &[u8]) -> bool {
        let rest = text
            .iter()
            .fold(self.clone(), |rest, &byte| rest.after(byte));
        rest.has_empty_text()
    }

    pub fn len(&self) -> u32 {
        self.root.as_ref().map_or(0, |root| root.members)
    }

    /// Whether it has been noted to hold every way for `lexeme` to go on from here.
    pub fn exhausts(&self, lexeme: LexemeId) -> bool {
        let root = self.root.as_ref();
        root.is_some_and(|root| root.exhausts.load(Relaxed) == lexeme + 1)
    }

    pub fn note_that_it_exhausts(&self, lexeme: LexemeId) {
        if let Some(root) = &self.root {
            root.exhausts.store(lexeme + 1, Relaxed);
        }
    }

    /// Whether no member is known.
    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub fn has_empty_text(&self) -> bool {
        self.root.as_ref().is_some_and(|root| root.is_member)
    }

    /// The rest of each member that starts with `byte`.
    pub fn after(&self, byte: u8) -> Self {
        let children = self.children();
        let index = children.binary_search_by_key(&byte, |child| child.0).ok();
        Self {
            root: index.map(|index| children[index].1.clone()),
            has_unknown: self.has_unknown,
        }
    }

    /// The bytes that members start with, in order.
    pub fn first_bytes(&self) -> impl Iterator<Item = u8> {
        self.children().iter().map(|child| child.0)
    }

    fn children(&self) -> &[(u8, Arc<Node>)] {
        self.root.as_ref().map_or(&[], |root| &root.children)
    }

    fn identity(&self) -> (Option<*const Node>, bool) {
        (self.root.as_ref().map(Arc::as_ptr), self.has_unknown)
    }
}

impl PartialEq for Seen {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Seen {}

impl Hash for Seen {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
