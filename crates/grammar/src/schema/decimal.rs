//! Exact decimal numbers, as a schema writes them.

use std::cmp::Ordering;
use std::fmt;

use serde_json::Number;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Decimal {
    /// Never set for zero.
    pub is_negative: bool,
    /// The digits before the point, without leading zeros.
    pub whole: String,
    /// The digits after the point, without trailing zeros.
    pub fraction: String,
}

impl Decimal {
    pub fn new(number: &Number) -> Self {
        match number.as_i128() {
            Some(integer) => Self::parse(&integer.to_string()),
            None => Self::from_float(number.as_f64().unwrap_or(f64::MAX)),
        }
    }

    /// The shortest decimal that reads back as `float`.
    pub fn from_float(float: f64) -> Self {
        Self::parse(&float.clamp(f64::MIN, f64::MAX).to_string())
    }

    fn parse(text: &str) -> Self {
        let digits = text.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let mut decimal = Self {
            is_negative: false,
            whole: whole.trim_start_matches('0').into(),
            fraction: fraction.trim_end_matches('0').into(),
        };
        decimal.is_negative = text.starts_with('-') && decimal.sign().is_ne();
        decimal
    }

    pub fn to_float(&self) -> f64 {
        self.to_string().parse().unwrap_or_default()
    }

    /// How it compares with zero.
    pub fn sign(&self) -> Ordering {
        match self.is_negative {
            true => Ordering::Less,
            false => (self.whole.len() + self.fraction.len()).cmp(&0),
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.whole.len(), &self.whole, &self.fraction).cmp(&(
            other.whole.len(),
            &other.whole,
            &other.fraction,
        ));
        self.sign().cmp(&other.sign()).then(if self.is_negative {
            size.reverse()
        } else {
            size
        })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let point = if self.fraction.is_empty() { "" } else { "." };
        write!(f, "{sign}{:0>1}{point}{}", self.whole, self.fraction)
    }
}
