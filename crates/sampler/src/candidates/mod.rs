//! Temperature, the three filters and the draw, in time linear in the vocabulary.
//!
//! Nothing is sorted. Each filter finds its last survivor by selection on a copy, so the
//! candidates themselves stay in id order, whatever the selection algorithm does.

mod listed;

use crate::Settings;
use crate::scan::blocks;
use crate::weight::{BEST_WEIGHT, WEIGHTLESS, weight};

#[derive(Clone, Copy, Debug)]
struct Candidate {
    logit: f32,
    id: u32,
    weight: u64,
}

impl Candidate {
    /// Sorts the best first. No two candidates share a place.
    fn place(&self) -> i64 {
        i64::from(-rank(self.logit)) << 32 | i64::from(self.id)
    }
}

/// The tokens that may be drawn. The buffers are kept from step to step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Candidates {
    in_id_order: Vec<Candidate>,
    shuffled: Vec<Candidate>,
}

impl Candidates {
    /// Keeps what the mask and the filters leave, which always includes `best`.
    pub(crate) fn gather(
        &mut self,
        logits: &[f32],
        mask: Option<&[u32]>,
        best: u32,
        settings: &Settings,
    ) {
        let scaled = scaling(logits[best as usize], settings);
        let top_k = settings.top_k as usize;
        self.in_id_order.clear();
        // Applying top-k along the way raises the floor, and soon few tokens clear it.
        let mut floor = f32::NEG_INFINITY;
        for (first, block, word) in blocks(logits, mask).filter(|&(.., word)| word != 0) {
            for (bit, &logit) in (0..).zip(block) {
                if logit > floor && word >> bit & 1 == 1 && scaled(logit) > WEIGHTLESS {
                    self.in_id_order.push(Candidate {
                        logit,
                        id: first + bit,
                        weight: 0,
                    });
                }
            }
            if self.in_id_order.len() / 2 > top_k {
                floor = self.keep_best(top_k).unwrap_or(floor);
            }
        }
        self.keep_best(top_k);

        self.weigh(scaled);
        if settings.top_p < 1.0 {
            let wanted = nucleus_weight(total_weight(&self.in_id_order), settings);
            self.keep_up_to(|all| last_of_nucleus(all, wanted));
        }
        if settings.min_p > 0.0 {
            let least = least_weight(settings);
            self.in_id_order.retain(|each| each.weight >= least);
        }
    }

    fn weigh(&mut self, scaled: impl Fn(f32) -> f64) {
        for candidate in &mut self.in_id_order {
            candidate.weight = weight(scaled(candidate.logit) as f32);
        }
    }

    /// The token on which a uniform 64-bit number falls.
    pub(crate) fn draw(&self, random: u64) -> Option<u32> {
        self.at(share(total_weight(&self.in_id_order), random))
    }

    /// The token at this point of the weights, laid end to end.
    fn at(&self, point: u64) -> Option<u32> {
        let mut reached = 0;
        self.in_id_order.iter().find_map(|candidate| {
            reached += candidate.weight;
            (reached > point).then_some(candidate.id)
        })
    }

    /// Keeps the best `count`, or all for 0. Gives the lowest logit left if any was dropped.
    fn keep_best(&mut self, count: usize) -> Option<f32> {
        let nth = |all: &mut [Candidate]| {
            *all.select_nth_unstable_by_key(count - 1, Candidate::place)
                .1
        };
        (1..self.in_id_order.len())
            .contains(&count)
            .then(|| self.keep_up_to(nth).logit)
    }

    fn keep_up_to(&mut self, find_last: impl FnOnce(&mut [Candidate]) -> Candidate) -> Candidate {
        self.shuffled.clone_from(&self.in_id_order);
        let last = find_last(&mut self.shuffled);
        self.in_id_order.retain(|each| each.place() <= last.place());
        last
    }
}

/// From a logit to the exponent of its weight.
fn scaling(best: f32, settings: &Settings) -> impl Fn(f32) -> f64 + Copy + use<> {
    let coldness = 1.0 / f64::from(settings.temperature);
    move |logit| (f64::from(logit) - f64::from(best)) * coldness
}

fn nucleus_weight(total: u64, settings: &Settings) -> u64 {
    (total as f64 * f64::from(settings.top_p)) as u64
}

fn least_weight(settings: &Settings) -> u64 {
    (settings.min_p * BEST_WEIGHT as f32) as u64
}

/// So many 2⁶⁴ths of a weight.
fn share(weight: u64, random: u64) -> u64 {
    ((u128::from(random) * u128::from(weight)) >> 64) as u64
}

/// An integer that orders as the logit does, with both zeros equal.
fn rank(logit: f32) -> i32 {
    let bits = logit.to_bits().cast_signed();
    let magnitude = bits & i32::MAX;
    if bits < 0 { -magnitude } else { magnitude }
}

fn total_weight(candidates: &[Candidate]) -> u64 {
    candidates.iter().map(|each| each.weight).sum()
}

/// The worst of the fewest best candidates that weigh `wanted` together, found by halving.
fn last_of_nucleus(mut candidates: &mut [Candidate], mut wanted: u64) -> Candidate {
    while candidates.len() > 1 {
        let half = candidates.len() / 2;
        candidates.select_nth_unstable_by_key(half, Candidate::place);
        let (better, worse) = candidates.split_at_mut(half);
        let weight = total_weight(better);
        if weight >= wanted {
            candidates = better;
        } else {
            wanted -= weight;
            candidates = worse;
        }
    }
    candidates[0]
}
