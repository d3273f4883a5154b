//! Lowers `x-lark`: a string whose characters follow a Lark grammar.
//!
//! Such a string is a rule, not a lexeme. JSON escapes each character by itself, so there it is
//! enough to spell each terminal as a string would. A notation with no escapes ends a string at a
//! delimiter, which is kept out of each terminal, and must be shown not to arise between them.

use tokenrail_error::{Code, Result};
use tokenrail_parts::GRAMMARS;

use super::expand::Facts;
use super::terms::{Atom, Kind};
use super::{Compiler, Place, quoting};
use crate::automaton::{EdgeKind, NO_TAG, Nfa};
use crate::ebnf::lark;
use crate::ir::{Ir, RuleKind, Symbol};
use crate::notation::{Notation, bare, xml};
use crate::regex::Usage;

impl Compiler<'_> {
    /// The production for a string of which nothing is known but its grammar.
    pub(super) fn embedded(&mut self, facts: &Facts) -> Option<Result<Vec<Symbol>>> {
        let &[fact] = &facts[..] else { return None };
        let Atom::Lark(source) = *self.terms.atom(fact) else {
            return None;
        };
        let place = self.terms.pointer_to_fact(fact);
        let lower = || GRAMMARS.call(|| self.lark_string(source).map_err(|e| e.at(place())));
        fact.holds.then(lower)
    }

    fn lark_string(&mut self, source: &str) -> Result<Vec<Symbol>> {
        let (open, close) = match (self.notation, self.place) {
            (Notation::BareKeys, _) => (bare::QUOTE, bare::QUOTE),
            (_, Place::Parameter(kinds)) if kinds == Kind::String.bit() => ("", xml::END_OF_VALUE),
            (_, Place::Parameter(_)) => {
                let message = "the model's call syntax can't tell this string from other values";
                return Err(Code::ConstraintUnsupported.error(message));
            }
            (Notation::Python, _) => {
                let both = vec![
                    self.in_quotes(source, b'"')?,
                    self.in_quotes(source, b'\'')?,
                ];
                return Ok(vec![self.ir.add_choice(both)]);
            }
            _ => return self.in_quotes(source, b'"'),
        };
        let (delimiter, first) = (close.trim_start(), self.ir.rules.len());
        let holding = (self.regexes).compile(&regex_syntax::escape(delimiter), Usage::Search)?;
        let without = |nfa: Nfa| nfa.difference(&holding);
        let text = lark::lower(self.ir, self.regexes, source, &without)?;
        if Delimiter(delimiter.as_bytes()).may_arise(self.ir, first)? {
            return Err(Code::ConstraintUnsupported.error(format!(
                "terminals in a row could spell `{delimiter}`, which ends a string in the model's \
                 call syntax; match free text with one terminal, as in /.+/"
            )));
        }
        let [open, close] = [open, close].map(|it| Symbol::Lexeme(self.ir.add_literal(it)));
        Ok(vec![open, text, close])
    }

    fn in_quotes(&mut self, source: &str, quote: u8) -> Result<Vec<Symbol>> {
        let escape = |nfa| Ok(quoting::escape(&nfa, quote));
        let text = lark::lower(self.ir, self.regexes, source, &escape)?;
        let quote = Symbol::Lexeme(self.ir.add_words(vec![vec![quote]]));
        Ok(vec![quote, text, quote])
    }
}

/// For each number of a delimiter's bytes that may have come just before a text, a bit for each
/// number that may have come at its end. Once all have come, that number stays.
type Progress = [u16; 16];

/// Under 16 bytes, of which the first comes only once.
struct Delimiter<'a>(&'a [u8]);

impl Delimiter<'_> {
    /// Whether it is in any text of the last rule, which calls none before the `first`.
    fn may_arise(&self, ir: &mut Ir, first: usize) -> Result<bool> {
        let mut lexemes = vec![None; ir.lexemes.len()];
        let mut rules = vec![Progress::default(); ir.rules.len() - first];
        loop {
            let (mut has_grown, mut work) = (false, 0);
            for (index, rule) in ir.rules[first..].iter().enumerate().rev() {
                let RuleKind::Choice(productions) = rule else {
                    continue;
                };
                for symbols in productions {
                    let mut whole: Progress = std::array::from_fn(|before| 1 << before);
                    for &symbol in symbols {
                        let part = match symbol {
                            Symbol::Rule(rule) => rules[rule as usize - first],
                            Symbol::Lexeme(id) => *lexemes[id as usize].get_or_insert_with(|| {
                                self.through(ir.nfa(ir.lexeme(id).automaton), &mut work)
                            }),
                        };
                        whole = whole.map(|ends| bits(ends).fold(0, |all, end| all | part[end]));
                    }
                    for (known, found) in rules[index].iter_mut().zip(whole) {
                        has_grown |= found & !*known != 0;
                        *known |= found;
                    }
                    work += 8 * (1 + symbols.len());
                }
            }
            ir.charge(work / 8)?;
            if !has_grown {
                return Ok(rules.last().is_some_and(|it| it[0] >> self.0.len() != 0));
            }
        }
    }

    fn through(&self, nfa: &Nfa, work: &mut usize) -> Progress {
        let mut progress = Progress::default();
        for (before, ends) in progress.iter_mut().enumerate().take(self.0.len() + 1) {
            let (mut seen, mut pending) = (vec![0u16; nfa.states()], vec![(0, before)]);
            while let Some((state, matched)) = pending.pop() {
                if seen[state as usize] >> matched & 1 == 1 {
                    continue;
                }
                seen[state as usize] |= 1 << matched;
                *ends |= u16::from(nfa.tag(state) != NO_TAG) << matched;
                *work += nfa.edges(state).len();
                for edge in nfa.edges(state) {
                    let after = match edge.kind {
                        EdgeKind::Empty => 1 << matched,
                        _ => self.after(matched, edge.low, edge.high),
                    };
                    pending.extend(bits(after).map(|matched| (edge.to, matched)));
                }
            }
        }
        progress
    }

    /// A bit for each number of its bytes that may have come, after one more from `low` to `high`.
    fn after(&self, matched: usize, low: u8, high: u8) -> u16 {
        let Some(&next) = self.0.get(matched) else {
            return 1 << matched;
        };
        let step = |byte| match byte {
            _ if byte == next => 2 << matched,
            _ if byte == self.0[0] => 2,
            _ => 1,
        };
        // Of any three bytes, one is neither of those two.
        let samples = [next, self.0[0], low, low.saturating_add(1), high].into_iter();
        let within = samples.filter(|byte| (low..=high).contains(byte));
        within.fold(0, |all, byte| all | step(byte))
    }
}

fn bits(set: u16) -> impl Iterator<Item = usize> {
    (0..16).filter(move |bit| set >> bit & 1 == 1)
}
