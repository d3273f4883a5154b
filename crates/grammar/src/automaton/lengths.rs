//! Answers "can this state still finish within the length bounds?" without unrolling the bounds.
//!
//! Row `n` of the table gives, for each state, by how much the shortest path of length `n` or more
//! overshoots `n`. Each row follows from the one before, so the rows soon repeat, and a minimum
//! of a million costs no more than one of ten.

use tokenrail_error::Result;

use super::{Adjacency, EdgeKind, INFINITE, Nfa};
use crate::collections::{IndexSet, Order};
use crate::limits::{AUTOMATON_WORK, too_large};

#[derive(Debug, Default)]
pub(crate) struct Lengths {
    rows: Vec<Vec<u32>>,
    /// The row that comes again after the last.
    repeat_from: usize,
}

impl Lengths {
    /// Prepares for minimum lengths up to `min`.
    pub fn new(nfa: &Nfa, min: u32) -> Result<Self> {
        if min == 0 {
            return Ok(Self::default());
        }
        let incoming = Adjacency::reversed(nfa.states(), nfa.all_edges());
        let mut rows = IndexSet::from_iter([nfa.shortest.clone()]);
        let mut repeat_from = 0;
        while rows.len() <= min as usize {
            if rows.len().saturating_mul(nfa.size() + nfa.states()) > 2 * AUTOMATON_WORK {
                return Err(too_large(
                    "the minimum length is too large for so intricate a pattern",
                ));
            }
            let (index, is_new) = rows.insert_full(next_row(nfa, &incoming, &rows[rows.len() - 1]));
            if !is_new {
                repeat_from = index;
                break;
            }
        }
        Ok(Self {
            rows: rows.into_iter().collect(),
            repeat_from,
        })
    }

    pub fn size(&self) -> usize {
        self.rows.iter().map(Vec::len).sum()
    }

    /// The least length, no less than `at_least`, between any of `set` and acceptance.
    pub fn least(&self, nfa: &Nfa, set: &[u32], at_least: u32) -> u32 {
        let row = match at_least as usize {
            0 => &nfa.shortest,
            index if index < self.rows.len() => &self.rows[index],
            index => {
                let period = self.rows.len() - self.repeat_from;
                &self.rows[self.repeat_from + (index - self.repeat_from) % period]
            }
        };
        let overshoot = set.iter().map(|&state| row[state as usize]).min();
        overshoot.unwrap_or(INFINITE).saturating_add(at_least)
    }
}

fn next_row(nfa: &Nfa, incoming: &Adjacency, last: &[u32]) -> Vec<u32> {
    let mut seeds: Vec<(u32, u32)> = nfa
        .all_edges()
        .filter(|(_, edge)| edge.kind == EdgeKind::Counted && last[edge.to as usize] != INFINITE)
        .map(|(from, edge)| (last[edge.to as usize], from))
        .collect();
    seeds.order();
    let mut row = vec![INFINITE; last.len()];
    let mut stack = Vec::new();
    for (overshoot, seed) in seeds {
        stack.push(seed);
        while let Some(state) = stack.pop() {
            if row[state as usize] == INFINITE {
                row[state as usize] = overshoot;
                let free = incoming
                    .of(state)
                    .iter()
                    .filter(|edge| edge.kind != EdgeKind::Counted);
                stack.extend(free.map(|edge| edge.to));
            }
        }
    }
    row
}
