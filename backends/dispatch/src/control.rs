//! The buffers and dispatches that a program has beside its ops. The WGSL in `control` has the layouts.

use tokenrail_error::Result;
use tokenrail_plan::{Plan, Questioner};
use tokenrail_shaders::{Control as Task, Kernel, SURVEY_STRIPES, binding};

use crate::memory::{Allocator, Binding, Memory};
use crate::schedule::Dispatch;
use crate::step::StepBuffer;

pub(crate) struct Control {
    /// What the host asks of a submission.
    pub(crate) orders: Memory,
    /// The tally of submissions, and then the answers.
    pub(crate) ledger: Memory,
    /// Here and below, an index into the program's dispatches.
    pub(crate) stamp: usize,
    /// Only a plan that ends in logits has it.
    pub(crate) choosing: Option<Choosing>,
}

#[derive(Clone, Copy)]
pub(crate) struct Choosing {
    /// One for each question.
    pub(crate) masks: Memory,
    /// A row of logits for each step in flight.
    pub(crate) kept: Memory,
    pub(crate) survey: usize,
    pub(crate) shortlist: usize,
    pub(crate) follow: usize,
}

impl Control {
    /// `output` holds the plan's.
    pub(crate) fn new(
        plan: &Plan,
        output: Memory,
        step: &StepBuffer,
        memory: &mut Allocator,
        dispatches: &mut Vec<Dispatch>,
    ) -> Result<Self> {
        let mut buffer = |what, words: usize| memory.buffer(what, 4 * words as u64);
        let width = plan[plan.output].width;
        let questions = Questioner::most_questions(plan);
        let orders = buffer("the orders", (1 + questions) * Questioner::QUESTION_WORDS)?;
        let ledger = buffer("the shortlists", Questioner::ledger_words(plan))?;
        let mut push = |task, shape: &[u32], bindings: &[Binding]| {
            dispatches.push(Dispatch::aside(Kernel::Control(task), shape, bindings));
            dispatches.len() - 1
        };
        let ordered = Binding::whole(binding::ORDERS, orders);
        let answers = Binding::whole(binding::OUTPUT, ledger);
        let stamp = push(Task::Stamp, &[0], &[ordered, answers]);
        let mut choosing = None;
        if questions > 0 {
            let masks = buffer("the masks", questions * width.div_ceil(32))?;
            let kept = buffer("the logits of steps in flight", Questioner::DEPTH * width)?;
            let stripes = buffer(
                "a survey of logits",
                questions * 4 * SURVEY_STRIPES as usize,
            )?;
            let surveyed = [
                ordered,
                Binding::whole(binding::INPUT, output),
                Binding::whole(binding::SECOND_INPUT, masks),
                Binding::whole(binding::STORED, kept),
                Binding::whole(binding::STORED + 1, stripes),
            ];
            let listed = [&surveyed[..], &[answers]].concat();
            let shape = [width as u32];
            choosing = Some(Choosing {
                masks,
                kept,
                survey: push(Task::Survey, &shape, &surveyed),
                shortlist: push(Task::Shortlist, &shape, &listed),
                follow: push(
                    Task::Follow,
                    &[step.record_length],
                    &[answers, step.tokens()],
                ),
            });
        }
        Ok(Self {
            orders,
            ledger,
            stamp,
            choosing,
        })
    }
}
