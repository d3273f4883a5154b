//! What a request may choose, and the range of each choice.

use std::collections::BTreeSet;

use tokenrail_error::{Code, Result};

use crate::weight::MAX_VOCABULARY;

/// How to sample. The default is greedy, with everything else off.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Divides the logits. 0 always takes the best token.
    pub temperature: f32,
    /// Keeps exactly this many of the best tokens, lowest id first among equals. 0 is off.
    pub top_k: u32,
    /// Keeps the fewest best tokens whose probabilities add up to this. 1 is off.
    pub top_p: f32,
    /// Keeps the tokens that are at least this fraction as likely as the best. 0 is off.
    pub min_p: f32,
    /// Starts the random numbers.
    pub seed: u64,
    /// Divides a positive logit, and multiplies a negative one, of a token already generated.
    /// 1 is off.
    pub repeat_penalty: f32,
    /// Subtracted from the logit of a token already generated.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each time that it was generated.
    pub frequency_penalty: f32,
    /// Token ids, and what to add to their logits.
    pub logit_bias: Vec<(u32, f32)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: 0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: Vec::new(),
        }
    }
}

impl Settings {
    pub(crate) fn has_penalty(&self) -> bool {
        self.repeat_penalty != 1.0 || self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }

    /// Whether a bias or a penalty can make a logit larger.
    pub(crate) fn can_raise(&self) -> bool {
        self.repeat_penalty < 1.0
            || self.presence_penalty < 0.0
            || self.frequency_penalty < 0.0
            || self.logit_bias.iter().any(|&(_, bias)| bias > 0.0)
    }

    pub(crate) fn check(&self, vocabulary_size: usize) -> Result<()> {
        if !(1..=MAX_VOCABULARY).contains(&vocabulary_size) {
            return Err(Code::InvalidRequest.error(format!(
                "the vocabulary must have from 1 to {MAX_VOCABULARY} tokens, not {vocabulary_size}"
            )));
        }
        Range::NotNegative.check("the temperature", self.temperature)?;
        Range::Fraction.check("top-p", self.top_p)?;
        Range::Fraction.check("min-p", self.min_p)?;
        Range::Positive.check("the repeat penalty", self.repeat_penalty)?;
        Range::Finite.check("the presence penalty", self.presence_penalty)?;
        Range::Finite.check("the frequency penalty", self.frequency_penalty)?;

        let mut biased = BTreeSet::new();
        for &(token, bias) in &self.logit_bias {
            if token as usize >= vocabulary_size {
                return Err(Code::InvalidRequest.error(format!(
                    "the logit bias names token {token}, but the last id is {}",
                    vocabulary_size - 1
                )));
            }
            if !biased.insert(token) {
                return Err(Code::InvalidRequest.error(format!(
                    "the logit bias names token {token} twice; give it one value"
                )));
            }
            Range::Finite.check(&format!("the logit bias of token {token}"), bias)?;
        }
        Ok(())
    }
}

enum Range {
    Finite,
    NotNegative,
    Positive,
    Fraction,
}

impl Range {
    fn check(self, name: &str, value: f32) -> Result<()> {
        let (holds, wanted) = match self {
            Self::Finite => (true, "a finite number"),
            Self::NotNegative => (value >= 0.0, "a finite number, 0 or more"),
            Self::Positive => (value > 0.0, "a finite number above 0"),
            Self::Fraction => ((0.0..=1.0).contains(&value), "from 0 to 1"),
        };
        if holds && value.is_finite() {
            return Ok(());
        }
        Err(Code::InvalidRequest.error(format!("{name} must be {wanted}, not {value}")))
    }
}
