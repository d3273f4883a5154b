//! One forward pass of a generation: what it lacks in the cache, and a draft of what follows.

use tokenrail_error::Result;
use tokenrail_plan::{Row, Step};

use crate::draft::Draft;
use crate::engine::Engine;
use crate::generation::Generation;
use crate::outcome::Event;

/// How a generation stood to the cache after its last step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    /// The engine's count of steps then.
    steps: u64,
    /// How many of its tokens the cache was known to hold.
    held: usize,
}

impl Engine {
    /// One step, unless another generation has taken the cache since this one's last. Then it goes on
    /// to its next token, or two long prompts that take turns would undo each other's work for ever.
    pub(crate) async fn progress(
        &mut self,
        generation: &mut Generation,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        let standing = generation.standing;
        let displaced = standing.is_some_and(|standing| standing.steps != self.steps);
        let len = generation.tokens.len();
        self.step(generation, events).await?;
        while displaced && generation.tokens.len() == len && generation.ended.is_none() {
            self.step(generation, events).await?;
        }
        Ok(())
    }

    /// How many of the generation's tokens need not run. The last always does, for its logits.
    fn held(&self, generation: &Generation) -> usize {
        let tokens = &generation.tokens[..generation.tokens.len() - 1];
        // Comparing from the start each time would cost time in proportion to the text.
        let current = generation
            .standing
            .filter(|standing| standing.steps == self.steps);
        let known = current.map_or(0, |standing| standing.held.min(self.cached.len()));
        let pairs = self.cached[known..].iter().zip(&tokens[known..]);
        known + pairs.take_while(|(cached, token)| cached == token).count()
    }

    async fn step(&mut self, generation: &mut Generation, events: &mut Vec<Event>) -> Result<()> {
        let (start, limits) = (self.held(generation), self.model.plan().limits);
        if generation.standing.is_none() {
            generation.usage.cached_tokens = start.min(generation.usage.prompt_tokens);
        }
        let last_slot = match generation.usage.prompt_tokens.saturating_sub(start) > self.stride {
            true => start + limits.batch.min(self.stride),
            false => start + limits.batch,
        };
        let mut draft = Draft::default();
        if generation.tokens.len() <= last_slot {
            draft = generation.draft(&self.model.text().tokenizer)?;
            generation.take_forced(&mut draft, events)?;
        }
        if generation.ended.is_some() {
            return Ok(());
        }

        let known = generation.tokens.len();
        let wanted = draft.fit(last_slot.checked_sub(known), limits.outputs);
        let end = wanted.last().map_or(last_slot, |last| known + last);
        let guessed = draft.guesses.iter().map(|guess| guess.token);
        let tokens = generation.tokens[start..].iter().copied().chain(guessed);
        let row = |(position, token)| Row {
            token,
            position: position as u32,
            first_slot: 0,
        };
        let rows: Vec<Row> = (start..end).zip(tokens).map(row).collect();
        let outputs = wanted
            .iter()
            .map(|index| (known - 1 - start + index) as u32);
        let step = Step {
            rows: &rows,
            outputs: &outputs.collect::<Vec<_>>(),
        };

        self.cached.truncate(start);
        self.steps += 1;
        generation.standing = Some(Standing {
            steps: self.steps,
            held: start,
        });
        self.history.record(step);
        let mut logits_wanted = || generation.logits_wanted(&draft, wanted.len());
        self.backend.submit_sparse(step, &mut logits_wanted)?;
        if !wanted.is_empty() {
            // A GPU is at work meanwhile.
            generation.prepare();
        }
        let logits = self.backend.finish().await?;
        self.cached.extend(rows.iter().map(|row| row.token));
        generation.check_draft(&draft, logits.chunks(self.model.plan().tokens), events)
    }
}
