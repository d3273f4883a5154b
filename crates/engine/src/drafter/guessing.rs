//! The draft model's own steps: keeping up with a generation, and going on ahead of it.

use tokenrail_error::{Code, Result};
use tokenrail_plan::Row;

use super::Drafter;
use crate::decode::draft::Draft;
use crate::decode::generation::Generation;
use crate::decode::step::Pass;
use crate::lexicon::allows;

/// A recurrent state has cells for three guesses, and the last guess needs none.
const MOST_RECURRENT: usize = 4;
/// The logit of a token that only the large model has.
const UNKNOWN: f32 = -1e4;
/// A logit that is so far below another adds nothing to their sum.
const NEGLIGIBLE: f32 = 10.0;

impl Drafter {
    /// Gives the shadow the generation's tokens, and says how many of them have yet to be read.
    pub(super) async fn follow(&mut self, generation: &Generation) -> Result<usize> {
        let (shadow, last) = (&mut self.shadow, self.engine.model.plan().tokens as u32 - 1);
        let tokens = generation.tokens.iter().map(|&token| token.min(last));
        let pairs = tokens.clone().zip(&shadow.tokens);
        let same = pairs.take_while(|(token, own)| token == *own).count();
        shadow.tokens.truncate(same);
        shadow.tokens.extend(tokens.skip(same));
        let prompt = generation.usage.prompt_tokens;
        let is_new = std::mem::replace(&mut shadow.usage.prompt_tokens, prompt) != prompt;
        match &mut shadow.standing {
            Some(standing) if !is_new && same >= prompt => standing.keep_only(same),
            standing => *standing = None,
        }
        self.engine.seat(&mut [shadow]).await;
        match shadow.failure.take() {
            None => Ok(shadow.tokens.len() - self.engine.lanes.held(shadow)),
            Some(error) => Err(error),
        }
    }

    /// Reads a batch of the tokens that it is `behind` by, but never the last.
    pub(super) async fn read(&mut self, behind: usize) -> Result<()> {
        let (started, mut pass) = ((self.clock)(), Pass::default());
        self.shadow.draft = None;
        self.engine.join(&mut pass, 0, 0, &mut self.shadow);
        self.run(&pass, &mut Vec::new()).await?;
        let rows = (behind - 1).min(self.engine.model.plan().limits.batch);
        self.pace.reading.add(self.since(started) / rows as f64);
        Ok(())
    }

    /// Adds guesses to the round for as long as they are worth their time, and at least one.
    pub(super) async fn guess(
        &mut self,
        generation: &mut Generation,
        mut room: usize,
    ) -> Result<()> {
        if self.engine.model.plan().cells > 0 {
            room = room.min(MOST_RECURRENT);
        }
        // With the same random numbers, a drawn guess is far more often the model's own draw.
        let (mut sampler, lexicon) = (generation.sampler.clone(), generation.lexicon.clone());
        let (mut chance, mut logits) = (1.0, Vec::new());
        loop {
            let (started, pass) = ((self.clock)(), self.next_pass());
            self.run(&pass, &mut logits).await?;
            logits.resize(lexicon.size(), UNKNOWN);
            let mut choose = |mask: &[u32]| {
                let token = sampler.sample(&logits, Some(mask))?;
                Result::Ok((token, probability(token, &logits, mask)))
            };
            let earlier = &self.round.guesses;
            // The matcher is back in its place at every wait, where this future may be dropped.
            let chosen = generation.timed(|generation| match generation.constraint() {
                None => Some(choose(&lexicon.free_mask)),
                Some(matcher) => matcher.explore(|matcher| {
                    let mut bytes = earlier.iter().map(|guess| lexicon.bytes(guess.0));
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

    /// The pass that gives the logits after the round's guesses so far.
    fn next_pass(&mut self) -> Pass {
        let (engine, shadow, mut pass) = (&mut self.engine, &mut self.shadow, Pass::default());
        let Some(&(token, _)) = self.round.guesses.last() else {
            shadow.draft = Some(Draft {
                wanted: vec![0],
                ..Draft::default()
            });
            engine.join(&mut pass, 0, 0, shadow);
            return pass;
        };
        let (known, last) = (shadow.tokens.len(), engine.model.plan().tokens as u32 - 1);
        let position = known + self.round.guesses.len() - 1;
        let mut row = Row::new(token.min(last), position as u32, 0);
        engine.lanes.all[0].snapshots.route_ahead(&mut row, known);
        engine.add_part(&mut pass, (0, 0), shadow, vec![row], vec![0]);
        pass
    }

    async fn run(&mut self, pass: &Pass, logits: &mut Vec<f32>) -> Result<()> {
        if pass.parts.is_empty() {
            return Err(Code::Internal.error("the draft model has no room for a step"));
        }
        self.engine.backend.submit(pass.step())?;
        self.engine.backend.finish().await?.clone_into(logits);
        self.engine.keep(pass);
        Ok(())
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
