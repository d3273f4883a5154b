//! One forward pass: for each generation, what it lacks in the cache and a draft of what follows.
//!
//! A draft goes into a pass whole or waits for the next. Were it cut to fit, a forced token could be
//! sampled instead, and a reply would depend on the cache and on its neighbours in the pass.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_plan::{Row, Step, Wanted};

use crate::draft::Draft;
use crate::engine::Engine;
use crate::generation::Generation;
use crate::outcome::Event;

#[derive(Default)]
struct Pass {
    rows: Vec<Row>,
    outputs: Vec<u32>,
    parts: Vec<Part>,
}

/// One generation's share of a pass.
struct Part {
    generation: usize,
    lane: usize,
    rows: Range<usize>,
    outputs: Range<usize>,
}

impl Engine {
    /// Moves on as many of the generations as one pass has room for, and gives each one's events.
    /// One that has a [`Generation::failure`] afterwards failed in this pass.
    pub(crate) async fn step(&mut self, generations: &mut [&mut Generation]) -> Vec<Vec<Event>> {
        let mut events = vec![Vec::new(); generations.len()];
        self.lanes.assign(generations, self.backend.as_mut());
        // Replies take turns, ahead of the prompts, which go in order.
        let turn = |(index, generation): (usize, &&mut Generation)| {
            let standing = self.lanes.current(generation)?;
            let is_reading = self.lanes.held(generation) + 1 < generation.usage.prompt_tokens;
            let since = if is_reading { u64::MAX } else { standing.used };
            generation
                .is_running()
                .then_some((since, index, standing.lane))
        };
        let mut turns: Vec<_> = generations.iter().enumerate().filter_map(turn).collect();
        let mut pass = Pass::default();
        turns.sort_unstable();
        for (_, index, lane) in turns {
            let generation = &mut *generations[index];
            match generation.timed(|g| self.make_draft(g, &mut events[index])) {
                Ok(()) => self.join(&mut pass, index, lane, generation),
                Err(error) => generation.failure = Some(error),
            }
        }
        if !pass.parts.is_empty()
            && let Err(error) = self.run(&pass, generations, &mut events).await
        {
            for part in &pass.parts {
                generations[part.generation].failure = Some(error.clone());
            }
        }
        for part in &pass.parts {
            let failure = &mut generations[part.generation].failure;
            if failure.is_some() {
                // Whatever spoilt this step may be in the cache.
                self.lanes.all[part.lane].cached.clear();
            }
        }
        for part in &pass.parts {
            let failure = &mut generations[part.generation].failure;
            if let Some(error) = failure.clone() {
                *failure = Some(self.explain(error, part.lane).await);
            }
        }
        events
    }

    /// The most rows that a generation may have in its next step.
    fn most_rows(&self, generation: &Generation, start: usize) -> usize {
        let batch = self.model.plan().limits.batch;
        match generation.usage.prompt_tokens.saturating_sub(start) > self.stride {
            true => batch.min(self.stride),
            false => batch,
        }
    }

    fn make_draft(&self, generation: &mut Generation, events: &mut Vec<Event>) -> Result<()> {
        let start = self.lanes.held(generation);
        let is_in_reach = generation.tokens.len() <= start + self.most_rows(generation, start);
        if is_in_reach && generation.draft.is_none() {
            let mut draft = generation.guess(&self.model.text().tokenizer)?;
            generation.take_forced(&mut draft, events)?;
            let limits = self.model.limits_of_one_sequence();
            // A guess past that length would be checked under the rotation for short sequences.
            let left = self.lanes.long_after.checked_sub(generation.tokens.len());
            let room = left.unwrap_or(usize::MAX).min(limits.batch - 1);
            draft.fit(room, limits.outputs);
            generation.draft = Some(draft);
        }
        Ok(())
    }

    /// Adds what there is room for of a generation.
    fn join(&mut self, pass: &mut Pass, index: usize, lane: usize, generation: &mut Generation) {
        let limits = self.model.plan().limits;
        let (start, known) = (self.lanes.held(generation), generation.tokens.len());
        let room = self.most_rows(generation, start);
        let last = start + room.min(limits.batch - pass.rows.len());
        let end_of = |draft: &Draft| known + draft.wanted.last().unwrap_or(&0);
        let fits = |draft: &&Draft| {
            end_of(draft) <= last && pass.outputs.len() + draft.wanted.len() <= limits.outputs
        };
        let draft = generation.draft.as_ref().filter(fits);
        let end = draft.map_or(last.min(known - 1), end_of);
        if end <= start || !generation.is_running() {
            return;
        }

        let guesses = draft.iter().flat_map(|draft| &draft.guesses);
        let tokens = generation.tokens[start..].iter().copied();
        let tokens = tokens.chain(guesses.map(|guess| guess.token));
        let held = &mut self.lanes.all[lane];
        held.is_long = known > self.lanes.long_after;
        let row = |(position, token)| Row {
            length: known.max(position + 1) as u32,
            ..Row::new(token, position as u32, held.first_slot as u32)
        };
        let mut rows: Vec<Row> = (start..end).zip(tokens).map(row).collect();
        held.snapshots.route(&mut rows, known);
        let wanted = draft.iter().flat_map(|draft| &draft.wanted);
        let outputs: Vec<u32> = wanted.map(|i| (known - 1 - start + i) as u32).collect();
        held.cached.truncate(start);
        held.history.record(Step::new(&rows, &outputs));
        self.lanes.touch(generation, lane, start);

        let (first_row, first_output) = (pass.rows.len(), pass.outputs.len());
        pass.rows.extend(rows);
        let outputs = outputs.iter().map(|row| row + first_row as u32);
        pass.outputs.extend(outputs);
        pass.parts.push(Part {
            generation: index,
            lane,
            rows: first_row..pass.rows.len(),
            outputs: first_output..pass.outputs.len(),
        });
    }

    async fn run(
        &mut self,
        pass: &Pass,
        generations: &mut [&mut Generation],
        events: &mut [Vec<Event>],
    ) -> Result<()> {
        let sampled = || pass.parts.iter().filter(|part| !part.outputs.is_empty());
        let shared = std::cell::RefCell::new(&mut *generations);
        let logits_wanted = || {
            let mut generations = shared.borrow_mut();
            let mut wanted: Vec<Wanted> = Vec::new();
            for part in sampled() {
                wanted.extend(generations[part.generation].timed(Generation::logits_wanted));
                wanted.resize(part.outputs.end, None);
            }
            let saves_work = wanted.iter().any(Option::is_some);
            if saves_work { wanted } else { Vec::new() }
        };
        self.passes += 1;
        self.backend.submit(Step {
            wanted: &logits_wanted,
            ..Step::new(&pass.rows, &pass.outputs)
        })?;
        // A GPU is at work meanwhile.
        sampled().for_each(|part| generations[part.generation].timed(Generation::prepare));
        let logits = self.backend.finish().await?;
        for part in &pass.parts {
            let tokens = pass.rows[part.rows.clone()].iter().map(|row| row.token);
            self.lanes.all[part.lane].cached.extend(tokens);
        }
        for part in sampled() {
            let generation = &mut *generations[part.generation];
            let rows = logits.chunks(self.model.plan().tokens);
            let rows = rows.take(part.outputs.end).skip(part.outputs.start);
            let draft = generation.draft.take().unwrap_or_default();
            let events = &mut events[part.generation];
            let checked = generation.timed(|g| g.check_draft(&draft, rows, events));
            generation.failure = checked.err();
        }
        Ok(())
    }
}
