//! Shortlists, and steps that go on from a guess. `control/questions.wgsl` has the layouts.

use bytemuck::cast_slice;
use tokenrail_error::{Code, Error, Result};
use tokenrail_order::Order;
use tokenrail_plan::{Ask, Chooser, Pending, Question, Row, Shortlist, Step, Ticket};
use tokenrail_shaders::{COPY_LANES, SURVEY_STRIPES, shortlist_capacity};

use super::{Runner, floats};
use crate::control::{ANSWER_WORDS, Choosing, HEADER_WORDS, MAX_DEPTH, QUESTION_WORDS};
use crate::{Executor, Launch, Region};

/// Stands for a row or a mask that a question lacks.
const NONE: u32 = u32::MAX;
/// Well over the relative error of the device's sum of exponentials.
const MASS_ERROR: f64 = 1e-4;

/// What the device still holds of recent steps.
#[derive(Default)]
pub(super) struct Steps {
    /// Counts them all.
    latest: u64,
    /// Of the latest, if a chooser started it.
    outputs: usize,
    /// The step whose logits each kept row has.
    kept: [Option<u64>; MAX_DEPTH],
    /// Free text has the same mask for every token, so one is written only when it changes.
    masks: Vec<Vec<u32>>,
}

impl Steps {
    pub(super) fn advance(&mut self) {
        (self.latest, self.outputs) = (self.latest + 1, 0);
    }

    /// After a failure, nothing that was written can be counted on.
    pub(super) fn forget(&mut self) {
        *self = Self {
            latest: self.latest,
            ..Self::default()
        };
    }

    fn kept_row(&self, step: u64) -> Option<usize> {
        self.kept.iter().position(|&held| held == Some(step))
    }

    /// The row of the plan's output that has these logits, or else the kept row that has.
    fn locate(&self, Ticket(step): Ticket, output: usize) -> Result<Place> {
        match self.kept_row(step) {
            _ if step == self.latest && output < self.outputs => Ok(Place::Output(output)),
            Some(row) if output == 0 => Ok(Place::Kept(row)),
            _ => Err(misuse("no longer has those logits")),
        }
    }
}

enum Place {
    Output(usize),
    Kept(usize),
}

fn misuse(fault: &str) -> Error {
    Code::Internal.error(format!("the GPU {fault}"))
}

impl<E: Executor> Runner<E> {
    fn choosing(&self) -> Result<Choosing> {
        (self.program.control.choosing).ok_or_else(|| misuse("has no logits to choose from"))
    }

    fn start_after(&mut self, step: Step<'_>, first: Vec<Launch>) -> Result<Ticket> {
        let last = self.whole_step(step, first)?;
        self.device.run(last)?;
        self.steps.outputs = step.outputs.len();
        Ok(Ticket(self.steps.latest))
    }

    /// Puts the mask of the question at this index on the device, and gives its first word there.
    fn send_mask(&mut self, index: usize, mask: &[u32]) -> Result<u32> {
        let words = self.program.plan.tokens.div_ceil(32);
        let mut mask = mask.to_vec();
        mask.resize(words, 0);
        if self.steps.masks.get(index) != Some(&mask) {
            let (memory, offset) = (self.choosing()?.masks, 4 * (index * words) as u64);
            self.device.write(memory, offset, cast_slice(&mask))?;
            let masks = &mut self.steps.masks;
            masks.resize(masks.len().max(index + 1), Vec::new());
            masks[index] = mask;
        }
        Ok((index * words) as u32)
    }
}

impl<E: Executor> Chooser for Runner<E> {
    fn depth(&self) -> usize {
        self.device.executor.depth().min(MAX_DEPTH)
    }

    fn start(&mut self, step: Step<'_>) -> Result<Ticket> {
        self.start_after(step, Vec::new())
    }

    fn follow(&mut self, row: Row) -> Result<Ticket> {
        if self.steps.kept_row(self.steps.latest).is_none() {
            return Err(misuse("has no guess to go on from"));
        }
        let follow = Launch {
            dispatch: self.choosing()?.follow,
            groups: [1; 3],
        };
        self.start_after(Step::new(&[row], &[0]), vec![follow])
    }

    fn shortlists(
        &mut self,
        step: Ticket,
        questions: &[Question<'_>],
    ) -> Result<Pending<Vec<Shortlist>>> {
        let choosing = self.choosing()?;
        let is_sized = |question: &Question<'_>| (1..=Ask::MAX_COUNT).contains(&question.ask.count);
        let count = questions.len();
        if !(1..=self.program.plan.limits.outputs).contains(&count)
            || !questions.iter().all(is_sized)
        {
            return Err(misuse("was asked for too much, or for nothing"));
        }
        // The serial number comes before them.
        let (mut orders, mut end) = (vec![0; QUESTION_WORDS - 1], HEADER_WORDS);
        for (index, &Question { output, mask, ask }) in questions.iter().enumerate() {
            let steps = &mut self.steps;
            let [row, kept] = match steps.locate(step, output)? {
                Place::Output(row) if steps.outputs == 1 && steps.kept_row(step.0).is_none() => {
                    let kept = (step.0 % MAX_DEPTH as u64) as usize;
                    steps.kept[kept] = Some(step.0);
                    [row as u32, kept as u32]
                }
                Place::Output(row) => [row as u32, NONE],
                Place::Kept(kept) => [NONE, kept as u32],
            };
            let mask = mask.map_or(Ok(NONE), |mask| self.send_mask(index, mask))?;
            let room = shortlist_capacity(ask.count);
            orders.extend([row, kept, mask, end as u32]);
            orders.extend([ask.count as u32, room as u32, ask.top_k, 0]);
            orders.extend([ask.coldness, ask.top_p, ask.min_p, ask.point].map(f32::to_bits));
            end += ANSWER_WORDS + 2 * room;
        }
        let launch = |(dispatch, groups)| Launch {
            dispatch,
            groups: [groups, count as u32, 1],
        };
        let stripes = SURVEY_STRIPES.min(self.program.plan.tokens as u32);
        let launches = [
            (choosing.survey, stripes.div_ceil(COPY_LANES)),
            (choosing.shortlist, 1),
        ]
        .map(launch);
        let answers = Region {
            memory: self.program.control.ledger,
            bytes: 4 * HEADER_WORDS as u64..4 * end as u64,
        };
        let fetch = self.device.fetch(launches.into(), &orders, vec![answers])?;
        let asks: Vec<Ask> = questions.iter().map(|question| question.ask).collect();
        Ok(Box::pin(async move {
            let bytes = fetch.await?;
            let words = bytes.as_chunks().0.iter().copied();
            let mut words = words.map(u32::from_le_bytes);
            Ok(asks.iter().map(|ask| read(ask, &mut words)).collect())
        }))
    }

    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>> {
        let plan = &self.program.plan;
        let (memory, row) = match self.steps.locate(step, output)? {
            Place::Output(row) => (self.program.rows(plan.output, 0).memory, row as u64),
            Place::Kept(row) => (self.choosing()?.kept, row as u64),
        };
        let width = 4 * plan.tokens as u64;
        let bytes = row * width..(row + 1) * width;
        let fetch = (self.device).fetch(Vec::new(), &[], vec![Region { memory, bytes }])?;
        Ok(Box::pin(async move { Ok(floats(&fetch.await?)) }))
    }
}

/// Takes one answer.
fn read(ask: &Ask, words: &mut impl Iterator<Item = u32>) -> Shortlist {
    let mut next = || words.next().unwrap_or(0);
    let [count, guess, floats @ ..] = [(); ANSWER_WORDS].map(|()| next());
    let [floor, forbidden, best, mass] = floats.map(f32::from_bits);
    let entries = (0..shortlist_capacity(ask.count)).map(|_| (next(), f32::from_bits(next())));
    let mut tokens: Vec<_> = entries.collect();
    tokens.truncate(count as usize);
    tokens.order_by_key(|token| token.0);

    // The mass is that of all allowed tokens, as a multiple of the best one's.
    let share = |logit| ((f64::from(logit) - f64::from(best)) * f64::from(ask.coldness)).exp();
    let listed: f64 = tokens.iter().map(|token| share(token.1)).sum();
    let rest = [-MASS_ERROR, MASS_ERROR].map(|error| match floor {
        f32::NEG_INFINITY => 0.0,
        _ => (f64::from(mass) * (1.0 + error) - listed).max(0.0) / share(floor),
    });
    Shortlist {
        tokens,
        floor,
        // A share that is too small for a float leaves no bound.
        rest: [if rest[0].is_finite() { rest[0] } else { 0.0 }, rest[1]],
        forbidden,
        guess,
    }
}
