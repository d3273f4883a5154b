//! Builds an automaton by visiting its states, each named by a value, outwards from the start.

use std::hash::Hash;

use tokenrail_error::Result;

use super::{Nfa, NfaBuilder};
use crate::collections::IndexSet;
use crate::limits::{AUTOMATON_EDGES, AUTOMATON_WORK, too_large};

/// What making a state costs, in the units of [`AUTOMATON_WORK`].
const STATE_COST: usize = 12;

/// Records what the state being visited does.
pub(crate) struct Explorer<K> {
    keys: IndexSet<K>,
    builder: NfaBuilder,
    current: u32,
    work: usize,
}

impl<K: Hash + Eq> Explorer<K> {
    fn state(&mut self, key: K) -> u32 {
        let (index, is_new) = self.keys.insert_full(key);
        if is_new {
            self.builder.state();
            self.work += STATE_COST;
        }
        index as u32
    }

    pub fn bytes(&mut self, low: u8, high: u8, to: K) {
        let to = self.state(to);
        match self.builder.edges.last_mut() {
            Some((from, last))
                if (*from, last.to) == (self.current, to)
                    && last.kind == super::EdgeKind::Counted
                    && last.high.checked_add(1) == Some(low) =>
            {
                last.high = high;
            }
            _ => self.builder.bytes(self.current, low, high, to),
        }
    }

    pub fn empty(&mut self, to: K) {
        let to = self.state(to);
        self.builder.empty(self.current, to);
    }

    pub fn accept(&mut self, tag: u32) {
        self.builder.accept(self.current, tag);
    }

    /// Counts work, such as the size of a key, against the limit.
    pub fn charge(&mut self, work: usize) {
        self.work += work;
    }
}

pub(crate) fn explore<K: Hash + Eq + Clone>(
    start: K,
    mut visit: impl FnMut(K, &mut Explorer<K>) -> Result<()>,
) -> Result<Nfa> {
    let mut explorer = Explorer {
        keys: IndexSet::from_iter([start]),
        builder: NfaBuilder::new(),
        current: 0,
        work: 0,
    };
    while let Some(key) = explorer.keys.get_index(explorer.current as usize).cloned() {
        visit(key, &mut explorer)?;
        if explorer.work > AUTOMATON_WORK || explorer.builder.edges.len() > AUTOMATON_EDGES {
            return Err(too_large("enforcing this takes too large an automaton"));
        }
        explorer.current += 1;
    }
    Ok(explorer.builder.finish())
}
