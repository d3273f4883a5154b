//! What the model made of one position, and the token that a generation picks from it.

use std::borrow::Cow;

use tokenrail_error::Result;
use tokenrail_plan::{Shortlist, Wanted};

use crate::decode::generation::Generation;
use crate::lexicon::allows;

pub(crate) enum Scores<'a> {
    All(Cow<'a, [f32]>),
    /// With the mask that it was made under, which may have been a guess.
    Listed(Shortlist, Wanted),
}

pub(crate) struct Pick {
    pub(crate) token: u32,
    /// Whether the text is complete and the model would rather say something outside the constraint.
    pub(crate) is_done: bool,
}

impl Generation {
    /// Picks a token under the prepared mask. If a shortlist can't settle that, nothing changes.
    pub(crate) fn pick(&mut self, scores: &Scores<'_>) -> Result<Option<Pick>> {
        let guards = &self.guards;
        let may_stop = guards.stop_when_done && guards.has_text && guards.escape.is_empty();
        let may_stop = may_stop && self.constraint().is_some();
        Ok(match scores {
            Scores::All(logits) => Some(Pick {
                token: self.sampler.sample(logits, Some(&self.mask))?,
                is_done: may_stop && !allows(&self.mask, self.sampler.first_choice(logits)?),
            }),
            Scores::Listed(..) if self.reply.wants_odds() => None,
            Scores::Listed(list, mask) => self.pick_listed(list, mask.as_deref(), may_stop),
        })
    }

    fn pick_listed(
        &mut self,
        list: &Shortlist,
        mask: Option<&[u32]>,
        may_stop: bool,
    ) -> Option<Pick> {
        let mut list = Cow::Borrowed(list);
        if mask != Some(&self.mask) {
            let mut words = mask.into_iter().flatten().zip(&self.mask);
            if words.any(|(listed, wanted)| wanted & !listed != 0) {
                return None;
            }
            list.to_mut().narrow(&self.mask);
        }
        let is_done = may_stop && self.sampler.prefers_forbidden(&list)?;
        let token = self.sampler.sample_listed(&list)?;
        Some(Pick { token, is_done })
    }
}
