//! The one form that every constraint is lowered to: rules over lexemes.
//!
//! A *lexeme* is a regular language with length bounds. A *rule* is a small machine that reads
//! lexemes and calls rules. Most are plain context-free choices. JSON objects and arrays have
//! machines of their own, whose [`Frame`] holds counters and the keys seen so far.

mod analysis;
pub(crate) mod array;
mod frame;
mod lexeme;
pub(crate) mod object;
mod seen;

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_parts::{Answers, Calling};

pub(crate) use analysis::{Cost, Costs, IMPOSSIBLE};
pub(crate) use frame::{Frame, Move, Moves, Phase};
pub(crate) use lexeme::{Automaton, Bounds, Lexeme, Supply};
pub(crate) use seen::Seen;

use crate::automaton::{EdgeKind, Lengths, Nfa};
use crate::collections::Map;
use crate::limits::{
    GRAMMAR_EDGES, SHORTEST_TEXT, STEPS_PER_BYTE, STEPS_PER_SYMBOL, shortest_too_long, too_large,
};
use crate::notation::Notation;
use array::ArrayRule;
use object::ObjectRule;

pub(crate) type AutomatonId = u32;
pub(crate) type LexemeId = u32;
pub(crate) type RuleId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Symbol {
    Lexeme(LexemeId),
    Rule(RuleId),
}

pub(crate) enum RuleKind {
    /// Any one of these sequences.
    Choice(Vec<Vec<Symbol>>),
    Object(Box<ObjectRule>),
    Array(Box<ArrayRule>),
}

/// The lexemes between values, each a literal but for `space`.
#[derive(Clone, Copy)]
pub(crate) struct Punctuation {
    pub open: LexemeId,
    pub close: LexemeId,
    /// `None` if each key shows by itself that a member starts.
    pub comma: Option<LexemeId>,
    /// `None` if it is part of each key.
    pub colon: Option<LexemeId>,
    pub space: Option<LexemeId>,
}

#[derive(Default)]
pub(crate) struct Ir {
    pub automata: Vec<Automaton>,
    pub lexemes: Vec<Lexeme>,
    pub rules: Vec<RuleKind>,
    /// Covers the rules up to the last [`Ir::analyse`].
    pub costs: Costs,
    /// The rules that a Lark or GBNF grammar has named, for saying which is to blame.
    pub names: Vec<(RuleId, String)>,
    /// If any array has [`ArrayRule::distinct`] items, the code that keeps them so.
    pub distinct: Option<Answers>,
    /// If any value is in another notation than JSON, the code for that.
    pub notated: Option<Calling>,
    /// The same, if any string has a [twin](Lexeme::is_twin).
    pub twins: Option<Calling>,
    /// About how many symbols the analysed rules have.
    symbols: usize,
    word_lists: Map<Arc<[Vec<u8>]>, LexemeId>,
    bounded: Map<(AutomatonId, Bounds), LexemeId>,
    size: usize,
}

impl Ir {
    pub fn nfa(&self, automaton: AutomatonId) -> &Nfa {
        self.automata[automaton as usize].nfa()
    }

    pub fn lexeme(&self, lexeme: LexemeId) -> &Lexeme {
        &self.lexemes[lexeme as usize]
    }

    pub fn rule(&self, rule: RuleId) -> &RuleKind {
        &self.rules[rule as usize]
    }

    /// [`ArrayRule::distinct`], if the rule is an array's.
    pub fn distinct_items(&self, rule: RuleId) -> Option<Notation> {
        match self.rule(rule) {
            RuleKind::Array(array) => array.distinct,
            _ => None,
        }
    }

    /// The most steps that the parser may take for one byte. Only Lark and GBNF have a limit: the
    /// readings of a JSON text can't outgrow its schema.
    pub fn step_limit(&self) -> usize {
        match self.names.is_empty() {
            true => usize::MAX,
            false => STEPS_PER_BYTE + STEPS_PER_SYMBOL * self.symbols,
        }
    }

    /// Counts `size` edges, symbols or the like against the limit on a grammar.
    pub fn charge(&mut self, size: usize) -> Result<()> {
        self.size = self.size.saturating_add(size);
        if self.size > GRAMMAR_EDGES {
            Err(too_large("the compiled constraint is too large"))
        } else {
            Ok(())
        }
    }

    pub fn add_automaton(&mut self, nfa: Arc<Nfa>) -> Result<AutomatonId> {
        self.charge(nfa.states().max(nfa.size()))?;
        self.automata.push(Automaton::Built(nfa));
        Ok(self.automata.len() as u32 - 1)
    }

    /// The texts of `automaton` whose lengths lie within `bounds`.
    pub fn add_bounded(&mut self, automaton: AutomatonId, bounds: Bounds) -> Result<LexemeId> {
        if let Some(&known) = self.bounded.get(&(automaton, bounds)) {
            return Ok(known);
        }
        let nfa = self.nfa(automaton);
        let lengths = Lengths::new(nfa, bounds.min)?;
        let least = lengths.least(nfa, &[0], bounds.min);
        // A JSON string's quotes have no length of their own.
        let is_quoted = nfa
            .edges(0)
            .iter()
            .any(|edge| edge.kind == EdgeKind::Silent);
        let cost = if bounds.admits(least) {
            Cost::from(least) + 2 * Cost::from(is_quoted)
        } else {
            IMPOSSIBLE
        };
        if cost != IMPOSSIBLE && cost > SHORTEST_TEXT {
            return Err(shortest_too_long());
        }
        self.charge(lengths.size() / 4)?;
        let lexeme = self.push_lexeme(Lexeme {
            automaton,
            bounds,
            lengths,
            cost,
            supply: Supply::Finite,
            opening: None,
            is_twin: false,
        });
        self.bounded.insert((automaton, bounds), lexeme);
        Ok(lexeme)
    }

    pub fn add_lexeme(&mut self, nfa: Nfa) -> Result<LexemeId> {
        let automaton = self.add_automaton(Arc::new(nfa))?;
        self.add_bounded(automaton, Bounds::ANY)
    }

    /// Any one of `words`, each tagged with its index.
    pub fn add_words(&mut self, words: Vec<Vec<u8>>) -> LexemeId {
        if let Some(&known) = self.word_lists.get(words.as_slice()) {
            return known;
        }
        let words: Arc<[Vec<u8>]> = words.into();
        self.size = self
            .size
            .saturating_add(words.iter().map(Vec::len).sum::<usize>() / 4);
        self.automata.push(Automaton::words(words.clone()));
        let lexeme = self.push_lexeme(Lexeme {
            automaton: self.automata.len() as u32 - 1,
            bounds: Bounds::ANY,
            lengths: Lengths::default(),
            cost: words
                .iter()
                .map(|word| word.len() as Cost)
                .min()
                .unwrap_or(IMPOSSIBLE),
            supply: Supply::Finite,
            opening: None,
            is_twin: false,
        });
        self.word_lists.insert(words, lexeme);
        lexeme
    }

    pub fn add_literal(&mut self, text: &str) -> LexemeId {
        self.add_words(vec![text.into()])
    }

    /// The text of a lexeme from [`Self::add_literal`].
    pub fn literal(&self, lexeme: LexemeId) -> &[u8] {
        match &self.automata[self.lexeme(lexeme).automaton as usize] {
            Automaton::Words(words, _) => words.first().map_or(&[], Vec::as_slice),
            Automaton::Built(_) => &[],
        }
    }

    fn push_lexeme(&mut self, lexeme: Lexeme) -> LexemeId {
        self.lexemes.push(lexeme);
        self.lexemes.len() as u32 - 1
    }

    pub fn add_rule(&mut self, rule: RuleKind) -> RuleId {
        self.rules.push(rule);
        self.rules.len() as u32 - 1
    }

    pub fn add_choice(&mut self, productions: Vec<Vec<Symbol>>) -> Symbol {
        Symbol::Rule(self.add_rule(RuleKind::Choice(productions)))
    }

    /// A rule that matches nothing until it is [defined](Self::define), for recursion.
    pub fn declare(&mut self) -> RuleId {
        self.add_rule(RuleKind::Choice(Vec::new()))
    }

    pub fn define(&mut self, rule: RuleId, productions: Vec<Vec<Symbol>>) {
        self.rules[rule as usize] = RuleKind::Choice(productions);
    }

    /// Zero or more of `item`.
    pub fn add_repeat(&mut self, item: Symbol) -> Symbol {
        let rule = self.declare();
        self.define(rule, vec![Vec::new(), vec![Symbol::Rule(rule), item]]);
        Symbol::Rule(rule)
    }
}
