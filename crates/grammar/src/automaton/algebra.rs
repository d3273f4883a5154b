//! Intersection, difference and determinisation. Each byte of the result counts as length one.

use tokenrail_error::Result;

use super::{EdgeKind, NO_TAG, Nfa, Scratch, explore};

/// An automaton with more edges than this has them from unrolled repetitions, as a rule.
const LARGE: usize = 1 << 15;

impl Nfa {
    pub fn intersection(&self, other: &Self) -> Result<Self> {
        // Most of those edges are empty, and pairing each with each of the other's would multiply them.
        for (small, large) in [(self, other), (other, self)] {
            if large.size() > LARGE.max(small.size())
                && let Ok(both) = small.judged_by(large, true)
            {
                return Ok(both);
            }
        }
        explore((0, 0), |(left, right), out| {
            if self.tag(left) != NO_TAG && other.tag(right) != NO_TAG {
                out.accept(0);
            }
            out.charge(self.edges(left).len() * other.edges(right).len() / 8);
            for theirs in other
                .edges(right)
                .iter()
                .filter(|edge| edge.kind == EdgeKind::Empty)
            {
                out.empty((left, theirs.to));
            }
            for ours in self.edges(left) {
                if ours.kind == EdgeKind::Empty {
                    out.empty((ours.to, right));
                    continue;
                }
                for theirs in other
                    .edges(right)
                    .iter()
                    .filter(|edge| edge.kind != EdgeKind::Empty)
                {
                    let (low, high) = (ours.low.max(theirs.low), ours.high.min(theirs.high));
                    if low <= high {
                        out.bytes(low, high, (ours.to, theirs.to));
                    }
                }
            }
            Ok(())
        })
    }

    /// The texts of `self` that `other` rejects.
    pub fn difference(&self, other: &Self) -> Result<Self> {
        self.judged_by(other, false)
    }

    /// The texts of `self` that `other` accepts, or else rejects. It follows sets of `other`'s states.
    fn judged_by(&self, other: &Self, accepts: bool) -> Result<Self> {
        let scratch = &mut Scratch::default();
        explore((0, other.start(scratch)), |(state, set), out| {
            if self.tag(state) != NO_TAG && (other.tag_of(&set) != NO_TAG) == accepts {
                out.accept(0);
            }
            for edge in self.edges(state) {
                if edge.kind == EdgeKind::Empty {
                    out.charge(set.len());
                    out.empty((edge.to, set.clone()));
                    continue;
                }
                let mut next = Some(edge.low);
                while let Some(low) = next.filter(|&low| low <= edge.high) {
                    let step = other.step(&set, low, scratch);
                    next = step.high.checked_add(1);
                    out.charge(set.len() + step.set.len());
                    if !(accepts && step.set.is_empty()) {
                        out.bytes(low, step.high.min(edge.high), (edge.to, step.set));
                    }
                }
            }
            Ok(())
        })
    }

    /// A deterministic automaton for the matches that a backtracking engine would settle on: once
    /// a path accepts, the less preferred ones are dropped. This gives `.*?` its meaning.
    pub fn preferred_matches(&self) -> Result<Self> {
        self.determinize(|set| {
            if let Some(first) = set.iter().position(|&state| self.tag(state) != NO_TAG) {
                set.truncate(first + 1);
            }
        })
    }

    fn determinize(&self, normalise: impl Fn(&mut Vec<u32>)) -> Result<Self> {
        let scratch = &mut Scratch::default();
        scratch.stack.push(0);
        let mut start = self.drain(scratch);
        normalise(&mut start);
        explore(start, |set, out| {
            if self.tag_of(&set) != NO_TAG {
                out.accept(0);
            }
            let mut next = Some(0);
            while let Some(low) = next {
                let mut step = self.step_by_preference(&set, low, scratch);
                next = step.high.checked_add(1);
                out.charge(set.len() + step.set.len());
                if !step.set.is_empty() {
                    normalise(&mut step.set);
                    out.bytes(low, step.high, step.set);
                }
            }
            Ok(())
        })
    }

    /// Whether infinitely many texts are accepted, which is when some cycle reads a byte.
    pub fn is_infinite(&self) -> bool {
        // Kosaraju's algorithm: order the reachable states by when a search leaves them, then
        // flood backwards in the opposite order. Each flood is one strongly connected component.
        const UNREACHED: u32 = u32::MAX;
        const UNASSIGNED: u32 = u32::MAX - 1;
        let mut component = vec![UNREACHED; self.states()];
        let mut finished = Vec::new();
        let mut path = vec![(0, self.edges(0).iter())];
        component[0] = UNASSIGNED;
        while let Some((state, edges)) = path.last_mut() {
            match edges.find(|edge| component[edge.to as usize] == UNREACHED) {
                Some(edge) => {
                    component[edge.to as usize] = UNASSIGNED;
                    path.push((edge.to, self.edges(edge.to).iter()));
                }
                None => {
                    finished.push(*state);
                    path.pop();
                }
            }
        }
        let incoming = super::Adjacency::reversed(self.states(), self.all_edges());
        for &root in finished.iter().rev() {
            let mut stack = vec![root];
            while let Some(state) = stack.pop() {
                if component[state as usize] == UNASSIGNED {
                    component[state as usize] = root;
                    stack.extend(incoming.of(state).iter().map(|edge| edge.to));
                }
            }
        }
        self.all_edges().any(|(from, edge)| {
            let ours = component[from as usize];
            edge.kind != EdgeKind::Empty && ours != UNREACHED && ours == component[edge.to as usize]
        })
    }
}
