//! Picks a token from logits, identically on every target.
//!
//! A step runs in the order that transformers uses: logit bias, penalties, the mask, temperature,
//! top-k, top-p, min-p, then the draw. At temperature 0 it stops after the mask and takes the best
//! token.
//!
//! Three things make the result the same everywhere. Tokens are ranked in a total order, where ties
//! always go to the lowest id. Probabilities become integer weights straight after our own
//! `exp`, so the order of a sum can't change it. And the random numbers are ours too.
//!
//! ```
//! use tokenrail_sampler::{Sampler, Settings};
//!
//! let mut sampler = Sampler::new(Settings::default(), 3)?;
//! let logits = [0.5, 2.0, 1.0];
//! assert_eq!(sampler.sample(&logits, None)?, 1);
//! assert_eq!(sampler.sample(&logits, Some(&[0b101]))?, 2);
//! # Ok::<(), tokenrail_error::Error>(())
//! ```

mod adjust;
mod candidates;
mod random;
mod scan;
mod settings;
mod weight;

use tokenrail_error::{Code, Result};

use adjust::Adjustments;
use candidates::Candidates;
use random::SplitMix64;
pub use settings::Settings;

/// The state of sampling for one reply.
#[derive(Clone, Debug)]
pub struct Sampler {
    settings: Settings,
    vocabulary_size: usize,
    adjustments: Adjustments,
    candidates: Candidates,
    random: SplitMix64,
}

impl Sampler {
    /// A sampler for rows of `vocabulary_size` logits. Fails if a setting is out of range.
    pub fn new(settings: Settings, vocabulary_size: usize) -> Result<Self> {
        settings.check(vocabulary_size)?;
        Ok(Self {
            adjustments: Adjustments::new(&settings),
            candidates: Candidates::default(),
            random: SplitMix64::new(settings.seed),
            settings,
            vocabulary_size,
        })
    }

    /// Picks a token that `mask` allows: one whose bit `id % 32` is set in word `id / 32`. Ids past
    /// the end of the mask are forbidden.
    ///
    /// A NaN or infinite logit is an error even where it is masked, since it means that the whole
    /// row can't be trusted.
    pub fn sample(&mut self, logits: &[f32], mask: Option<&[u32]>) -> Result<u32> {
        self.check_len(logits)?;
        let logits = self.adjustments.apply(logits, &self.settings);
        let best = scan::best_allowed(logits, mask)?;
        if self.settings.temperature == 0.0 {
            return Ok(best);
        }
        self.candidates.gather(logits, mask, best, &self.settings);
        Ok(self.candidates.draw(self.random.next()).unwrap_or(best))
    }

    /// The best token after bias and penalties, with no mask and no draw.
    pub fn first_choice(&mut self, logits: &[f32]) -> Result<u32> {
        self.check_len(logits)?;
        scan::best_allowed(self.adjustments.apply(logits, &self.settings), None)
    }

    fn check_len(&self, logits: &[f32]) -> Result<()> {
        if logits.len() == self.vocabulary_size {
            return Ok(());
        }
        Err(Code::InvalidRequest.error(format!(
            "got {} logits for a vocabulary of {} tokens",
            logits.len(),
            self.vocabulary_size
        )))
    }

    /// Counts a generated token for the penalties. An id outside the vocabulary has no effect.
    pub fn accept(&mut self, token: u32) {
        if self.settings.has_penalty() {
            self.adjustments.count(token);
        }
    }
}
