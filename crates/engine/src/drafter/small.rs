//! A draft model's own steps: keeping up with a generation, and going on ahead of it.

use tokenrail_error::{Code, Result};
use tokenrail_plan::Row;

use crate::decode::draft::Draft;
use crate::decode::generation::Generation;
use crate::decode::step::Pass;
use crate::engine::Engine;

/// A recurrent state has cells for three guesses, and the last guess needs none.
const MOST_RECURRENT: usize = 4;

/// A draft model on a back end.
pub(super) struct Small {
    pub(super) engine: Engine,
    /// Has the tokens of the generation that is being drafted for, in the draft model's cache.
    pub(super) shadow: Generation,
}

impl Small {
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

    /// Reads a batch of the tokens that it is `behind` by, but never the last, and counts them.
    pub(super) async fn read(&mut self, behind: usize) -> Result<usize> {
        let mut pass = Pass::default();
        self.shadow.draft = None;
        self.engine.join(&mut pass, 0, 0, &mut self.shadow);
        self.run(&pass, &mut Vec::new()).await?;
        Ok((behind - 1).min(self.engine.model.plan().limits.batch))
    }

    pub(super) fn most_guesses(&self) -> usize {
        match self.engine.model.plan().cells {
            0 => usize::MAX,
            _ => MOST_RECURRENT,
        }
    }

    pub(super) async fn logits(&mut self, guesses: &[u32], logits: &mut Vec<f32>) -> Result<()> {
        let pass = self.next_pass(guesses);
        self.run(&pass, logits).await
    }

    /// The pass that gives the logits after some guesses.
    fn next_pass(&mut self, guesses: &[u32]) -> Pass {
        let (engine, shadow, mut pass) = (&mut self.engine, &mut self.shadow, Pass::default());
        let Some(&token) = guesses.last() else {
            shadow.draft = Some(Draft {
                wanted: vec![0],
                ..Draft::default()
            });
            engine.join(&mut pass, 0, 0, shadow);
            return pass;
        };
        let (known, last) = (shadow.tokens.len(), engine.model.plan().tokens as u32 - 1);
        let position = known + guesses.len() - 1;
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
