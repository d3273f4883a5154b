//! A small model, or the model's MTP layers, to guess where the engine's own drafts have nothing to say.
//!
//! Its guesses are checked as any are, so it changes only how long a reply takes. For that reason
//! nothing that goes wrong with it fails a request.

mod guessing;
mod own;
mod pace;
mod small;

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_models::Model;
use tokenrail_parts::{DRAFTER, Drafting};
use tokenrail_plan::Backend;
use tokenrail_weights::Files;

use crate::decode::draft::{Draft, Guess};
use crate::decode::generation::Generation;
use crate::decode::step::Pass;
use crate::engine::Engine;
use crate::reply::reasoning::Stage;
use crate::request::Request;
use own::{Carry, Drafted};
use pace::{MOST_GUESSES, Pace};
use small::Small;

/// Reading what the draft model lacks, and trying it out, may add this share to a request's time.
const MOST_STAKED: f64 = 0.04;
/// The share where it has been paying. Were it no more, a slow reader would never catch up.
const MOST_INVESTED: f64 = 0.1;
/// How many rounds of each reply it gets to show that it pays again.
const TRIALS: u32 = 12;
/// So many tokens behind, it is still following the reply.
const CLOSE_BEHIND: usize = 16;
/// A clock may be too coarse for a small model's pass.
const LEAST_SECONDS: f64 = 1e-6;

/// Gives the seconds since some fixed time. Wasm has no clock of its own.
pub type Clock = Box<dyn Fn() -> f64>;

/// What guesses, and the record of how that has gone.
pub struct Drafter {
    pub(crate) part: Drafting,
    /// Whether it wants the device, so that no step may start to run ahead.
    pub(crate) is_wanted: bool,
    guesser: Guesser,
    clock: Clock,
    pace: Pace,
    round: Round,
}

enum Guesser {
    Small(Box<Small>),
    Own(Carry),
}

/// One step of the engine.
#[derive(Default)]
struct Round {
    /// Whether the model only has a token to add, and no guess but the draft model's.
    is_plain: bool,
    known: usize,
    /// With their probabilities. The last may not have been worth checking.
    guesses: Vec<(u32, f32)>,
    checked: usize,
    /// Whether the model's steps would have run ahead but for the draft model.
    is_held_back: bool,
    guessing: f64,
    pass_started: f64,
}

/// What a generation has spent, in seconds.
#[derive(Default)]
pub(crate) struct Account {
    passes: f64,
    /// On the draft model, with no gain in sight.
    staked: f64,
    trials: u32,
    has_failed: bool,
}

impl Drafter {
    /// Refuses a `small` model that can't draft for `model`. That needs no weights.
    pub fn check(model: &Model, small: &Model) -> Result<()> {
        if model.pooling().or(small.pooling()).is_some() {
            let message = "both the model and its draft model have to write text";
            return Err(Code::InvalidRequest.error(message));
        }
        let (own, other) = (&model.text().tokenizer, &small.text().tokenizer);
        // A family's sizes may differ in their control tokens, which costs at most a wrong guess.
        let differs = |&id: &u32| {
            let pair = own.token_bytes(id).zip(other.token_bytes(id));
            pair.is_some_and(|(own, other)| own != other)
        };
        match (0..own.len() as u32).find(differs) {
            None => Ok(()),
            Some(id) => Err(Code::InvalidRequest.error(format!(
                "the draft model has another tokenizer: its token {id} is not the model's. Take a \
                 smaller model of the same family"
            ))),
        }
    }
}

impl Engine {
    /// Has a `small` model draft. Its weights have been written into the back end.
    pub fn set_drafter(
        &mut self,
        small: Model,
        backend: Box<dyn Backend>,
        clock: Clock,
    ) -> Result<()> {
        Drafter::check(&self.model, &small)?;
        let engine = Self::new(small, backend)?;
        let request = Request {
            prompt: Some("a".into()),
            ..Request::default()
        };
        let shadow = engine.start(request)?;
        self.draft_with(Guesser::Small(Box::new(Small { engine, shadow })), clock)
    }

    /// Has the MTP layers draft that the model was opened with: its own, or its assistant's.
    pub fn use_mtp(&mut self, clock: Clock) -> Result<()> {
        if self.model.plan().draft.is_empty() {
            return Err(Code::InvalidRequest.error("the model was opened without MTP layers"));
        }
        self.draft_with(Guesser::Own(Carry::default()), clock)
    }

    /// Streams in the weights of the assistant that the model was opened with.
    pub async fn write_assistant(
        &mut self,
        files: &mut impl Files,
        progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        (self
            .model
            .write_assistant(files, self.backend.as_mut(), progress))
        .await
    }

    fn draft_with(&mut self, guesser: Guesser, clock: Clock) -> Result<()> {
        self.drafter = Some(Box::new(Drafter {
            part: DRAFTER.here()?,
            is_wanted: false,
            guesser,
            clock,
            pace: Pace::default(),
            round: Round::default(),
        }));
        Ok(())
    }

    /// Starts a round for the only generation of a step, and gives it a draft if that pays. While
    /// the device `is_busy` with steps that ran ahead, the draft model would only wait behind them.
    pub(crate) async fn consult_drafter(&mut self, generation: &mut Generation, is_busy: bool) {
        let known = generation.tokens.len();
        let unread = known - self.lanes.held(generation);
        // In a longer step a GPU would check the guesses with other kernels, which round differently.
        let rows = self.model.limits_of_one_sequence().outputs;
        let room = [
            MOST_GUESSES,
            rows.saturating_sub(unread),
            generation.tokens_left().saturating_sub(1),
            (self.lanes.long_after.checked_sub(known)).unwrap_or(usize::MAX),
        ];
        let room = room.into_iter().fold(usize::MAX, usize::min);
        let Some(drafter) = &mut self.drafter else {
            return;
        };
        drafter.is_wanted = false;
        drafter.round = Round {
            is_plain: room > 0 && generation.takes_guesses(),
            known,
            ..Round::default()
        };
        if drafter.round.is_plain && drafter.pace.is_timed() {
            let drafted = &mut Drafted {
                model: &self.model,
                backend: self.backend.as_mut(),
                lanes: &mut self.lanes,
                passes: self.passes,
            };
            if (drafter.try_round(generation, drafted, room, is_busy).await).is_err() {
                if let Guesser::Small(small) = &mut drafter.guesser {
                    // Whatever spoilt the step may be in the cache.
                    small.engine.lanes.all[0].cached.clear();
                }
                generation.account.has_failed = true;
            }
            drafter.round.is_held_back = drafter.is_wanted && self.backend.chooser().is_some();
            let Round {
                guesses, checked, ..
            } = &drafter.round;
            let guess = |&(token, _): &(u32, f32)| Guess {
                token,
                is_forced: false,
            };
            let mut draft = Draft {
                guesses: guesses[..*checked].iter().map(guess).collect(),
                yields_to: Some(Arc::clone(self.model.text())),
                ..Draft::default()
            };
            draft.fit(room, rows);
            generation.draft = Some(draft);
        }
        drafter.round.pass_started = (drafter.clock)();
    }

    /// Ends the round, once the model's pass has run.
    pub(crate) fn end_round(&mut self, generation: &mut Generation, pass: &Pass) {
        let Some(drafter) = &mut self.drafter else {
            return;
        };
        if let Guesser::Own(carry) = &mut drafter.guesser {
            let is_overtaken = self.ahead.as_ref().is_some_and(|it| !it.steps.is_empty());
            carry.passes = self.passes;
            carry.rows = Vec::from_iter(pass.step().output_rows().filter(|_| !is_overtaken));
        }
        drafter.learn(generation);
    }
}

impl Generation {
    fn takes_guesses(&self) -> bool {
        let is_empty = |draft: &Draft| draft.guesses.is_empty();
        self.is_running()
            && self.recall.is_some()
            && self.choice.is_none()
            && self.tokens.len() > self.usage.prompt_tokens
            && matches!(self.reasoning.stage, Stage::Inside | Stage::Over)
            && self.draft.as_ref().is_some_and(is_empty)
    }
}

impl Drafter {
    async fn try_round(
        &mut self,
        generation: &mut Generation,
        drafted: &mut Drafted<'_>,
        room: usize,
        is_busy: bool,
    ) -> Result<()> {
        let pays = self.pace.is_worth_guessing(0, 1.0);
        if generation.account.has_failed || !pays && generation.account.trials >= TRIALS {
            return Ok(());
        }
        let behind = match &mut self.guesser {
            Guesser::Small(it) if generation.tokens.len() + room > it.engine.context() => {
                return Ok(());
            }
            Guesser::Small(small) => small.follow(generation).await?,
            Guesser::Own(_) => 0,
        };
        let is_staked = !pays || behind > CLOSE_BEHIND;
        let stake = self.pace.guess.seconds() + behind as f64 * self.pace.reading.seconds();
        let Account { passes, staked, .. } = generation.account;
        let share = match pays && self.pace.has_paid() {
            true => MOST_INVESTED,
            false => MOST_STAKED,
        };
        self.is_wanted = !is_staked || staked + stake <= share * passes;
        if is_busy || !self.is_wanted {
            return Ok(());
        }
        let started = (self.clock)();
        let outcome = match &mut self.guesser {
            Guesser::Small(small) if behind > CLOSE_BEHIND => {
                let (read, seconds) = (small.read(behind).await, self.since(started));
                read.map(|rows| self.pace.reading.add(seconds / rows as f64))
            }
            _ => self.guess(generation, drafted, room).await,
        };
        let (seconds, account) = (self.since(started), &mut generation.account);
        account.trials += u32::from(!pays && behind <= CLOSE_BEHIND);
        match is_staked {
            true => account.staked += seconds,
            false => self.round.guessing = seconds,
        }
        outcome
    }

    fn since(&self, started: f64) -> f64 {
        ((self.clock)() - started).max(LEAST_SECONDS)
    }

    fn learn(&mut self, generation: &mut Generation) {
        let round = std::mem::take(&mut self.round);
        let pass = self.since(round.pass_started);
        generation.account.passes += pass;
        let added = generation.tokens.get(round.known..).unwrap_or_default();
        if !round.is_plain || !generation.is_running() {
            return;
        }
        for (index, &(guess, probability)) in round.guesses.iter().enumerate() {
            // A right guess after which the draft gave way has saved nothing.
            let has_saved = index == round.checked || index + 1 < added.len();
            let was_right = has_saved && added.get(index) == Some(&guess);
            self.pace.learn_guess(probability, was_right);
            if !was_right {
                break;
            }
        }
        // What drafts have to beat is a pass with steps in flight.
        if round.checked > 0 || !round.is_held_back {
            (self.pace).learn_round(round.checked, [round.guessing, pass], added.len().max(1));
        }
    }
}
