//! One forward pass: for each generation, what it lacks in the cache and a draft of what follows.
//!
//! A draft goes into a pass whole or waits for the next. Were it cut to fit, a forced token could be
//! sampled instead, and a reply would depend on the cache and on its neighbours in the pass.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;

use tokenrail_error::{Code, Result};
use tokenrail_order::Order;
use tokenrail_plan::{Ready, Row, Step, Wanted};

use crate::cache::key::Key;
use crate::decode::draft::Draft;
use crate::decode::generation::Generation;
use crate::decode::pick::Scores;
use crate::decode::run_ahead::{Ahead, Flight};
use crate::decode::verify::Progress;
use crate::engine::Engine;
use crate::reply::outcome::Event;

#[derive(Default)]
pub(crate) struct Pass {
    rows: Vec<Row>,
    outputs: Vec<u32>,
    ready: Vec<Ready>,
    pub(crate) parts: Vec<Part>,
    /// Whether other generations are waiting for room.
    is_crowded: bool,
}

/// One generation's share of a pass.
pub(crate) struct Part {
    pub(crate) generation: usize,
    pub(crate) lane: usize,
    /// Those of its rows.
    keys: Vec<Key>,
    pub(crate) outputs: Range<usize>,
}

impl Pass {
    pub(crate) fn step(&self) -> Step<'_> {
        Step {
            ready: &self.ready,
            ..Step::new(&self.rows, &self.outputs)
        }
    }

    pub(crate) fn sampled(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| !part.outputs.is_empty())
    }

    /// Its only part, if that is the only generation and has one output.
    pub(crate) fn lone_part(&self) -> Option<&Part> {
        (self.parts.first()).filter(|_| !self.is_crowded && self.outputs.len() == 1)
    }
}

impl Engine {
    /// Moves on as many of the generations as one pass has room for, and gives each one's events.
    /// One that has a [`Generation::failure`] afterwards failed in this pass.
    pub(crate) async fn step(&mut self, generations: &mut [&mut Generation]) -> Vec<Vec<Event>> {
        let mut events = vec![Vec::new(); generations.len()];
        let mut ahead = self.ahead.take();
        generations.iter_mut().for_each(|g| g.withdraw());
        if let Some(part) = generations
            .iter()
            .find_map(|g| Some(g.unseen.as_ref()?.part))
        {
            part.run(|| self.look(generations)).await;
        }
        if self.seat(generations).await {
            ahead = None;
        }
        // Replies take turns, ahead of the prompts, which go in order.
        let turn = |(index, generation): (usize, &&mut Generation)| {
            let standing = self.lanes.current(generation)?;
            let held = self.lanes.held(generation);
            let since = match held + 1 < generation.usage.prompt_tokens {
                // An image that has to come whole might never find room after them.
                true if generation.placing(held).ahead > 0 => 0,
                true => u64::MAX,
                false => standing.used,
            };
            let is_due = generation.is_due() && self.has_room(generation);
            is_due.then_some((since, index, standing.lane))
        };
        let mut turns: Vec<_> = generations.iter().enumerate().filter_map(turn).collect();
        let mut pass = Pass {
            is_crowded: turns.len() > 1,
            ..Pass::default()
        };
        let mut steps = VecDeque::new();
        let drafter = self.drafter.as_ref().filter(|_| !pass.is_crowded);
        let drafter = drafter.map(|drafter| drafter.part);
        turns.order();
        for (_, index, lane) in turns {
            let generation = &mut *generations[index];
            let len = generation.tokens.len();
            if let Err(error) = generation.timed(|g| self.make_draft(g, &mut events[index])) {
                generation.failure = Some(error);
                continue;
            }
            if generation.tokens.len() > len {
                generation.trust.learn(false);
            }
            if let Some(part) = drafter {
                let is_busy = ahead.as_ref().is_some_and(|it| !it.steps.is_empty());
                part.run(|| self.consult_drafter(generation, is_busy)).await;
            }
            let serves = |ahead: &Ahead| !pass.is_crowded && self.can_use(ahead, generation);
            match ahead.take().filter(serves) {
                Some(ahead) => {
                    steps = ahead.steps;
                    let row = Row {
                        token: ahead.guess,
                        ..steps[0].0
                    };
                    self.add_part(&mut pass, (index, lane), generation, vec![row], vec![0]);
                }
                None => self.join(&mut pass, index, lane, generation),
            }
        }
        if !pass.parts.is_empty()
            && let Err(error) = self.run(&pass, steps, generations, &mut events).await
        {
            for part in &pass.parts {
                generations[part.generation].failure = Some(error.clone());
            }
            // The fault may be that of earlier work, such as a copy to another lane.
            (self.lanes.all.iter_mut()).for_each(|lane| lane.cached.clear());
        }
        if let (Some(part), [only]) = (drafter, &pass.parts[..]) {
            part.enter(|| self.end_round(generations[only.generation], &pass));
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

    /// Whether a step that ran ahead can serve as the first row of the generation's draft. The rest
    /// of the draft then waits for the next pass, so the tokens are those of a run with none ahead.
    fn can_use(&self, ahead: &Ahead, generation: &Generation) -> bool {
        // A longer draft would be checked by other kernels, which round differently.
        let most = self.model.limits_of_one_sequence().outputs;
        let is_short = |draft: &Draft| draft.wanted.last().is_some_and(|&last| last < most);
        generation.is_running()
            && generation.draft.as_ref().is_some_and(is_short)
            && ahead.serves(generation, &self.lanes)
    }

    /// The most rows that a generation may have in its next step.
    fn most_rows(&self, generation: &Generation, start: usize) -> usize {
        let (batch, ahead) = (
            self.model.plan().limits.batch,
            generation.placing(start).ahead,
        );
        match generation.usage.prompt_tokens.saturating_sub(start) > self.stride {
            true => batch.min(self.stride.max(1 + ahead as usize)),
            false => batch,
        }
    }

    fn make_draft(&self, generation: &mut Generation, events: &mut Vec<Event>) -> Result<()> {
        let start = self.lanes.held(generation);
        let is_in_reach = generation.tokens.len() <= start + self.most_rows(generation, start);
        if is_in_reach && generation.draft.is_none() {
            let mut draft = generation.guess(&self.model.text().tokenizer);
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

    /// The draft's rows of logits that the next step may give, and the length that it may not pass.
    ///
    /// A GPU rounds a long step differently from a short one. So guesses never make a step long, or
    /// join a long one, where they are all that sets it apart from the steps of a run without them.
    fn wanted_now<'a>(
        &self,
        lane: usize,
        generation: &'a Generation,
        start: usize,
    ) -> (&'a [usize], usize) {
        let (known, prompt) = (generation.tokens.len(), generation.usage.prompt_tokens);
        let Some(Draft {
            guesses, wanted, ..
        }) = &generation.draft
        else {
            return (&[], usize::MAX);
        };
        let rows = known - start + wanted.last().unwrap_or(&0);
        if rows > self.model.limits_of_one_sequence().outputs {
            // What held of the last draft runs again for a recurrent state, and then goes by itself.
            let ran = self.lanes.shared(lane, generation, start).min(known - 1);
            if (prompt..ran).contains(&start) {
                return (wanted, ran);
            }
            // The rest of the draft waits. One with forced tokens has no such run to match.
            if known == prompt && guesses.iter().all(|guess| !guess.is_forced) {
                return (&wanted[..wanted.len().min(1)], usize::MAX);
            }
        }
        (wanted, usize::MAX)
    }

    /// Adds what there is room for of a generation.
    pub(crate) fn join(
        &mut self,
        pass: &mut Pass,
        index: usize,
        lane: usize,
        generation: &mut Generation,
    ) {
        let limits = self.model.plan().limits;
        let (start, known) = (self.lanes.held(generation), generation.tokens.len());
        let room = self.most_rows(generation, start);
        let last = start + room.min(limits.batch - pass.rows.len());
        let (wanted, most) = self.wanted_now(lane, generation, start);
        let (last, end_of_draft) = (last.min(most), known + wanted.last().unwrap_or(&0));
        let fits = end_of_draft <= last && pass.outputs.len() + wanted.len() <= limits.outputs;
        let draft = generation.draft.as_ref().filter(|_| fits);
        let mut end = draft.map_or(last.min(known - 1), |_| end_of_draft);
        while end > start && generation.placing(end - 1).ahead > 0 {
            end -= 1;
        }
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
            placing: generation.placing(position),
            adapter: generation.adapter,
            ..Row::new(token, position as u32, held.first_slot as u32)
        };
        let mut rows: Vec<Row> = (start..end).zip(tokens).map(row).collect();
        held.snapshots.route(&mut rows, known);
        let wanted = draft.iter().flat_map(|_| wanted);
        let outputs: Vec<u32> = wanted.map(|i| (known - 1 - start + i) as u32).collect();
        self.add_part(pass, (index, lane), generation, rows, outputs);
    }

    /// Adds rows that follow what the lane holds of a generation, and some of them as outputs.
    pub(crate) fn add_part(
        &mut self,
        pass: &mut Pass,
        (index, lane): (usize, usize),
        generation: &mut Generation,
        rows: Vec<Row>,
        outputs: Vec<u32>,
    ) {
        let start = rows[0].position as usize;
        let key = |row: &Row| generation.key(row.position as usize, row.token);
        let keys: Vec<Key> = rows.iter().map(key).collect();
        let held = &mut self.lanes.all[lane];
        held.cached.truncate(start);
        held.reach(&rows);
        held.history.record(Step {
            ready: &Vec::from_iter(Key::ready_rows(&keys, 0)),
            ..Step::new(&rows, &outputs)
        });
        self.lanes.touch(generation, lane, start);

        let (first_row, first_output) = (pass.rows.len() as u32, pass.outputs.len());
        pass.rows.extend(rows);
        pass.ready.extend(Key::ready_rows(&keys, first_row));
        (pass.outputs).extend(outputs.iter().map(|row| row + first_row));
        pass.parts.push(Part {
            generation: index,
            lane,
            keys,
            outputs: first_output..pass.outputs.len(),
        });
    }

    /// Notes that the lanes hold a pass that has run.
    pub(crate) fn keep(&mut self, pass: &Pass) {
        for part in &pass.parts {
            (self.lanes.all[part.lane].cached).extend_from_slice(&part.keys);
        }
    }

    async fn run(
        &mut self,
        pass: &Pass,
        ahead: VecDeque<(Row, Flight)>,
        generations: &mut [&mut Generation],
        events: &mut [Vec<Event>],
    ) -> Result<()> {
        let takes_lists = |part: &Part| generations[part.generation].takes_lists();
        let has_chooser = self.backend.chooser().is_some();
        match has_chooser && !pass.outputs.is_empty() && pass.sampled().all(takes_lists) {
            true => self.run_listed(pass, ahead, generations, events).await,
            false => self.run_whole(pass, generations, events).await,
        }
    }

    /// Runs a pass, and reads its logits.
    async fn run_whole(
        &mut self,
        pass: &Pass,
        generations: &mut [&mut Generation],
        events: &mut [Vec<Event>],
    ) -> Result<()> {
        let shared = RefCell::new(&mut *generations);
        let wanted = &|| {
            let mut wanted: Vec<Wanted> = Vec::new();
            for part in pass.sampled() {
                let generation = &mut shared.borrow_mut()[part.generation];
                wanted.extend(generation.timed(|g| g.masks_of_draft(false)));
                wanted.resize(part.outputs.end, None);
            }
            let saves_work = wanted.iter().any(Option::is_some);
            if saves_work { wanted } else { Vec::new() }
        };
        self.passes += 1;
        self.backend.submit(Step {
            wanted,
            ..pass.step()
        })?;
        // A GPU is at work meanwhile.
        (pass.sampled()).for_each(|part| generations[part.generation].timed(Generation::prepare));
        let (logits, width) = (self.backend.finish().await?, self.model.plan().tokens);
        if logits.len() != pass.outputs.len() * width {
            return Err(Code::BackendFailed.error("the back end gave no logits for a step"));
        }
        for part in pass.sampled() {
            let generation = &mut *generations[part.generation];
            let rows = logits
                .chunks(width)
                .take(part.outputs.end)
                .skip(part.outputs.start);
            let events = &mut events[part.generation];
            let last = generation.timed(|g| {
                let mut checked = rows.map(|row| g.check_row(&Scores::All(row.into()), events));
                checked.find(|progress| *progress != Ok(Progress::Holding))
            });
            generation.failure = last.and_then(Result::err);
        }
        self.keep(pass);
        Ok(())
    }
}
