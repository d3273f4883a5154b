//! Making a round's guesses from logits, whichever layers those come from.

use tokenrail_error::Result;

use super::own::Drafted;
use super::{Drafter, Guesser};
use crate::decode::generation::Generation;
use crate::lexicon::allows;

/// The logit of a token that only the large model has.
const UNKNOWN: f32 = -1e4;
/// A logit that is so far below another adds nothing to their sum.
const NEGLIGIBLE: f32 = 10.0;

impl Drafter {
    /// Adds guesses to the round for as long as they are worth their time, and at least one if it can.
    pub(super) async fn guess(
        &mut self,
        generation: &mut Generation,
        drafted: &mut Drafted<'_>,
        mut room: usize,
    ) -> Result<()> {
        // With the same random numbers, a drawn guess is far more often the model's own draw.
        let (mut sampler, lexicon) = (generation.sampler.clone(), generation.lexicon.clone());
        let (mut chance, mut logits) = (1.0, Vec::new());
        loop {
            let started = (self.clock)();
            let earlier = Vec::from_iter(self.round.guesses.iter().map(|guess| guess.0));
            match &mut self.guesser {
                Guesser::Small(small) => {
                    room = room.min(small.most_guesses());
                    small.logits(&earlier, &mut logits).await?;
                }
                Guesser::Own(carry) => match carry.start(drafted, generation) {
                    Some(start) => drafted.logits(start, &earlier, &mut logits).await?,
                    None => return Ok(()),
                },
            }
            logits.resize(lexicon.size(), UNKNOWN);
            let mut choose = |mask: &[u32]| {
                let token = sampler.sample(&logits, Some(mask))?;
                Result::Ok((token, probability(token, &logits, mask)))
            };
            // The matcher is back in its place at every wait, where this future may be dropped.
            let chosen = generation.timed(|generation| match generation.constraint() {
                None => Some(choose(&lexicon.free_mask)),
                Some(matcher) => matcher.explore(|matcher| {
                    let mut bytes = earlier.iter().map(|&token| lexicon.bytes(token));
                    // Once the text is complete, the matcher's masks may no longer be the reply's.
                    let is_open =
                        bytes.all(|it| matcher.advance_bytes(it) && !matcher.is_complete());
                    is_open.then(|| choose(matcher.mask()))
                })?,
            });
            self.pace.guess.add(self.since(started));
            let Some((token, probability)) = chosen.transpose()? else {
                return Ok(());
            };
            // No pass follows the end, so there is none to save.
            if lexicon.ends.contains(&token) {
                return Ok(());
            }

            let (round, pace) = (&mut self.round, &self.pace);
            round.guesses.push((token, probability));
            chance *= pace.chance(probability);
            if pace.gain_of_checking(round.checked, chance) <= 0.0 {
                return Ok(());
            }
            round.checked += 1;
            sampler.accept(token);
            if round.checked == room || !pace.is_worth_guessing(round.checked, chance) {
                return Ok(());
            }
        }
    }
}

/// Among the tokens that the mask allows.
fn probability(token: u32, logits: &[f32], mask: &[u32]) -> f32 {
    let own = logits[token as usize];
    let rivals = (0..).zip(logits);
    let rivals = rivals.filter(|&(id, &logit)| logit > own - NEGLIGIBLE && allows(mask, id));
    rivals
        .map(|(_, logit)| (logit - own).exp())
        .sum::<f32>()
        .recip()
}
