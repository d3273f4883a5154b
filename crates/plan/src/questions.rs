//! The host's half of a [`Chooser`](crate::Chooser): which logits a device still holds, and the words
//! that go to its kernels and come back. `shaders/wgsl/control/questions.wgsl` has their layouts.

use std::ops::Range;

use tokenrail_error::{Code, Error, Result};
use tokenrail_order::Order;
use tokenrail_sampler::{Ask, Shortlist};

use crate::{Plan, Question, Ticket};

/// Stands for a row or a mask that a question lacks.
const NONE: u32 = u32::MAX;
/// Well over the relative error of the device's sum of exponentials.
const MASS_ERROR: f64 = 1e-4;
/// Words of the ledger, before the answers.
const HEADER_WORDS: usize = 4;
/// Words of an answer, before its tokens.
const ANSWER_WORDS: usize = 6;

/// What a device still holds of recent steps.
#[derive(Debug, Default)]
pub struct Questioner {
    /// Counts them all.
    latest: u64,
    /// Of the latest, if a chooser started it.
    outputs: usize,
    /// The step whose logits each kept row has.
    kept: [Option<u64>; Self::DEPTH],
    /// Free text has the same mask for every token, so one is written only when it changes.
    masks: Vec<Vec<u32>>,
}

/// Where a row of logits lies on the device.
#[derive(Clone, Copy, Debug)]
pub enum LogitsRow {
    /// In this row of the plan's output.
    Output(usize),
    /// In this one of the rows that are kept for steps in flight.
    Kept(usize),
}

/// Questions as kernels take them.
#[derive(Debug)]
pub struct Asked {
    /// [`Questioner::QUESTION_WORDS`] for each.
    pub words: Vec<u32>,
    /// The bytes of the *ledger*, the buffer that the answers go to, that they will fill.
    pub answers: Range<usize>,
    asks: Vec<Ask>,
}

fn misuse(fault: &str) -> Error {
    Code::Internal.error(format!("the GPU {fault}"))
}

impl Questioner {
    /// The most steps in flight, each of which keeps its logits.
    pub const DEPTH: usize = 4;
    /// Of each question.
    pub const QUESTION_WORDS: usize = 12;

    /// The tokens that a shortlist has room for, when so many are asked for. It gets somewhat more.
    pub const fn capacity(count: usize) -> usize {
        count + count / 2 + 16
    }

    /// The most that are put at once. Only a plan that ends in logits has any.
    pub fn most_questions(plan: &Plan) -> usize {
        plan.limits.outputs * usize::from(plan[plan.output].width == plan.tokens)
    }

    /// The size of a ledger that has room for any answers.
    pub fn ledger_words(plan: &Plan) -> usize {
        let answer = ANSWER_WORDS + 2 * Self::capacity(Ask::MAX_COUNT);
        HEADER_WORDS + Self::most_questions(plan) * answer
    }

    /// Notes that a step of any kind begins, which overwrites the output.
    pub fn advance(&mut self) {
        (self.latest, self.outputs) = (self.latest + 1, 0);
    }

    /// Notes that a chooser has started that step, with so many outputs.
    pub fn started(&mut self, outputs: usize) -> Ticket {
        self.outputs = outputs;
        Ticket(self.latest)
    }

    /// After a failure, nothing that was written can be counted on.
    pub fn forget(&mut self) {
        *self = Self {
            latest: self.latest,
            ..Self::default()
        };
    }

    fn kept_row(&self, step: u64) -> Option<usize> {
        self.kept.iter().position(|&held| held == Some(step))
    }

    /// Fails unless the ledger has a guess at the token after the latest step.
    pub fn check_guess(&self) -> Result<()> {
        let kept = self.kept_row(self.latest).map(drop);
        kept.ok_or_else(|| misuse("has no guess to go on from"))
    }

    /// The row of the plan's output that has these logits, or else the kept row that has.
    pub fn locate(&self, Ticket(step): Ticket, output: usize) -> Result<LogitsRow> {
        match self.kept_row(step) {
            _ if step == self.latest && output < self.outputs => Ok(LogitsRow::Output(output)),
            Some(row) if output == 0 => Ok(LogitsRow::Kept(row)),
            _ => Err(misuse("no longer has those logits")),
        }
    }

    /// Words questions about a step. `write_mask` is given each mask that the device lacks, and the
    /// byte at which it goes in a buffer that has room for one for each question.
    pub fn ask(
        &mut self,
        plan: &Plan,
        step: Ticket,
        questions: &[Question<'_>],
        mut write_mask: impl FnMut(usize, &[u32]) -> Result<()>,
    ) -> Result<Asked> {
        let is_sized = |question: &Question<'_>| (1..=Ask::MAX_COUNT).contains(&question.ask.count);
        if !(1..=Self::most_questions(plan)).contains(&questions.len())
            || !questions.iter().all(is_sized)
        {
            return Err(misuse("was asked for too much, or for nothing"));
        }
        let (mut words, mut end) = (Vec::new(), HEADER_WORDS);
        let mask_words = plan.tokens.div_ceil(32);
        for (index, &Question { output, mask, ask }) in questions.iter().enumerate() {
            let [row, kept] = match self.locate(step, output)? {
                LogitsRow::Output(row) if self.outputs == 1 && self.kept_row(step.0).is_none() => {
                    let kept = (step.0 % Self::DEPTH as u64) as usize;
                    self.kept[kept] = Some(step.0);
                    [row as u32, kept as u32]
                }
                LogitsRow::Output(row) => [row as u32, NONE],
                LogitsRow::Kept(kept) => [NONE, kept as u32],
            };
            if let Some(mut mask) = mask.map(<[u32]>::to_vec) {
                mask.resize(mask_words, 0);
                if self.masks.get(index) != Some(&mask) {
                    write_mask(4 * index * mask_words, &mask)?;
                    (self.masks).resize(self.masks.len().max(index + 1), Vec::new());
                    self.masks[index] = mask;
                }
            }
            let mask = mask.map_or(NONE, |_| (index * mask_words) as u32);
            let room = Self::capacity(ask.count);
            words.extend([row, kept, mask, end as u32]);
            words.extend([ask.count as u32, room as u32, ask.top_k, 0]);
            words.extend([ask.coldness, ask.top_p, ask.min_p, ask.point].map(f32::to_bits));
            end += ANSWER_WORDS + 2 * room;
        }
        Ok(Asked {
            words,
            answers: 4 * HEADER_WORDS..4 * end,
            asks: questions.iter().map(|question| question.ask).collect(),
        })
    }
}

impl Asked {
    /// The shortlists, from the bytes of the [answers](Self::answers).
    pub fn read(&self, answers: &[u8]) -> Vec<Shortlist> {
        let words = answers.as_chunks().0.iter().copied();
        let mut words = words.map(u32::from_le_bytes);
        self.asks.iter().map(|ask| read(ask, &mut words)).collect()
    }
}

/// Takes one answer.
fn read(ask: &Ask, words: &mut impl Iterator<Item = u32>) -> Shortlist {
    let mut next = || words.next().unwrap_or(0);
    let [count, guess, floats @ ..] = [(); ANSWER_WORDS].map(|()| next());
    let [floor, forbidden, best, mass] = floats.map(f32::from_bits);
    let entries = (0..Questioner::capacity(ask.count)).map(|_| (next(), f32::from_bits(next())));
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
