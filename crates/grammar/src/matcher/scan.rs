//! What the vocabulary does within one lexeme. It depends on the lexer's state alone, so it is
//! worked out once for each state, whatever the parser around it is doing.

use super::lexer::{Cursor, DEAD, Lexer, Limits, StateId};
use crate::automaton::{INFINITE, NO_TAG};
use crate::collections::{Map, Order, Set};
use crate::ir::Bounds;
use crate::vocabulary::bits::TokenSet;
use crate::vocabulary::trie::ROOT;
use crate::vocabulary::{Slice, Vocabulary};

/// A state that reads fewer bytes than this walks the whole trie without trying slices.
const WIDE_STATE: usize = 10;
/// A slice is walked instead if its alphabet leads to more states than this at once.
const LAYER_STATES: usize = 24;

/// The cache went over its budget.
pub(super) struct Full;

/// A trie node at which the lexeme may end, with tokens below it that the lexeme doesn't take.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Exit {
    pub tag: u32,
    pub trie: u32,
    pub node: u32,
}

#[derive(Default)]
pub(super) struct Scan {
    /// The tokens that stay within the lexeme.
    pub tokens: TokenSet,
    /// Sorted, so that equal tags are together.
    pub exits: Vec<Exit>,
    /// A maximum length at least this far off would have changed nothing.
    reach: u32,
}

#[derive(Default)]
pub(super) struct Scans {
    pub all: Vec<Scan>,
    index: Map<(Limits, Cursor), usize>,
    /// For a state and a slice, where one character leads, with the length that it adds.
    successors: Map<(StateId, usize), Vec<Cursor>>,
    pub heap_bytes: usize,
}

struct Level {
    children: std::ops::Range<u32>,
    node: u32,
    cursor: Cursor,
    /// Some token below has left the lexeme.
    leaks: bool,
}

impl Scans {
    /// The index of the scan from `cursor`. The lexer may grow to `budget` bytes.
    pub fn get(
        &mut self,
        lexer: &mut Lexer,
        vocabulary: &Vocabulary,
        limits: Limits,
        cursor: Cursor,
        budget: usize,
    ) -> Result<usize, Full> {
        if cursor.length < limits.bounds.min {
            return self.get_exactly(lexer, vocabulary, limits, cursor, budget);
        }
        // Past the minimum, only the room left matters, and only when a token could fill it.
        let cursor_alone = Cursor {
            length: 0,
            ..cursor
        };
        let within = |bounds| Limits { bounds, lexeme: 0 };
        let open =
            self.get_exactly(lexer, vocabulary, within(Bounds::ANY), cursor_alone, budget)?;
        let room = limits.bounds.max - cursor.length;
        if limits.bounds.max == INFINITE || self.all[open].reach <= room {
            return Ok(open);
        }
        self.get_exactly(
            lexer,
            vocabulary,
            within(Bounds::at_most(room)),
            cursor_alone,
            budget,
        )
    }

    fn get_exactly(
        &mut self,
        lexer: &mut Lexer,
        vocabulary: &Vocabulary,
        limits: Limits,
        cursor: Cursor,
        budget: usize,
    ) -> Result<usize, Full> {
        if let Some(&known) = self.index.get(&(limits, cursor)) {
            return Ok(known);
        }
        let mut scan = Scan::default();
        let mut tries = Vec::new();
        let mut took_slice = false;
        if lexer.state(cursor.state).span.bytes().len() >= WIDE_STATE {
            for (index, slice) in vocabulary.slices.iter().enumerate() {
                match self.slice_length(lexer, (index, slice), limits, cursor, &mut scan.reach) {
                    Some(0) => {}
                    Some(length) => {
                        slice.add_to(scan.tokens.mask_mut(vocabulary.words()), length);
                        took_slice = true;
                    }
                    None => tries.push(index),
                }
            }
        }
        if took_slice {
            tries.push(vocabulary.slices.len());
        } else {
            tries = vec![vocabulary.whole_trie()];
        }
        for trie in tries {
            scan.walk(lexer, vocabulary, trie, limits, cursor, budget)?;
        }
        scan.exits.order_by_key(|exit| exit.tag);
        self.heap_bytes +=
            256 + scan.tokens.heap_bytes() + scan.exits.capacity() * size_of::<Exit>();
        self.index.insert((limits, cursor), self.all.len());
        self.all.push(scan);
        Ok(self.all.len() - 1)
    }

    /// The `n` such that the slice's tokens are allowed exactly when they have up to `n`
    /// characters, if there is one.
    fn slice_length(
        &mut self,
        lexer: &mut Lexer,
        (index, slice): (usize, &Slice),
        limits: Limits,
        cursor: Cursor,
        reach: &mut u32,
    ) -> Option<u32> {
        let mut layer = vec![cursor];
        let mut earlier = Set::default();
        let mut may_end = false;
        for length in 0..slice.longest {
            let mut next = Vec::new();
            for from in &layer {
                let successors = self
                    .successors
                    .entry((from.state, index))
                    .or_insert_with(|| {
                        self.heap_bytes += 128;
                        read_character(lexer, slice, from.state)
                    });
                next.extend(successors.iter().map(|to| Cursor {
                    state: to.state,
                    length: limits.bounds.add(from.length, to.length),
                }));
            }
            next.sort_unstable();
            next.dedup();
            let alive = next
                .iter()
                .filter(|&&to| lexer.is_viable(limits, to))
                .count();
            if alive == 0 && !may_end {
                return Some(length);
            }
            if alive < next.len() || alive > LAYER_STATES {
                return None;
            }
            for to in &next {
                let state = lexer.state(to.state);
                may_end |= state.tag != NO_TAG;
                *reach = (*reach).max(slice.longest.saturating_add(state.shortest));
            }
            if let (&[from], &[to]) = (&layer[..], &next[..])
                && from.state == to.state
                && to.length == from.length + 1
                && to.length >= limits.bounds.min
                && limits.bounds.max != INFINITE
                && !may_end
            {
                // A loop that only uses up length.
                return Some(
                    (length + 1).saturating_add(limits.bounds.max - lexer.final_length(limits, to)),
                );
            }
            earlier.extend(layer);
            if next.iter().all(|to| earlier.contains(to)) {
                break;
            }
            layer = next;
        }
        Some(slice.longest)
    }
}

/// Where each character of the slice's alphabet leads from `state`, and the length that it adds.
fn read_character(lexer: &mut Lexer, slice: &Slice, state: StateId) -> Vec<Cursor> {
    let mut found = Vec::new();
    for sequence in &slice.alphabet {
        let mut layer = vec![Cursor { state, length: 0 }];
        for range in sequence {
            let mut next = Vec::new();
            for from in layer {
                for byte in u16::from(range.start)..u16::from(range.end) + 1 {
                    let (state, added) = lexer.transition(from.state, byte as u8);
                    let to = Cursor {
                        state,
                        length: if state == DEAD {
                            0
                        } else {
                            from.length + added
                        },
                    };
                    if next.last() != Some(&to) {
                        next.push(to);
                    }
                }
            }
            next.sort_unstable();
            next.dedup();
            layer = next;
        }
        found.extend(layer);
    }
    found.sort_unstable();
    found.dedup();
    found
}

impl Scan {
    fn walk(
        &mut self,
        lexer: &mut Lexer,
        vocabulary: &Vocabulary,
        trie_index: usize,
        limits: Limits,
        cursor: Cursor,
        budget: usize,
    ) -> Result<(), Full> {
        let (trie, words) = (&vocabulary.tries[trie_index], vocabulary.words());
        let enter = |lexer: &Lexer, node, cursor: Cursor| {
            let children = trie.children_in(node, lexer.state(cursor.state).span.bytes());
            Level {
                leaks: children != trie.children(node),
                children,
                node,
                cursor,
            }
        };
        let mut level = enter(lexer, ROOT, cursor);
        let mut above: Vec<Level> = Vec::new();
        loop {
            while let Some(node) = level.children.next() {
                let Some(cursor) = lexer.step(limits, level.cursor, trie.label(node)) else {
                    level.leaks = true;
                    continue;
                };
                self.tokens.insert(trie.tokens_at(node), words);
                self.reach = self
                    .reach
                    .max(lexer.state(cursor.state).shortest + above.len() as u32 + 1);
                if !trie.children(node).is_empty() {
                    above.push(std::mem::replace(&mut level, enter(lexer, node, cursor)));
                }
            }
            if lexer.heap_bytes() > budget {
                return Err(Full);
            }
            let Some(mut parent) = above.pop() else {
                return Ok(());
            };
            if level.leaks {
                parent.leaks = true;
                let tag = lexer.tag(limits, level.cursor);
                if tag != NO_TAG {
                    self.exits.push(Exit {
                        tag,
                        trie: trie_index as u32,
                        node: level.node,
                    });
                }
            }
            level = parent;
        }
    }
}
