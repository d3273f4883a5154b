//! The lazy DFA over all of a grammar's automata.
//!
//! A state is made when a byte first leads to it. Its number lasts until the cache is cleared;
//! its set of NFA states is what identifies it for good.

use std::ops::Range;
use std::sync::Arc;

use crate::automaton::{EdgeKind, INFINITE, NO_TAG, Scratch};
use crate::collections::{IndexSet, Map};
use crate::ir::{AutomatonId, Bounds, Ir, LexemeId, Seen, Supply};

pub(super) type StateId = u32;
pub(super) type StateKey = (AutomatonId, Arc<[u32]>);

/// The state with no way on.
pub(super) const DEAD: StateId = 0;
/// A transition that hasn't been worked out.
pub(super) const UNKNOWN: u32 = u32::MAX;
/// Up to this many of an automaton's states are followed together in search of an ending.
const FEW_STATES: usize = 16;

/// A row of a transition table. It covers only the bytes between the first and last that lead
/// anywhere, which for most states is one.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub low: u16,
    pub end: u16,
    start: u32,
}

impl Span {
    /// Appends a row that covers all of `ranges` to `table`.
    pub fn allocate(ranges: impl Iterator<Item = Range<u16>>, table: &mut Vec<u32>) -> Self {
        let hull = ranges
            .filter(|range| !range.is_empty())
            .reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        let (hull, start) = (hull.unwrap_or_default(), table.len());
        table.resize(start + hull.len(), UNKNOWN);
        Self {
            low: hull.start,
            end: hull.end,
            start: start as u32,
        }
    }

    pub fn bytes(self) -> Range<u16> {
        self.low..self.end
    }

    #[inline(always)]
    pub fn index(self, byte: u8) -> Option<usize> {
        let offset = u16::from(byte).wrapping_sub(self.low);
        (offset < self.end - self.low).then(|| self.start as usize + usize::from(offset))
    }
}

#[derive(Clone, Copy)]
pub(super) struct State {
    pub span: Span,
    pub tag: u32,
    /// The least length from here to acceptance.
    pub shortest: u32,
}

/// A place within a lexeme.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Cursor {
    pub state: StateId,
    pub length: u32,
}

/// The length bounds in force, and the lexeme whose tables know about the minimum.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Limits {
    pub bounds: Bounds,
    pub lexeme: LexemeId,
}

pub(super) struct Lexer {
    pub ir: Arc<Ir>,
    keys: IndexSet<StateKey>,
    states: Vec<State>,
    /// Each entry is the next state, shifted left, and a bit that is set if the byte has length.
    table: Vec<u32>,
    starts: Map<AutomatonId, StateId>,
    scratch: Scratch,
    set_bytes: usize,
}

impl Lexer {
    pub fn new(ir: Arc<Ir>) -> Self {
        Self {
            ir,
            keys: IndexSet::from_iter([(INFINITE, Arc::default())]),
            states: vec![State {
                span: Span::default(),
                tag: NO_TAG,
                shortest: INFINITE,
            }],
            table: Vec::new(),
            starts: Map::default(),
            scratch: Scratch::default(),
            set_bytes: 0,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.set_bytes + 4 * self.table.capacity() + 96 * self.states.capacity()
    }

    #[inline(always)]
    pub fn state(&self, state: StateId) -> State {
        self.states[state as usize]
    }

    pub fn key(&self, state: StateId) -> &StateKey {
        &self.keys[state as usize]
    }

    pub fn limits(&self, lexeme: LexemeId) -> Limits {
        Limits {
            bounds: self.ir.lexeme(lexeme).bounds,
            lexeme,
        }
    }

    pub fn intern(&mut self, key: StateKey) -> StateId {
        if key.1.is_empty() {
            return DEAD;
        }
        let (index, is_new) = self.keys.insert_full(key);
        if is_new {
            let (automaton, set) = &self.keys[index];
            let nfa = self.ir.nfa(*automaton);
            let reading = set
                .iter()
                .flat_map(|&state| nfa.edges(state))
                .filter(|edge| edge.kind != EdgeKind::Empty);
            let span = Span::allocate(
                reading.map(|edge| edge.low.into()..u16::from(edge.high) + 1),
                &mut self.table,
            );
            let shortest = set
                .iter()
                .map(|&state| nfa.shortest(state))
                .min()
                .unwrap_or(INFINITE);
            self.states.push(State {
                span,
                tag: nfa.tag_of(set),
                shortest,
            });
            self.set_bytes += 4 * set.len();
        }
        index as StateId
    }

    pub fn start(&mut self, lexeme: LexemeId) -> Cursor {
        let automaton = self.ir.lexeme(lexeme).automaton;
        let state = self.starts.get(&automaton).copied().unwrap_or_else(|| {
            let set = self.ir.nfa(automaton).start(&mut self.scratch);
            let state = self.intern((automaton, set.into()));
            self.starts.insert(automaton, state);
            state
        });
        Cursor { state, length: 0 }
    }

    /// The start of a list of words, keeping only those at `indices`.
    pub fn start_of_words(&mut self, lexeme: LexemeId, indices: &[u32]) -> Cursor {
        let automaton = self.ir.lexeme(lexeme).automaton;
        let words = self.ir.nfa(automaton).edges(0);
        let set = indices
            .iter()
            .map(|&index| words[index as usize].to)
            .collect();
        Cursor {
            state: self.intern((automaton, set)),
            length: 0,
        }
    }

    /// The next state, and the length that `byte` adds.
    #[inline(always)]
    pub fn transition(&mut self, state: StateId, byte: u8) -> (StateId, u32) {
        let entry = match self
            .state(state)
            .span
            .index(byte)
            .map(|index| self.table[index])
        {
            None => DEAD,
            Some(UNKNOWN) => self.work_out(state, byte),
            Some(entry) => entry,
        };
        (entry >> 1, entry & 1)
    }

    #[cold]
    fn work_out(&mut self, state: StateId, byte: u8) -> u32 {
        let (automaton, set) = &self.keys[state as usize];
        let step = self.ir.nfa(*automaton).step(set, byte, &mut self.scratch);
        let next = if step.set.is_empty() {
            DEAD
        } else {
            self.intern((*automaton, step.set.into()))
        };
        let entry = next << 1 | u32::from(step.counted);
        let span = self.state(state).span;
        let first = span.index(step.low.max(span.low as u8));
        if let (Some(first), Some(last)) = (first, span.index(step.high.min((span.end - 1) as u8)))
        {
            self.table[first..=last].fill(entry);
        }
        entry
    }

    /// Reads a byte, unless that leaves no way to finish within the limits.
    #[inline(always)]
    pub fn step(&mut self, limits: Limits, from: Cursor, byte: u8) -> Option<Cursor> {
        let (state, added) = self.transition(from.state, byte);
        let next = Cursor {
            state,
            length: limits.bounds.add(from.length, added),
        };
        (state != DEAD && (limits.bounds == Bounds::ANY || self.is_viable(limits, next)))
            .then_some(next)
    }

    #[inline(always)]
    pub fn is_viable(&self, limits: Limits, cursor: Cursor) -> bool {
        limits.bounds.admits(self.final_length(limits, cursor))
    }

    /// The least length, no less than the minimum, at which the lexeme can finish.
    #[inline(always)]
    pub fn final_length(&self, limits: Limits, cursor: Cursor) -> u32 {
        let more = match limits.bounds.min.saturating_sub(cursor.length) {
            0 => self.state(cursor.state).shortest,
            _ if cursor.state == DEAD => INFINITE,
            lacking => {
                let (automaton, set) = self.key(cursor.state);
                self.ir
                    .lexeme(limits.lexeme)
                    .lengths
                    .least(self.ir.nfa(*automaton), set, lacking)
            }
        };
        cursor.length.saturating_add(more)
    }

    /// A cursor that can finish as soon as this one, in fewer ways. Under nested repetitions a
    /// state stands for thousands, and following them all to the end would take seconds.
    pub fn narrowed(&mut self, limits: Limits, cursor: Cursor) -> Cursor {
        let (automaton, set) = self.key(cursor.state);
        if set.len() <= FEW_STATES {
            return cursor;
        }
        let (nfa, lexeme) = (self.ir.nfa(*automaton), self.ir.lexeme(limits.lexeme));
        let lacking = limits.bounds.min.saturating_sub(cursor.length);
        let soonest = set
            .chunks(1)
            .min_by_key(|one| lexeme.lengths.least(nfa, one, lacking));
        let state = self.intern((*automaton, soonest.unwrap_or(set).into()));
        Cursor { state, ..cursor }
    }

    /// The tag with which the lexeme may end at `cursor`, or [`NO_TAG`].
    #[inline(always)]
    pub fn tag(&self, limits: Limits, cursor: Cursor) -> u32 {
        if cursor.length >= limits.bounds.min {
            self.state(cursor.state).tag
        } else {
            NO_TAG
        }
    }

    /// Whether the lexeme can go on from `cursor` to a text that isn't in `seen`.
    pub fn has_unseen(&mut self, lexeme: LexemeId, cursor: Cursor, seen: &Seen) -> bool {
        if seen.is_empty()
            || self.ir.lexeme(lexeme).supply == Supply::Endless
                && self.state(cursor.state).tag == NO_TAG
        {
            return true;
        }
        let limits = self.limits(lexeme);
        let mut unexplored = vec![(cursor, seen.clone())];
        while let Some((cursor, seen)) = unexplored.pop() {
            if seen.exhausts(lexeme) {
                continue;
            }
            if self.tag(limits, cursor) != NO_TAG && !seen.has_empty_text() {
                return true;
            }
            for byte in self.state(cursor.state).span.bytes() {
                if let Some(next) = self.step(limits, cursor, byte as u8) {
                    match seen.after(byte as u8) {
                        rest if rest.is_empty() => return true,
                        rest => unexplored.push((next, rest)),
                    }
                }
            }
        }
        // Or each item of a full range would search all those before it.
        seen.note_that_it_exhausts(lexeme);
        false
    }
}
