//! Lowers facts about a number to a lexeme.
//!
//! Bounds and multiples are checked digit by digit, in exact decimal. Readers then round the text
//! to a double, so texts that rounding could carry across a limit are left out as well.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use tokenrail_error::Result;

use super::Compiler;
use super::decimal::Decimal;
use super::expand::Facts;
use super::intervals::{EXACT_LENGTH, Interval, Limit};
use super::multiples::Modulus;
use super::terms::Atom;
use crate::automaton::Nfa;
use crate::collections::Order;
use crate::ir::{Bounds, LexemeId};
use crate::regex::Usage;

/// Any number. Within [`FREE_LENGTH`], none of these overflows a double.
const FREE: &str = r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE](?:-\d{1,3}|\+?\d{1,2}))?|[1-9](?:\.\d+)?[eE]\+?(?:[12]\d\d|30[0-7]))";
const FREE_LENGTH: u32 = 200;
/// Without an exponent, no text this short overflows a double or rounds to zero.
const PLAIN_LENGTH: u32 = 308;

#[derive(Default)]
struct Summary {
    interval: Interval,
    /// Each divisor, and whether the number is a multiple of it.
    multiples: Vec<(Decimal, bool)>,
    listed: Option<Vec<Decimal>>,
    excluded: Vec<Decimal>,
}

impl Compiler<'_> {
    fn summarise_number(&self, facts: &Facts) -> Summary {
        let mut summary = Summary::default();
        for &fact in facts {
            match &*self.terms.atom(fact) {
                Atom::Integer if fact.holds => summary.interval.integer = true,
                Atom::Integer => summary.multiples.push((Decimal::from_float(1.0), false)),
                Atom::MultipleOf(divisor) => summary.multiples.push((divisor.clone(), fact.holds)),
                Atom::Above { bound, or_equal } => {
                    let new = Limit {
                        bound: bound.clone(),
                        inclusive: *or_equal == fact.holds,
                    };
                    let (side, inward) = if fact.holds {
                        (&mut summary.interval.lower, Ordering::Greater)
                    } else {
                        (&mut summary.interval.upper, Ordering::Less)
                    };
                    if side
                        .as_ref()
                        .is_none_or(|old| old.admits(new.bound.cmp(&old.bound), inward))
                    {
                        *side = Some(new);
                    }
                }
                Atom::Numbers(numbers) if !fact.holds => {
                    summary.excluded.extend_from_slice(numbers)
                }
                Atom::Numbers(numbers) => match &mut summary.listed {
                    Some(listed) => listed.retain(|number| numbers.binary_search(number).is_ok()),
                    None => summary.listed = Some(numbers.clone()),
                },
                _ => {}
            }
        }
        summary.excluded.order();
        if let Some(listed) = &mut summary.listed {
            listed.retain(|number| {
                summary.interval.contains(number)
                    && summary.excluded.binary_search(number).is_err()
                    && summary
                        .multiples
                        .iter()
                        .all(|(divisor, holds)| Modulus::of(divisor).divides(number) == *holds)
            });
        }
        summary
    }

    pub(super) fn number_contradicts(&self, facts: &Facts) -> bool {
        let summary = self.summarise_number(facts);
        summary.listed.is_some_and(|listed| listed.is_empty())
            || matches!((&summary.interval.lower, &summary.interval.upper), (Some(lower), Some(upper)) if !lower.admits(upper.bound.cmp(&lower.bound), Ordering::Greater))
    }

    /// Whether each number with these facts can be given a single spelling.
    pub(super) fn number_has_one_spelling(&self, facts: &Facts) -> bool {
        let summary = self.summarise_number(facts);
        summary.interval.integer || summary.listed.is_some()
    }

    pub(super) fn number(&mut self, facts: &Facts, one_spelling: bool) -> Result<LexemeId> {
        if facts.is_empty() {
            static COMPILED: OnceLock<Result<Arc<Nfa>>> = OnceLock::new();
            let nfa = COMPILED
                .get_or_init(|| self.regexes.compile(FREE, Usage::Whole).map(Arc::new))
                .clone()?;
            let automaton = self.ir.add_automaton(nfa)?;
            return self.ir.add_bounded(automaton, Bounds::at_most(FREE_LENGTH));
        }
        let Summary {
            interval,
            multiples,
            listed,
            excluded,
        } = self.summarise_number(facts);
        if let Some(listed) = listed {
            let mut words: Vec<String> = listed.iter().map(Decimal::to_string).collect();
            if !interval.integer && !one_spelling {
                words.extend(
                    listed
                        .iter()
                        .filter(|number| number.fraction.is_empty())
                        .map(|number| format!("{number}.0")),
                );
            }
            return Ok(self
                .ir
                .add_words(words.into_iter().map(String::into_bytes).collect()));
        }
        let mut nfa = interval.safe_from_rounding().automaton()?;
        for (divisor, holds) in &multiples {
            let multiples = Modulus::of(divisor).automaton()?;
            nfa = if *holds {
                nfa.intersection(&multiples)?
            } else {
                nfa.difference(&multiples)?
            };
            self.charge(nfa.size() + multiples.size())?;
        }
        for number in excluded {
            let near = Interval {
                lower: Some(Limit::beside(&number, f64::next_down)),
                upper: Some(Limit::beside(&number, f64::next_up)),
                integer: false,
            };
            nfa = nfa.difference(&near.automaton()?)?;
            self.charge(4 * nfa.size())?;
        }
        let length = if multiples.is_empty() && !one_spelling {
            PLAIN_LENGTH
        } else {
            EXACT_LENGTH
        };
        let automaton = self.ir.add_automaton(Arc::new(nfa))?;
        self.ir.add_bounded(automaton, Bounds::at_most(length))
    }
}
