//! The automaton for the multiples of a decimal, which does long division.

use tokenrail_error::Result;

use super::decimal::Decimal;
use crate::automaton::{Nfa, explore};

/// A divisor, as `core` followed by `zeros` zeros, or with its point moved left by `decimals`.
pub(super) struct Modulus {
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
    pub fn of(divisor: &Decimal) -> Self {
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

    pub fn divides(&self, number: &Decimal) -> bool {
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
    pub fn automaton(&self) -> Result<Nfa> {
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
