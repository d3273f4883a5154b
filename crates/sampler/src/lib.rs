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
mod shortlist;
mod weight;

use tokenrail_error::{Code, Result};

use adjust::Adjustments;
use candidates::Candidates;
use random::SplitMix64;
pub use settings::Settings;
pub use shortlist::{Ask, Shortlist};

/// Tokens to list for a greedy pick. All but the first are for a mask that comes too late for the GPU.
const GREEDY_COUNT: usize = 8;
/// And as many more as penalties are likely to push down.
const PENALISED_COUNT: usize = 24;
/// Tokens to list where no top-k says how many matter.
const OPEN_COUNT: usize = 256;
/// Below this temperature, a GPU's arithmetic could overflow.
const LEAST_LISTED_TEMPERATURE: f32 = 1e-6;

/// A token and its logit.
type Scored = (u32, f32);

/// The state of sampling for one reply.
#[derive(Clone, Debug)]
pub struct Sampler {
    settings: Settings,
    /// Whether it takes the best token for now, whatever the temperature.
    is_held: bool,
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
            is_held: false,
            vocabulary_size,
        })
    }

    /// Has it take the best token whatever the temperature, or draw again. A list that was asked for
    /// while it was held does not serve a draw.
    pub fn hold_greedy(&mut self, is_held: bool) {
        self.is_held = is_held;
    }

    fn is_greedy(&self) -> bool {
        self.is_held || self.settings.temperature == 0.0
    }

    /// Picks a token that `mask` allows: one whose bit `id % 32` is set in word `id / 32`. Ids past
    /// the end of the mask are forbidden.
    ///
    /// A NaN or infinite logit is an error even where it is masked, since it means that the whole
    /// row can't be trusted.
    pub fn sample(&mut self, logits: &[f32], mask: Option<&[u32]>) -> Result<u32> {
        self.check_len(logits)?;
        let is_greedy = self.is_greedy();
        let logits = self.adjustments.apply(logits, &self.settings);
        let best = scan::best_allowed(logits, mask)?;
        if is_greedy {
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

    /// The shortlist that is likely to settle the pick after `skipped` others. There is none if a
    /// token from outside any list could be raised to the top.
    pub fn ask(&self, skipped: usize) -> Option<Ask> {
        let settings = &self.settings;
        let is_greedy = self.is_greedy();
        if settings.can_raise() || !is_greedy && settings.temperature < LEAST_LISTED_TEMPERATURE {
            return None;
        }
        let count = match settings.top_k as usize {
            _ if is_greedy => GREEDY_COUNT,
            top_k @ 1..=Ask::MAX_COUNT => top_k,
            _ => OPEN_COUNT,
        };
        let spare = PENALISED_COUNT * usize::from(self.adjusts());
        let mut random = self.random.clone();
        (0..skipped).for_each(|_| _ = random.next());
        Some(Ask {
            count: Ask::MAX_COUNT.min(count + spare),
            coldness: if is_greedy {
                0.0
            } else {
                settings.temperature.recip()
            },
            top_k: settings.top_k,
            top_p: settings.top_p,
            min_p: settings.min_p,
            point: random.next() as f32 / u64::MAX as f32,
        })
    }

    /// Whether it has a bias or a penalty, which a [guess](Shortlist::guess) leaves out.
    pub fn adjusts(&self) -> bool {
        self.settings.has_penalty() || !self.settings.logit_bias.is_empty()
    }

    /// The token that [`Self::sample`] would pick from the whole row, under the list's mask. If the
    /// list leaves that open, it gives none and changes nothing. The list answers [`Self::ask`].
    pub fn sample_listed(&mut self, list: &Shortlist) -> Option<u32> {
        let (tokens, (best, best_logit)) = self.adjusted(list)?;
        if self.is_greedy() {
            return Some(best);
        }
        // A penalty may have taken any of the unlisted weight away.
        let least = list.rest[0] * f64::from(self.adjustments.is_empty());
        let (listed, unlisted) = (
            (&tokens[..], best_logit),
            (list.floor, [least, list.rest[1]]),
        );
        let mut random = self.random.clone();
        let token =
            (self.candidates).draw_listed(listed, unlisted, &self.settings, random.next())?;
        self.random = random;
        Some(token)
    }

    /// Whether the list's mask forbids the [first choice](Self::first_choice), if the list can tell.
    pub fn prefers_forbidden(&self, list: &Shortlist) -> Option<bool> {
        let (_, (_, best)) = self.adjusted(list)?;
        if list.forbidden < best {
            return Some(false);
        }
        (list.forbidden > best && self.adjustments.is_empty()).then_some(true)
    }

    /// The listed tokens after bias and penalties, and their best if no unlisted one can match it.
    fn adjusted(&self, list: &Shortlist) -> Option<(Vec<Scored>, Scored)> {
        let adjust = |&(id, logit): &Scored| (id, self.adjustments.of(id, logit, &self.settings));
        let tokens: Vec<Scored> = list.tokens.iter().map(adjust).collect();
        let better = |best: Scored, next: Scored| if next.1 > best.1 { next } else { best };
        let best = tokens.iter().copied().reduce(better)?;
        (best.1 >= list.floor).then_some((tokens, best))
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
