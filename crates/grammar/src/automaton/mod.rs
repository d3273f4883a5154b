//! Nondeterministic automata over bytes.
//!
//! Every [`Nfa`] is *trimmed*: each edge leads to a state that can still reach acceptance. So a
//! set of states is alive exactly when it isn't empty, and death shows on the byte that causes it.

mod algebra;
mod explore;
mod lengths;

use std::collections::VecDeque;

pub(crate) use explore::{Explorer, explore};
pub(crate) use lengths::Lengths;

/// The tag of a state that doesn't accept.
pub(crate) const NO_TAG: u32 = u32::MAX;
/// A length with no limit, or the distance to what can't be reached.
pub(crate) const INFINITE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EdgeKind {
    /// Reads nothing.
    Empty,
    /// Reads a byte, and adds one to the length.
    Counted,
    /// Reads a byte that has no length of its own, such as the second of a character.
    Silent,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub low: u8,
    pub high: u8,
    pub kind: EdgeKind,
    pub to: u32,
}

/// An automaton that starts in state 0.
#[derive(Debug)]
pub(crate) struct Nfa {
    edges: Adjacency,
    tags: Vec<u32>,
    shortest: Vec<u32>,
}

/// Edges grouped by state, keeping their order.
#[derive(Debug)]
struct Adjacency {
    offsets: Vec<u32>,
    edges: Vec<Edge>,
}

impl Adjacency {
    fn new(states: usize, edges: impl Iterator<Item = (u32, Edge)> + Clone) -> Self {
        let mut offsets = vec![0u32; states + 2];
        for (from, _) in edges.clone() {
            offsets[from as usize + 2] += 1;
        }
        for state in 2..offsets.len() {
            offsets[state] += offsets[state - 1];
        }
        let blank = Edge {
            low: 0,
            high: 0,
            kind: EdgeKind::Empty,
            to: 0,
        };
        let mut grouped = vec![blank; offsets[states + 1] as usize];
        for (from, edge) in edges {
            let next = &mut offsets[from as usize + 1];
            grouped[*next as usize] = edge;
            *next += 1;
        }
        Self {
            offsets,
            edges: grouped,
        }
    }

    fn reversed(states: usize, edges: impl Iterator<Item = (u32, Edge)> + Clone) -> Self {
        Self::new(
            states,
            edges.map(|(from, edge)| (edge.to, Edge { to: from, ..edge })),
        )
    }

    fn of(&self, state: u32) -> &[Edge] {
        let state = state as usize;
        &self.edges[self.offsets[state] as usize..self.offsets[state + 1] as usize]
    }
}

/// Working memory for following empty edges.
#[derive(Default)]
pub(crate) struct Scratch {
    visited: Vec<u32>,
    round: u32,
    stack: Vec<u32>,
}

/// Where a byte leads from a set of states. Every byte of `low..=high` does the same.
pub(crate) struct Step {
    pub set: Vec<u32>,
    pub counted: bool,
    pub low: u8,
    pub high: u8,
}

impl Nfa {
    pub fn states(&self) -> usize {
        self.tags.len()
    }

    pub fn size(&self) -> usize {
        self.edges.edges.len()
    }

    pub fn edges(&self, state: u32) -> &[Edge] {
        self.edges.of(state)
    }

    pub fn all_edges(&self) -> impl Iterator<Item = (u32, Edge)> + Clone {
        (0..self.states() as u32)
            .flat_map(|from| self.edges(from).iter().map(move |&edge| (from, edge)))
    }

    pub fn tag(&self, state: u32) -> u32 {
        self.tags[state as usize]
    }

    /// The lowest tag in `set`.
    pub fn tag_of(&self, set: &[u32]) -> u32 {
        set.iter()
            .map(|&state| self.tag(state))
            .min()
            .unwrap_or(NO_TAG)
    }

    /// The least length between `state` and acceptance.
    pub fn shortest(&self, state: u32) -> u32 {
        self.shortest[state as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.shortest(0) == INFINITE
    }

    pub fn start(&self, scratch: &mut Scratch) -> Vec<u32> {
        self.closure(&[0], scratch)
    }

    /// The states that read or accept, reached from `seeds` by empty edges, sorted.
    pub fn closure(&self, seeds: &[u32], scratch: &mut Scratch) -> Vec<u32> {
        scratch.stack.extend(seeds.iter().rev());
        let mut set = self.drain(scratch);
        set.sort_unstable();
        set
    }

    /// Closes the scratch stack over empty edges, listing preferred paths first.
    fn drain(&self, scratch: &mut Scratch) -> Vec<u32> {
        let mut set = Vec::with_capacity(scratch.stack.len());
        if scratch.round == u32::MAX {
            scratch.visited.clear();
            scratch.round = 0;
        }
        scratch.round += 1;
        if scratch.visited.len() < self.states() {
            scratch.visited.resize(self.states(), 0);
        }
        while let Some(state) = scratch.stack.pop() {
            if std::mem::replace(&mut scratch.visited[state as usize], scratch.round)
                == scratch.round
            {
                continue;
            }
            let mut matters = self.tag(state) != NO_TAG;
            for edge in self.edges(state).iter().rev() {
                match edge.kind {
                    EdgeKind::Empty => scratch.stack.push(edge.to),
                    _ => matters = true,
                }
            }
            if matters {
                set.push(state);
            }
        }
        set
    }

    pub fn step(&self, set: &[u32], byte: u8, scratch: &mut Scratch) -> Step {
        let mut step = self.step_by_preference(set, byte, scratch);
        step.set.sort_unstable();
        step
    }

    fn step_by_preference(&self, set: &[u32], byte: u8, scratch: &mut Scratch) -> Step {
        let (mut low, mut high, mut counted) = (0, u8::MAX, false);
        for edge in set.iter().rev().flat_map(|&state| self.edges(state)) {
            if edge.kind == EdgeKind::Empty {
                continue;
            }
            if byte < edge.low {
                high = high.min(edge.low - 1);
            } else if byte > edge.high {
                low = low.max(edge.high + 1);
            } else {
                (low, high) = (low.max(edge.low), high.min(edge.high));
                counted |= edge.kind == EdgeKind::Counted;
                scratch.stack.push(edge.to);
            }
        }
        Step {
            set: self.drain(scratch),
            counted,
            low,
            high,
        }
    }

    pub fn matches(&self, text: &[u8], scratch: &mut Scratch) -> bool {
        let mut set = self.start(scratch);
        for &byte in text {
            if set.is_empty() {
                break;
            }
            set = self.step_by_preference(&set, byte, scratch).set;
        }
        self.tag_of(&set) != NO_TAG
    }

    /// Accepts each of `words`, tagged with its index. Word `i` begins at edge `i` of state 0.
    pub fn words<W: AsRef<[u8]>>(words: &[W]) -> Self {
        let mut builder = NfaBuilder::new();
        for (index, word) in words.iter().enumerate() {
            let mut state = builder.state();
            builder.empty(0, state);
            for &byte in word.as_ref() {
                let next = builder.state();
                builder.bytes(state, byte, byte, next);
                state = next;
            }
            builder.accept(state, index as u32);
        }
        builder.finish()
    }
}

pub(crate) struct NfaBuilder {
    edges: Vec<(u32, Edge)>,
    tags: Vec<u32>,
}

impl NfaBuilder {
    /// A builder that holds the start state.
    pub fn new() -> Self {
        Self::with_states(1)
    }

    pub fn with_states(states: usize) -> Self {
        Self {
            edges: Vec::new(),
            tags: vec![NO_TAG; states],
        }
    }

    pub fn state(&mut self) -> u32 {
        self.tags.push(NO_TAG);
        self.tags.len() as u32 - 1
    }

    pub fn accept(&mut self, state: u32, tag: u32) {
        self.tags[state as usize] = tag;
    }

    pub fn edge(&mut self, from: u32, (low, high): (u8, u8), kind: EdgeKind, to: u32) {
        self.edges.push((
            from,
            Edge {
                low,
                high,
                kind,
                to,
            },
        ));
    }

    pub fn bytes(&mut self, from: u32, low: u8, high: u8, to: u32) {
        self.edge(from, (low, high), EdgeKind::Counted, to);
    }

    pub fn empty(&mut self, from: u32, to: u32) {
        self.edge(from, (0, 0), EdgeKind::Empty, to);
    }

    /// Copies `nfa` in, so that its texts lead from `from` to `to`.
    pub fn embed(&mut self, from: u32, nfa: &Nfa, to: u32) {
        let base = self.tags.len() as u32;
        self.tags.resize(self.tags.len() + nfa.states(), NO_TAG);
        self.empty(from, base);
        for (state, edge) in nfa.all_edges() {
            self.edges.push((
                base + state,
                Edge {
                    to: base + edge.to,
                    ..edge
                },
            ));
        }
        for state in (0..nfa.states() as u32).filter(|&state| nfa.tag(state) != NO_TAG) {
            self.empty(base + state, to);
        }
    }

    pub fn finish(self) -> Nfa {
        let states = self.tags.len();
        let incoming = Adjacency::reversed(states, self.edges.iter().copied());
        let mut shortest = vec![INFINITE; states];
        let mut queue: VecDeque<u32> = (0..states as u32)
            .filter(|&state| self.tags[state as usize] != NO_TAG)
            .collect();
        for &state in &queue {
            shortest[state as usize] = 0;
        }
        while let Some(state) = queue.pop_front() {
            for edge in incoming.of(state) {
                let counted = edge.kind == EdgeKind::Counted;
                let length = shortest[state as usize] + u32::from(counted);
                if length < shortest[edge.to as usize] {
                    shortest[edge.to as usize] = length;
                    if counted {
                        queue.push_back(edge.to)
                    } else {
                        queue.push_front(edge.to)
                    }
                }
            }
        }
        let alive = self
            .edges
            .iter()
            .copied()
            .filter(|(_, edge)| shortest[edge.to as usize] != INFINITE);
        Nfa {
            edges: Adjacency::new(states, alive),
            tags: self.tags,
            shortest,
        }
    }
}
