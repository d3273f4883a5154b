//! The few logits that a GPU sends back in place of a whole row.
//!
//! A shortlist never changes which token is picked. It has the best tokens exactly, and bounds on
//! the rest. Where those bounds leave the pick open, the sampler says so, and is given the whole row.

use crate::scan::allows;

/// What a sampler wants of a row of logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ask {
    /// The list should have at least so many tokens: from 1 to [`Self::MAX_COUNT`].
    pub count: usize,
    /// One over the temperature, or 0 for the greedy token.
    pub coldness: f32,
    /// As in [`Settings`](crate::Settings). This and the rest serve only [`Shortlist::guess`].
    pub top_k: u32,
    /// Likewise.
    pub top_p: f32,
    /// Likewise.
    pub min_p: f32,
    /// Where the draw will fall, from 0 to 1.
    pub point: f32,
}

impl Ask {
    /// The longest list that is asked for.
    pub const MAX_COUNT: usize = 512;
}

/// The best of the tokens that a mask allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortlist {
    /// Each allowed token whose logit is at least [`Self::floor`], with that logit, in order of id.
    /// There are none if a logit of the row is not finite, or if too many are equal to list.
    pub tokens: Vec<(u32, f32)>,
    /// It is minus infinity if every allowed token is listed.
    pub floor: f32,
    /// The least and the most that `exp((logit - floor) × coldness)` can add up to, over the allowed
    /// tokens that are not listed.
    pub rest: [f64; 2],
    /// The best logit that the mask forbids, or minus infinity.
    pub forbidden: f32,
    /// The token that the sampler is likely to pick.
    pub guess: u32,
}

impl Shortlist {
    /// Makes it the list for a mask that allows no more than its own did.
    pub fn narrow(&mut self, mask: &[u32]) {
        self.rest[0] = 0.0;
        self.tokens.retain(|&(id, logit)| {
            if !allows(mask, id) {
                self.forbidden = self.forbidden.max(logit);
            }
            allows(mask, id)
        });
    }

    /// The plainest statement of what a GPU computes. Its guess is the greedy token.
    pub fn of(logits: &[f32], mask: Option<&[u32]>, ask: &Ask) -> Self {
        let all = (0..).zip(logits.iter().copied());
        let (mut tokens, outside): (Vec<_>, Vec<_>) =
            all.partition(|&(id, _)| mask.is_none_or(|mask| allows(mask, id)));
        if logits.iter().any(|logit| !logit.is_finite()) {
            tokens.clear();
        }
        // Adding zero makes both zeros equal.
        let mut ranked = Vec::from_iter(tokens.iter().map(|token| token.1 + 0.0));
        ranked.sort_unstable_by(|a, b| b.total_cmp(a));
        let floor = ranked.get(ask.count - 1).copied();
        let floor = floor.unwrap_or(f32::NEG_INFINITY);
        let (tokens, unlisted): (Vec<(u32, f32)>, Vec<_>) =
            tokens.iter().partition(|token| token.1 >= floor);
        let share = |token: &(u32, f32)| {
            ((f64::from(token.1) - f64::from(floor)) * f64::from(ask.coldness)).exp()
        };
        let best = tokens.iter().find(|token| token.1 == ranked[0]);
        let guess = best.map_or(0, |best| best.0);
        Self {
            tokens,
            floor,
            rest: [unlisted.iter().map(share).sum(); 2],
            forbidden: (outside.iter()).fold(f32::NEG_INFINITY, |best, token| best.max(token.1)),
            guess,
        }
    }
}
