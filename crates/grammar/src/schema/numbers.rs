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
use super::terms::Atom;
use crate::automaton::{Nfa, explore};
use crate::ir::{Bounds, LexemeId};
use crate::regex::Usage;

/// Any number. Within [`FREE_LENGTH`], none of these overflows a double.
const FREE: &str = r"-?(?:(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE](?:-\d{1,3}|\+?\d{1,2}))?|[1-9](?:\.\d+)?[eE]\+?(?:[12]\d\d|30[0-7]))";
const FREE_LENGTH: u32 = 200;
/// Without an exponent, no text this short overflows a double or rounds to zero.
const PLAIN_LENGTH: u32 = 308;
/// Any decimal this short survives a round trip through a double.
const EXACT_LENGTH: u32 = 15;

#[derive(Clone)]
struct Limit {
    bound: Decimal,
    inclusive: bool,
}

/// The numbers between two limits.
#[derive(Clone, Default)]
struct Interval {
    lower: Option<Limit>,
    upper: Option<Limit>,
    integer: bool,
}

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
        summary.excluded.sort_unstable();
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

impl Limit {
    /// Whether a number that compares so with the bound is on its `inward` side.
    fn admits(&self, comparison: Ordering, inward: Ordering) -> bool {
        comparison == inward || comparison.is_eq() && self.inclusive
    }

    /// The end of the stretch of decimals that might be read as `number`.
    fn beside(number: &Decimal, neighbour: fn(f64) -> f64) -> Self {
        match number.sign() {
            Ordering::Equal => Self {
                bound: number.clone(),
                inclusive: true,
            },
            _ => Self {
                bound: Decimal::from_float(neighbour(number.to_float())),
                inclusive: false,
            },
        }
    }
}

/// Where a text is in the syntax of a number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Start,
    Sign,
    Zero,
    Whole,
    Point,
    Fraction,
}

/// How the digits so far compare with those of a bound, and how many of the bound's they have used.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Comparison(Ordering, usize);

impl Comparison {
    fn digit(self, part: Part, digit: u8, bound: &Decimal) -> Self {
        let Self(order, used) = self;
        match part {
            Part::Zero => self,
            Part::Whole => match bound.whole.as_bytes().get(used) {
                Some(theirs) => Self(order.then(digit.cmp(theirs)), used + 1),
                None => Self(Ordering::Greater, used),
            },
            _ => {
                match order.then(digit.cmp(bound.fraction.as_bytes().get(used).unwrap_or(&b'0'))) {
                    Ordering::Equal => Self(order, bound.fraction.len().min(used + 1)),
                    decided => Self(decided, 0),
                }
            }
        }
    }

    fn point(self, bound: &Decimal) -> Self {
        Self(self.1.cmp(&bound.whole.len()).then(self.0), 0)
    }

    /// How the size of the whole text compares with the bound's.
    fn end(self, part: Part, bound: &Decimal) -> Ordering {
        let Self(order, used) = if part == Part::Fraction {
            self
        } else {
            self.point(bound)
        };
        order.then(used.cmp(&bound.fraction.len()))
    }
}

impl Interval {
    fn limits(&self) -> [Option<(&Limit, Ordering)>; 2] {
        [
            self.lower.as_ref().zip(Some(Ordering::Greater)),
            self.upper.as_ref().zip(Some(Ordering::Less)),
        ]
    }

    fn contains(&self, number: &Decimal) -> bool {
        (!self.integer || number.fraction.is_empty())
            && self
                .limits()
                .into_iter()
                .flatten()
                .all(|(limit, inward)| limit.admits(number.cmp(&limit.bound), inward))
    }

    /// Moves each exclusive limit in to the next double, where a text could round onto it.
    fn safe_from_rounding(mut self) -> Self {
        for (limit, inward) in [
            (&mut self.lower, f64::next_up as fn(f64) -> f64),
            (&mut self.upper, f64::next_down),
        ] {
            if let Some(limit) = limit
                .as_mut()
                .filter(|limit| !limit.inclusive && limit.bound.sign().is_ne())
                && (!self.integer || limit.bound.whole.len() > EXACT_LENGTH as usize)
            {
                *limit = Limit {
                    inclusive: true,
                    ..Limit::beside(&limit.bound, inward)
                };
            }
        }
        self
    }

    fn automaton(&self) -> Result<Nfa> {
        let limits = self.limits();
        let start = (
            Part::Start,
            false,
            true,
            [Comparison(Ordering::Equal, 0); 2],
        );
        explore(start, |(part, is_negative, is_zero, comparisons), out| {
            let update = |change: &dyn Fn(Comparison, &Decimal) -> Comparison| {
                [0, 1].map(|side| {
                    limits[side].map_or(comparisons[side], |(limit, _)| {
                        change(comparisons[side], &limit.bound)
                    })
                })
            };
            let has_negatives = self
                .lower
                .as_ref()
                .is_none_or(|lower| lower.bound.is_negative);
            if part == Part::Start && has_negatives {
                out.bytes(b'-', b'-', (Part::Sign, true, true, comparisons));
            }
            if matches!(part, Part::Zero | Part::Whole) && !self.integer {
                out.bytes(
                    b'.',
                    b'.',
                    (
                        Part::Point,
                        is_negative,
                        is_zero,
                        update(&Comparison::point),
                    ),
                );
            }
            for digit in b'0'..=b'9' {
                let next = match part {
                    Part::Zero => break,
                    Part::Sign if digit == b'0' && self.integer => continue,
                    Part::Start | Part::Sign if digit == b'0' => Part::Zero,
                    Part::Start | Part::Sign | Part::Whole => Part::Whole,
                    Part::Point | Part::Fraction => Part::Fraction,
                };
                let comparisons = update(&|comparison, bound| comparison.digit(next, digit, bound));
                out.bytes(
                    digit,
                    digit,
                    (next, is_negative, is_zero && digit == b'0', comparisons),
                );
            }
            let signed = |order: Ordering| if is_negative { order.reverse() } else { order };
            let sign = if is_zero {
                Ordering::Equal
            } else {
                signed(Ordering::Greater)
            };
            let within = |side: usize| {
                limits[side].is_none_or(|(limit, inward)| {
                    let size = comparisons[side].end(part, &limit.bound);
                    limit.admits(sign.cmp(&limit.bound.sign()).then(signed(size)), inward)
                })
            };
            if matches!(part, Part::Zero | Part::Whole | Part::Fraction) && within(0) && within(1) {
                out.accept(0);
            }
            Ok(())
        })
    }
}

/// A divisor, as `core` followed by `zeros` zeros, or with its point moved left by `decimals`.
struct Modulus {
    core: u128,
    zeros: usize,
    decimals: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Division {
    Start,
    Whole { remainder: u128 },
    Zeros(usize),
    Fraction { remainder: u128, digits: usize },
}

impl Modulus {
    fn of(divisor: &Decimal) -> Self {
        let digits = format!("{}{}", divisor.whole, divisor.fraction);
        let core = digits.trim_end_matches('0');
        // A JSON number has at most twenty significant digits by the time that it gets here.
        Self {
            core: core.parse().unwrap_or(1),
            zeros: digits.len() - core.len(),
            decimals: divisor.fraction.len(),
        }
    }

    fn append(&self, remainder: u128, digit: u8) -> u128 {
        (remainder * 10 + u128::from(digit - b'0')) % self.core
    }

    fn divides(&self, number: &Decimal) -> bool {
        let scaled = format!("{}{:0<2$}", number.whole, number.fraction, self.decimals);
        let core = scaled
            .strip_suffix(&"0".repeat(self.zeros))
            .filter(|_| number.fraction.len() <= self.decimals);
        number.sign().is_eq()
            || core.is_some_and(|core| {
                core.bytes()
                    .fold(0, |remainder, digit| self.append(remainder, digit))
                    == 0
            })
    }

    /// The multiples, among well-formed numbers.
    fn automaton(&self) -> Result<Nfa> {
        explore(Division::Start, |state, out| {
            let mut fraction = None;
            match state {
                Division::Start => {
                    out.bytes(b'-', b'-', state);
                    out.bytes(b'0', b'0', Division::Zeros(self.zeros));
                    out.empty(Division::Whole { remainder: 0 });
                }
                Division::Whole { remainder } => {
                    for digit in b'0'..=b'9' {
                        out.bytes(
                            digit,
                            digit,
                            Division::Whole {
                                remainder: self.append(remainder, digit),
                            },
                        );
                    }
                    if self.zeros == 0 {
                        fraction = Some((remainder, 0));
                    } else if remainder == 0 {
                        out.empty(Division::Zeros(0));
                    }
                }
                Division::Zeros(read) if read < self.zeros => {
                    out.bytes(b'0', b'0', Division::Zeros(read + 1))
                }
                Division::Zeros(_) => fraction = Some((0, 0)),
                Division::Fraction { remainder, digits } => fraction = Some((remainder, digits)),
            }
            let Some((remainder, digits)) = fraction else {
                return Ok(());
            };
            out.charge(self.decimals);
            if (digits..self.decimals).fold(remainder, |remainder, _| self.append(remainder, b'0'))
                == 0
            {
                out.accept(0);
            }
            if !matches!(state, Division::Fraction { .. }) {
                out.bytes(b'.', b'.', Division::Fraction { remainder, digits });
            } else if digits == self.decimals {
                out.bytes(b'0', b'0', state);
            } else {
                for digit in b'0'..=b'9' {
                    out.bytes(
                        digit,
                        digit,
                        Division::Fraction {
                            remainder: self.append(remainder, digit),
                            digits: digits + 1,
                        },
                    );
                }
            }
            Ok(())
        })
    }
}
