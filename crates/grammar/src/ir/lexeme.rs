//! Lexemes: an automaton, with length bounds that a counter enforces.

use std::sync::{Arc, OnceLock};

use tokenrail_error::Result;

use super::{AutomatonId, Cost, Ir, LexemeId};
use crate::automaton::{Edge, EdgeKind, INFINITE, Lengths, NO_TAG, Nfa, NfaBuilder, Scratch};
use crate::collections::{Order, Set};
use crate::limits::{DISTINCT_TEXTS, too_large};

pub(crate) enum Automaton {
    Built(Arc<Nfa>),
    /// Built on first use, since an output meets few of a large schema's names and enums.
    Words(Arc<[Vec<u8>]>, OnceLock<Nfa>),
}

impl Automaton {
    pub fn words(words: Arc<[Vec<u8>]>) -> Self {
        Self::Words(words, OnceLock::new())
    }

    pub fn nfa(&self) -> &Nfa {
        match self {
            Self::Built(nfa) => nfa,
            Self::Words(words, nfa) => nfa.get_or_init(|| Nfa::words(words)),
        }
    }

    /// A byte outside `spelled`, without which some text that can be begun can't be finished.
    pub fn needed_byte(&self, spelled: &[bool]) -> Option<u8> {
        let nfa = match self {
            Self::Built(nfa) => nfa,
            Self::Words(words, _) => {
                return words
                    .iter()
                    .flatten()
                    .copied()
                    .find(|&byte| !spelled[byte as usize]);
            }
        };
        let is_spelled = |edge: &Edge| {
            edge.kind == EdgeKind::Empty
                || (edge.low..=edge.high).any(|byte| spelled[byte as usize])
        };
        let (_, unspelled) = nfa.all_edges().find(|(_, edge)| !is_spelled(edge))?;
        let mut usable = NfaBuilder::with_states(nfa.states());
        for state in 0..nfa.states() as u32 {
            usable.accept(state, nfa.tag(state));
            for edge in nfa.edges(state).iter().filter(|edge| is_spelled(edge)) {
                usable.empty(state, edge.to);
            }
        }
        let usable = usable.finish();
        // A branch that is entered by an empty edge and never read from does no harm.
        let read = nfa
            .all_edges()
            .filter(|(_, edge)| edge.kind != EdgeKind::Empty && is_spelled(edge));
        let mut entered = read
            .map(|(_, edge)| edge.to)
            .chain((!nfa.is_empty()).then_some(0));
        entered
            .any(|state| usable.shortest(state) == INFINITE)
            .then_some(unspelled.low)
    }
}

/// Inclusive bounds on a length or a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bounds {
    pub min: u32,
    pub max: u32,
}

impl Bounds {
    pub const ANY: Self = Self {
        min: 0,
        max: INFINITE,
    };

    pub fn at_most(max: u32) -> Self {
        Self { min: 0, max }
    }

    pub fn admits(self, count: u32) -> bool {
        count != INFINITE && (self.min..=self.max).contains(&count)
    }

    /// Adds to a count. With no maximum it stops at the minimum, so that states come round again.
    #[inline(always)]
    pub fn add(self, count: u32, more: u32) -> u32 {
        let sum = count.saturating_add(more);
        if self.max == INFINITE {
            sum.min(self.min)
        } else {
            sum
        }
    }

    /// Narrows to counts of at least `limit`, or with `holds` false, to those below it.
    pub fn narrow(&mut self, limit: u32, holds: bool) {
        match limit.checked_sub(1) {
            _ if holds => self.min = self.min.max(limit),
            Some(max) => self.max = self.max.min(max),
            None => {
                *self = Self {
                    min: self.min.max(1),
                    max: 0,
                }
            }
        }
    }
}

/// How many texts a lexeme has, which matters where none may be used twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Supply {
    /// Few enough to run out, or not known.
    Finite,
    Infinite,
    /// Every unfinished text has infinitely many endings.
    Endless,
}

pub(crate) struct Lexeme {
    pub automaton: AutomatonId,
    pub bounds: Bounds,
    pub lengths: Lengths,
    /// The length of the shortest text, which is zero only for the empty one.
    pub cost: Cost,
    pub supply: Supply,
    /// What each text starts with, if it is a key or string in another notation than JSON.
    pub opening: Option<&'static str>,
    /// Whether its texts are only [second spellings](crate::notation::python) of another's, and
    /// so add none that differ.
    pub is_twin: bool,
}

impl Ir {
    /// Works out a lexeme's supply, before it is used for texts that may not repeat.
    pub fn assess_supply(&mut self, lexeme: LexemeId, is_endless: bool) {
        let Lexeme {
            automaton,
            bounds,
            supply,
            ..
        } = &mut self.lexemes[lexeme as usize];
        if let (Automaton::Built(nfa), INFINITE, Supply::Finite) =
            (&self.automata[*automaton as usize], bounds.max, *supply)
        {
            if is_endless {
                *supply = Supply::Endless;
            } else if nfa.is_infinite() {
                *supply = Supply::Infinite;
            }
        }
    }

    /// How many different texts the lexemes have outside `taken`, counting no further than `enough`.
    pub fn count_texts(
        &mut self,
        lexemes: &[LexemeId],
        taken: &[&[u8]],
        enough: u32,
    ) -> Result<u32> {
        if enough > DISTINCT_TEXTS {
            return Err(too_large(&format!(
                "more than {DISTINCT_TEXTS} items or keys are required that all differ"
            )));
        }
        if enough == 0
            || lexemes
                .iter()
                .any(|&lexeme| self.lexeme(lexeme).supply != Supply::Finite)
        {
            return Ok(enough);
        }
        let mut texts: Set<Vec<u8>> = taken.iter().map(|text| text.to_vec()).collect();
        let before = texts.len();
        let scratch = &mut Scratch::default();
        for &lexeme in lexemes {
            if self.lexeme(lexeme).is_twin {
                continue;
            }
            let mut unexplored = vec![(
                0,
                Vec::new(),
                0,
                self.nfa(self.lexeme(lexeme).automaton).start(scratch),
            )];
            while let Some((_, text, length, set)) = unexplored.pop() {
                let Lexeme {
                    automaton,
                    bounds,
                    lengths,
                    ..
                } = self.lexeme(lexeme);
                let nfa = self.nfa(*automaton);
                if nfa.tag_of(&set) != NO_TAG && bounds.admits(length) {
                    texts.insert(text.clone());
                }
                if texts.len() - before >= enough as usize {
                    return Ok(enough);
                }
                let (first_new, mut next) = (unexplored.len(), Some(0));
                while let Some(low) = next {
                    let step = nfa.step(&set, low, scratch);
                    next = step.high.checked_add(1);
                    let length = length + u32::from(step.counted);
                    let more = lengths.least(nfa, &step.set, bounds.min.saturating_sub(length));
                    if bounds.admits(length.saturating_add(more)) {
                        let bytes = (low..=step.high).take(before + enough as usize);
                        unexplored.extend(bytes.map(|byte| {
                            (
                                length + more,
                                [&text[..], &[byte]].concat(),
                                length,
                                step.set.clone(),
                            )
                        }));
                    }
                }
                // Shortest first, so that a long maximum doesn't lead the search astray.
                unexplored[first_new..].order_by_key(|entry| std::cmp::Reverse(entry.0));
                self.charge(
                    (1 + unexplored.len() - first_new) * (1 + (text.len() + set.len()) / 32),
                )?;
            }
        }
        Ok((texts.len() - before) as u32)
    }
}
