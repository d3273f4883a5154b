//! Steps that run on the GPU's own guess, before the host has picked their token.
//!
//! Such a step is used only if it turns out to be the very step that would have come next. Otherwise
//! it is dropped, and has done no harm: it wrote only slots and cells that nothing counts on yet.

use std::collections::VecDeque;

use tokenrail_error::Result;
use tokenrail_plan::{Chooser, Pending, Question, Row, Shortlist, Ticket, Wanted};

use crate::cache::lanes::{Lane, Lanes, Standing};
use crate::decode::generation::Generation;
use crate::reply::reasoning::Stage;

/// A step that has been started, and whose shortlists are on their way.
pub(crate) struct Flight {
    pub(crate) ticket: Ticket,
    /// One for each output.
    pub(crate) masks: Vec<Wanted>,
    pub(crate) lists: Pending<Vec<Shortlist>>,
}

/// The steps that are ahead of one generation, oldest first.
pub(crate) struct Ahead {
    /// The generation's, after its last step.
    pub(crate) standing: Standing,
    /// The token that the oldest took. Rows don't say.
    pub(crate) guess: u32,
    pub(crate) steps: VecDeque<(Row, Flight)>,
}

impl Ahead {
    /// Whether the oldest step ran just what the generation lacks in the cache.
    pub(crate) fn serves(&self, generation: &Generation, lanes: &Lanes) -> bool {
        let known = generation.tokens.len();
        let is_next = |(row, _): &(Row, Flight)| row.position as usize + 1 == known;
        lanes.current(generation) == Some(self.standing)
            && self.steps.front().is_some_and(is_next)
            && generation.tokens.last() == Some(&self.guess)
            && lanes.held(generation) + 1 == known
    }
}

/// How far the GPU's guesses have earned the right to run ahead. A wrong one wastes every step in
/// flight, so it takes several right ones to make up for it.
pub(crate) struct Trust(usize);

impl Trust {
    const PER_STEP: usize = 4;
    const MISS: usize = 12;

    /// A guess knows nothing of constraints and penalties, so under those it starts in doubt.
    pub(crate) fn new(is_doubtful: bool) -> Self {
        Self(if is_doubtful { 0 } else { Self::MISS })
    }

    pub(crate) fn learn(&mut self, was_right: bool) {
        self.0 = match was_right {
            true => (self.0 + 1).min(2 * Self::MISS),
            false => self.0.saturating_sub(Self::MISS),
        };
    }
}

/// Starts steps after the one that gives the generation's next token, until as many are ahead as are
/// worth having. `long_after` is that of the lanes.
pub(crate) fn run_ahead(
    chooser: &mut dyn Chooser,
    steps: &mut VecDeque<(Row, Flight)>,
    generation: &mut Generation,
    (lane, long_after): (&mut Lane, usize),
) -> Result<()> {
    // The lists would be asked for greedily, and of no use if the next token opens reasoning.
    // A header's mask is no guide to the next.
    let stage = generation.reasoning.stage;
    if generation.answers_greedily && matches!(stage, Stage::MayOpen(_)) || stage == Stage::Header {
        return Ok(());
    }
    let known = generation.tokens.len();
    let most = [
        chooser.depth() - 1,
        generation.trust.0 / Trust::PER_STEP,
        generation.tokens_left() - 1,
        long_after.checked_sub(known).unwrap_or(usize::MAX),
    ];
    let is_free = generation.constraint().is_none();
    for skipped in steps.len() + 1..=most.into_iter().fold(usize::MAX, usize::min) {
        let Some(ask) = generation.sampler.ask(skipped) else {
            break;
        };
        let mut row = Row::new(0, (known + skipped - 1) as u32, lane.first_slot as u32);
        (row.placing, row.adapter) = (generation.placing(known), generation.adapter);
        lane.snapshots.route_ahead(&mut row, known);
        lane.reach(&[row]);
        let ticket = chooser.follow(row)?;
        // Free text's mask seldom changes. A constraint's can't be known yet.
        let mask = is_free.then(|| generation.mask.clone());
        let question = Question {
            output: 0,
            mask: mask.as_deref(),
            ask,
        };
        let flight = Flight {
            ticket,
            lists: chooser.shortlists(ticket, &[question])?,
            masks: vec![mask],
        };
        steps.push_back((row, flight));
    }
    Ok(())
}
