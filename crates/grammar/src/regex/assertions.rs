//! Turns a Thompson NFA with assertions into a plain automaton.
//!
//! A state of the result is a Thompson state, what is known of the byte before, and the lookaheads
//! that have been passed but not yet decided. Each of those runs its own automaton alongside.

use regex_automata::nfa::thompson::{self, State};
use regex_automata::util::primitives::StateID;
use regex_syntax::hir::Hir;
use tokenrail_error::{Code, Error, Result};

use super::{Assertion, RegexCompiler, Usage};
use crate::automaton::{Explorer, NO_TAG, Nfa, Scratch, explore};
use crate::collections::Map;
use crate::limits::{GRAMMAR_EDGES, too_large};

/// In a lookahead's automaton, the tag of states that accept whatever follows.
const DECIDED: u32 = 0;
/// The tag of states that accept if the text ends there.
const AT_END: u32 = 1;
/// The index of the automaton for "nothing follows".
const END_OF_TEXT: usize = 0;

/// The byte before, as the least byte that all lookbehinds treat alike. `None` at the start.
type Before = Option<u8>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Pending {
    automaton: usize,
    negated: bool,
    set: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    state: StateID,
    before: Before,
    pending: Vec<Pending>,
}

struct Eliminator<'a> {
    compiler: &'a RegexCompiler,
    assertions: &'a [Assertion],
    usage: Usage,
    representative: [u8; 256],
    lookaheads: Vec<Nfa>,
    lookahead_index: Map<(usize, Before), usize>,
    lookahead_size: usize,
    scratch: Scratch,
}

pub(super) fn compile(
    compiler: &RegexCompiler,
    hir: &Hir,
    assertions: &[Assertion],
    usage: Usage,
) -> Result<Nfa> {
    let mut nothing = crate::automaton::NfaBuilder::new();
    nothing.accept(0, AT_END);
    let mut eliminator = Eliminator {
        compiler,
        assertions,
        usage,
        representative: representatives(assertions),
        lookaheads: vec![nothing.finish()],
        lookahead_index: Map::default(),
        lookahead_size: 0,
        scratch: Scratch::default(),
    };
    eliminator.automaton(hir, None, false)
}

fn holds(ascii: u128, beyond: bool, byte: u8) -> bool {
    if byte.is_ascii() {
        ascii >> byte & 1 == 1
    } else {
        beyond
    }
}

fn representatives(assertions: &[Assertion]) -> [u8; 256] {
    let mut representative = [0u8; 256];
    for assertion in assertions {
        if let &Assertion::Behind { ascii, beyond, .. } = assertion {
            let mut least = [[None; 2]; 256];
            for byte in 0..=u8::MAX {
                let group = &mut representative[byte as usize];
                *group = *least[*group as usize][usize::from(holds(ascii, beyond, byte))]
                    .get_or_insert(byte);
            }
        }
    }
    representative
}

fn looks_outside() -> Error {
    Code::ConstraintUnsupported.error(
        "an anchor or lookaround that looks outside its terminal can't be enforced; say it with rules instead",
    )
}

impl Eliminator<'_> {
    /// With `is_lookahead`, any text may follow a match. Recurses once for each level of nested
    /// lookahead, which the parser limits.
    fn automaton(&mut self, hir: &Hir, before: Before, is_lookahead: bool) -> Result<Nfa> {
        let nfa = self.compiler.thompson(hir)?;
        let start = Key {
            state: nfa.start_anchored(),
            before,
            pending: Vec::new(),
        };
        explore(start, |key, out| self.visit(&nfa, key, is_lookahead, out))
    }

    fn visit(
        &mut self,
        nfa: &thompson::NFA,
        key: Key,
        is_lookahead: bool,
        out: &mut Explorer<Key>,
    ) -> Result<()> {
        let at = |state: StateID| Key {
            state,
            ..key.clone()
        };
        out.charge(
            key.pending
                .iter()
                .map(|pending| 4 + pending.set.len())
                .sum(),
        );
        match nfa.state(key.state) {
            State::ByteRange { trans } => self.read(&key, trans.start, trans.end, trans.next, out),
            State::Sparse(sparse) => {
                for trans in &sparse.transitions {
                    self.read(&key, trans.start, trans.end, trans.next, out);
                }
            }
            State::Union { alternates } => alternates.iter().for_each(|&next| out.empty(at(next))),
            State::BinaryUnion { alt1, alt2 } => [alt1, alt2]
                .into_iter()
                .for_each(|&next| out.empty(at(next))),
            State::Capture {
                next,
                group_index,
                slot,
                ..
            } => {
                let mut passed = at(*next);
                let opens = slot.as_usize() % 2 == 0 && group_index.as_usize() > 0;
                if !opens || self.pass(group_index.as_usize() - 1, &mut passed)? {
                    out.empty(passed);
                }
            }
            State::Match { .. } => {
                if self.usage == Usage::Terminal && !is_lookahead && !key.pending.is_empty() {
                    return Err(looks_outside());
                }
                let met = |pending: &Pending| {
                    (self.lookaheads[pending.automaton].tag_of(&pending.set) != NO_TAG)
                        != pending.negated
                };
                if key.pending.iter().all(met) {
                    out.accept(if key.pending.is_empty() {
                        DECIDED
                    } else {
                        AT_END
                    });
                }
                if is_lookahead {
                    self.read(&key, 0, u8::MAX, key.state, out);
                }
            }
            State::Fail => {}
            State::Dense(_) | State::Look { .. } => {
                return Err(Code::Internal.error("the regex compiler made an unexpected state"));
            }
        }
        Ok(())
    }

    /// Applies an assertion to `key`, and says whether it may yet hold.
    fn pass(&mut self, index: usize, key: &mut Key) -> Result<bool> {
        let (automaton, negated) = match &self.assertions[index] {
            Assertion::Start | Assertion::Behind { .. }
                if self.usage == Usage::Terminal && key.before.is_none() =>
            {
                return Err(looks_outside());
            }
            Assertion::Start => return Ok(key.before.is_none()),
            &Assertion::Behind {
                ascii,
                beyond,
                negated,
            } => {
                return Ok(key.before.is_some_and(|byte| holds(ascii, beyond, byte)) != negated);
            }
            Assertion::End => (END_OF_TEXT, false),
            Assertion::Ahead { body, negated } => {
                (self.lookahead(index, body, key.before)?, *negated)
            }
        };
        let set = self.lookaheads[automaton].start(&mut self.scratch);
        Ok(self.keep(
            Pending {
                automaton,
                negated,
                set,
            },
            &mut key.pending,
        ))
    }

    fn lookahead(&mut self, index: usize, body: &Hir, before: Before) -> Result<usize> {
        if let Some(&known) = self.lookahead_index.get(&(index, before)) {
            return Ok(known);
        }
        let nfa = self.automaton(body, before, true)?;
        self.lookahead_size += nfa.states() + nfa.size();
        if self.lookahead_size > GRAMMAR_EDGES {
            return Err(too_large("the pattern's lookaheads are too large"));
        }
        self.lookaheads.push(nfa);
        self.lookahead_index
            .insert((index, before), self.lookaheads.len() - 1);
        Ok(self.lookaheads.len() - 1)
    }

    /// Adds a lookahead to `all` unless it is decided, and says whether it may yet hold.
    fn keep(&self, pending: Pending, all: &mut Vec<Pending>) -> bool {
        if pending.set.is_empty() {
            return pending.negated;
        }
        if self.lookaheads[pending.automaton].tag_of(&pending.set) == DECIDED {
            return !pending.negated;
        }
        if let Err(place) = all.binary_search(&pending) {
            all.insert(place, pending);
        }
        true
    }

    /// Adds edges for `first..=last`, split wherever an assertion tells bytes apart.
    fn read(&mut self, key: &Key, first: u8, last: u8, state: StateID, out: &mut Explorer<Key>) {
        let mut next = Some(first);
        while let Some(low) = next.filter(|&low| low <= last) {
            let before = self.representative[low as usize];
            let alike =
                (low..=last).take_while(|&byte| self.representative[byte as usize] == before);
            let mut high = alike.last().unwrap_or(low);
            let (mut pending, mut alive) = (Vec::new(), true);
            for old in &key.pending {
                let step = self.lookaheads[old.automaton].step(&old.set, low, &mut self.scratch);
                out.charge(old.set.len() + step.set.len());
                high = high.min(step.high);
                alive &= self.keep(
                    Pending {
                        set: step.set,
                        ..*old
                    },
                    &mut pending,
                );
            }
            if alive {
                out.bytes(
                    low,
                    high,
                    Key {
                        state,
                        before: Some(before),
                        pending,
                    },
                );
            }
            next = high.checked_add(1);
        }
    }
}
