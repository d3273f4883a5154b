//! The same filters and draw on a shortlist. The tokens that it leaves out have a weight that is only
//! known within bounds, so a token is given only if it would be drawn at either bound.

use super::{
    Candidate, Candidates, last_of_nucleus, least_weight, nucleus_weight, scaling, share,
    total_weight,
};
use crate::Settings;
use crate::weight::{BEST_WEIGHT, MAX_VOCABULARY, WEIGHTLESS};

/// Well over the relative error of a weight.
const SLACK: f64 = 2e-5;
/// More unlisted weight than this settles nothing, and could overflow a sum.
const HOPELESS: f64 = (1u64 << 60) as f64;

impl Candidates {
    /// The token that `gather` and `draw` would give, if that is certain. The arguments are those of
    /// a [`Shortlist`](crate::Shortlist), after bias and penalties.
    pub(crate) fn draw_listed(
        &mut self,
        (tokens, best): (&[(u32, f32)], f32),
        (floor, rest): (f32, [f64; 2]),
        settings: &Settings,
        random: u64,
    ) -> Option<u32> {
        let scaled = scaling(best, settings);
        let weighty = tokens.iter().filter(|token| scaled(token.1) > WEIGHTLESS);
        self.in_id_order.clear();
        self.in_id_order
            .extend(weighty.map(|&(id, logit)| Candidate {
                logit,
                id,
                weight: 0,
            }));
        let at_floor = scaled(floor).exp() * BEST_WEIGHT as f64;
        // Each weight is also rounded down to a whole number.
        let mut least = (rest[0] * at_floor * (1.0 - SLACK) - MAX_VOCABULARY as f64) as u64;
        let mut most = (rest[1] * at_floor * (1.0 + SLACK)).ceil().min(HOPELESS) as u64;
        if scaled(floor) <= WEIGHTLESS {
            (least, most) = (0, 0);
        }

        let top_k = settings.top_k as usize;
        self.keep_best(top_k);
        if top_k > 0 && most > 0 {
            // A token that a penalty took below the floor may have lost its place to an unlisted one.
            if self.in_id_order.iter().any(|each| each.logit < floor) {
                return None;
            }
            least = 0;
            most *= u64::from(self.in_id_order.len() < top_k);
        }
        self.weigh(scaled);

        let (listed, lightest) = (total_weight(&self.in_id_order), least_weight(settings));
        let mut has_unlisted = most > 0 && at_floor * (1.0 + SLACK) >= lightest as f64;
        if settings.top_p < 1.0 {
            let wanted = [least, most].map(|rest| nucleus_weight(listed + rest, settings));
            self.shuffled.clone_from(&self.in_id_order);
            let [early, late] = wanted.map(|wanted| last_of_nucleus(&mut self.shuffled, wanted));
            let is_in_doubt = |each: &Candidate| {
                each.weight >= lightest
                    && (early.place() + 1..=late.place()).contains(&each.place())
            };
            let may_reach_them = wanted[1] > listed || late.logit < floor;
            if has_unlisted && may_reach_them || self.in_id_order.iter().any(is_in_doubt) {
                return None;
            }
            self.in_id_order.retain(|each| each.place() <= late.place());
            has_unlisted = false;
        }
        self.in_id_order.retain(|each| each.weight >= lightest);
        if !has_unlisted {
            return self.draw(random);
        }

        // The unlisted tokens move the point most if they all lie before it, or all after it.
        let point = share(total_weight(&self.in_id_order), random);
        let earliest = point.checked_sub(share(most, !random) + 2)?;
        let token = self.at(earliest)?;
        (self.at(point + share(most, random) + 2)? == token).then_some(token)
    }
}
