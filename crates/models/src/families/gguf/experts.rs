//! A GGUF's feed-forward blocks. Its tensors show which layers have experts, and what beside them.

use tokenrail_error::Result;
use tokenrail_plan::Activation;

use super::{Header, key};
use crate::architecture::{Beside, ExpertKind, Experts, FeedForward};
use crate::roles::Part;

impl Header<'_> {
    pub(super) fn feed_forward(
        &self,
        layer: usize,
        width: usize,
        expert_width: usize,
    ) -> Result<FeedForward> {
        let find = |part: Part| self.find(part.of_layer(layer));
        let dense = FeedForward::dense(width, Some(Activation::Silu));
        if find(Part::Router).is_none() {
            return Ok(dense);
        }
        let groups = self.size_or(key::PICKED_GROUPS, 1)?.max(1);
        // A family that weighs its experts in another way assumes that one.
        let gating: Option<u32> = self.assumed.borrow().get(key::GATING)?;
        let gating = gating.unwrap_or(key::SOFTMAX) as usize;
        for (key, most) in [(key::GATING, gating), (key::GROUPS, groups)] {
            match self.size_or(key, most)? {
                value if value > most => return Err(self.unsupported(key, value)),
                _ => {}
            }
        }
        let gated = find(Part::SharedShare).is_some();
        let (beside, beside_width) = match find(Part::SharedDown) {
            Some(shared) => (Beside::Shared { gated }, shared.columns()),
            None if find(Part::Down).is_some() => (Beside::Dense, width),
            None => (Beside::Nothing, 0),
        };
        let experts = Experts {
            count: self.size(key::EXPERTS)?,
            picks: self.size(key::PICKS)?,
            width: expert_width,
            among_picks: self.get(key::AMONG_PICKS)?.unwrap_or(true),
            scale: self.nonzero(key::EXPERT_SCALE)?.unwrap_or(1.0),
            beside,
            kind: ExpertKind::Plain,
        };
        Ok(FeedForward {
            width: beside_width,
            experts: Some(experts),
            ..dense
        })
    }
}
