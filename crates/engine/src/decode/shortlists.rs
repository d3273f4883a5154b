//! Runs a pass whose logits stay on the GPU. Each row comes back as a shortlist, and more is read
//! only where that can't settle the pick.

use std::collections::VecDeque;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Ask, Backend, Chooser, Question, Row, Ticket, Wanted};

use crate::decode::generation::Generation;
use crate::decode::pick::Scores;
use crate::decode::run_ahead::{Ahead, Flight, run_ahead};
use crate::decode::step::Pass;
use crate::decode::verify::Progress;
use crate::engine::Engine;
use crate::reply::outcome::Event;

fn chooser_of(backend: &mut dyn Backend) -> Result<&mut dyn Chooser> {
    let missing = || Code::Internal.error("the back end has no chooser");
    backend.chooser().ok_or_else(missing)
}

impl Generation {
    /// Whether shortlists are likely to serve it.
    pub(crate) fn takes_lists(&self) -> bool {
        let weighs = self.choice.is_some() || self.warrant.is_some() || self.reply.is_weighed();
        let needs_all = weighs || self.notes.is_some();
        !needs_all && self.sampler.ask(0).is_some()
    }

    fn ask(&self) -> Result<Ask> {
        let missing = || Code::Internal.error("the sampler takes no shortlists");
        self.sampler.ask(0).ok_or_else(missing)
    }

    /// Prepares the next mask, and gives the best that is known of those of so many rows.
    fn masks_for(&mut self, rows: usize) -> Vec<Wanted> {
        self.prepare();
        let mut masks = match rows {
            1 => Vec::new(),
            _ => self.masks_of_draft(true),
        };
        let otherwise = self.constraint().is_none().then(|| self.mask.clone());
        masks.resize(rows, otherwise);
        masks[0] = Some(self.mask.clone());
        masks
    }
}

impl Engine {
    /// `steps` are those that are ahead. If there are any, the oldest is the pass.
    pub(crate) async fn run_listed(
        &mut self,
        pass: &Pass,
        mut steps: VecDeque<(Row, Flight)>,
        generations: &mut [&mut Generation],
        events: &mut [Vec<Event>],
    ) -> Result<()> {
        let flight = match steps.pop_front() {
            Some((_, flight)) => {
                generations[pass.parts[0].generation].timed(Generation::prepare);
                flight
            }
            None => self.launch(pass, generations)?,
        };
        // A draft checks several tokens in one pass, which beats running ahead.
        let lone = pass.lone_part().filter(|part| {
            let draft = generations[part.generation].draft.as_ref();
            draft.is_some_and(|draft| draft.guesses.is_empty())
        });
        let is_wanted = self.drafter.as_ref().is_some_and(|it| it.is_wanted);
        if let Some(part) = lone.filter(|_| !is_wanted) {
            let (chooser, before) = (chooser_of(self.backend.as_mut())?, steps.len());
            let lane = (&mut self.lanes.all[part.lane], self.lanes.long_after);
            run_ahead(chooser, &mut steps, generations[part.generation], lane)?;
            self.passes += (steps.len() - before) as u64;
        }

        let lists = flight.lists.await?;
        self.keep(pass);
        let guess = lists.first().map(|list| list.guess);
        let mut rows = lists.into_iter().zip(flight.masks);
        for part in pass.sampled() {
            let (generation, events) = (
                &mut *generations[part.generation],
                &mut events[part.generation],
            );
            let own: Vec<_> = rows.by_ref().take(part.outputs.len()).collect();
            let (len, chooser) = (generation.tokens.len(), chooser_of(self.backend.as_mut())?);
            for (output, (list, mask)) in part.outputs.clone().zip(own) {
                let (place, scores) = ((flight.ticket, output), Scores::Listed(list, mask));
                match settle(chooser, place, scores, generation, events).await? {
                    Ok(Progress::Holding) => {}
                    Ok(_) => break,
                    Err(error) => {
                        generation.failure = Some(error);
                        break;
                    }
                }
            }
            if let Some(guess) = guess.filter(|_| pass.lone_part().is_some()) {
                generation.trust.learn(generation.tokens[len..] == [guess]);
                let standing = generation.standing.filter(|_| generation.is_running());
                self.ahead = standing.map(|standing| Ahead {
                    standing,
                    guess,
                    steps: std::mem::take(&mut steps),
                });
            }
        }
        Ok(())
    }

    /// Starts a pass, and asks for its shortlists.
    fn launch(&mut self, pass: &Pass, generations: &mut [&mut Generation]) -> Result<Flight> {
        let chooser = chooser_of(self.backend.as_mut())?;
        self.passes += 1;
        let ticket = chooser.start(pass.step())?;
        // The GPU is at work meanwhile.
        let (mut masks, mut asks) = (Vec::new(), Vec::new());
        for part in pass.sampled() {
            let generation = &mut *generations[part.generation];
            masks.extend(generation.timed(|g| g.masks_for(part.outputs.len())));
            asks.resize(masks.len(), generation.ask()?);
        }
        let questions = masks.iter().zip(asks).enumerate();
        let questions = questions.map(|(output, (mask, ask))| Question {
            output,
            mask: mask.as_deref(),
            ask,
        });
        Ok(Flight {
            lists: chooser.shortlists(ticket, &Vec::from_iter(questions))?,
            ticket,
            masks,
        })
    }
}

/// Checks one row, and reads more of it until that is enough: first a list under the true mask, and
/// then all. The outer error is the back end's, and the inner one the generation's.
async fn settle(
    chooser: &mut dyn Chooser,
    (ticket, output): (Ticket, usize),
    mut scores: Scores<'_>,
    generation: &mut Generation,
    events: &mut Vec<Event>,
) -> Result<Result<Progress>> {
    loop {
        let progress = generation.timed(|g| g.check_row(&scores, events));
        if progress != Ok(Progress::Unsettled) {
            return Ok(progress);
        }
        let mask = Some(generation.mask.clone());
        let mut lists = Vec::new();
        if matches!(&scores, Scores::Listed(_, used) if *used != mask) {
            let question = Question {
                output,
                mask: mask.as_deref(),
                ask: generation.ask()?,
            };
            lists = chooser.shortlists(ticket, &[question])?.await?;
        }
        scores = match lists.pop() {
            Some(list) => Scores::Listed(list, mask),
            None => Scores::All(chooser.logits(ticket, output)?.await?.into()),
        };
    }
}
