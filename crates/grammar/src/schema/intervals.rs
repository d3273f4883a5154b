//! The automaton for the numbers between two limits, which compares digit by digit.

use std::cmp::Ordering;

use tokenrail_error::Result;

use super::decimal::Decimal;
use crate::automaton::{Nfa, explore};

/// Any decimal this short survives a round trip through a double.
pub(super) const EXACT_LENGTH: u32 = 15;

#[derive(Clone)]
pub(super) struct Limit {
    pub bound: Decimal,
    pub inclusive: bool,
}

/// The numbers between two limits.
#[derive(Clone, Default)]
pub(super) struct Interval {
    pub lower: Option<Limit>,
    pub upper: Option<Limit>,
    pub integer: bool,
}

impl Limit {
    /// Whether a number that compares so with the bound is on its `inward` side.
    pub fn admits(&self, comparison: Ordering, inward: Ordering) -> bool {
        comparison == inward || comparison.is_eq() && self.inclusive
    }

    /// The end of the stretch of decimals that might be read as `number`.
    pub fn beside(number: &Decimal, neighbour: fn(f64) -> f64) -> Self {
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

    pub fn contains(&self, number: &Decimal) -> bool {
        (!self.integer || number.fraction.is_empty())
            && self
                .limits()
                .into_iter()
                .flatten()
                .all(|(limit, inward)| limit.admits(number.cmp(&limit.bound), inward))
    }

    /// Moves each exclusive limit in to the next double, where a text could round onto it.
    pub fn safe_from_rounding(mut self) -> Self {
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

    pub fn automaton(&self) -> Result<Nfa> {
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
