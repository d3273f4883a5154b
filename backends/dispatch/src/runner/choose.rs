//! Shortlists, and steps that go on from a guess. `control/questions.wgsl` has the layouts.

use bytemuck::cast_slice;
use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Chooser, LogitsRow, Pending, Question, Questioner, Row, Shortlist, Step, Ticket,
};
use tokenrail_shaders::{COPY_LANES, SURVEY_STRIPES};

use super::{Runner, floats};
use crate::control::Choosing;
use crate::{Executor, Launch, Region};

impl<E: Executor> Runner<E> {
    fn choosing(&self) -> Result<Choosing> {
        let missing = || Code::Internal.error("the GPU has no logits to choose from");
        self.program.control.choosing.ok_or_else(missing)
    }

    fn start_after(&mut self, step: Step<'_>, first: Vec<Launch>) -> Result<Ticket> {
        let last = self.whole_step(step, first)?;
        self.device.run(last)?;
        Ok(self.steps.started(step.outputs.len()))
    }
}

impl<E: Executor> Chooser for Runner<E> {
    fn depth(&self) -> usize {
        self.device.executor.depth().min(Questioner::DEPTH)
    }

    fn start(&mut self, step: Step<'_>) -> Result<Ticket> {
        self.start_after(step, Vec::new())
    }

    fn follow(&mut self, row: Row) -> Result<Ticket> {
        self.steps.check_guess()?;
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
        let write_mask = |offset: usize, mask: &[u32]| {
            (self.device).write(choosing.masks, offset as u64, cast_slice(mask))
        };
        let asked = (self.steps).ask(&self.program.plan, step, questions, write_mask)?;
        // The serial number comes before them.
        let orders = [&[0; Questioner::QUESTION_WORDS - 1][..], &asked.words].concat();
        let launch = |(dispatch, groups)| Launch {
            dispatch,
            groups: [groups, questions.len() as u32, 1],
        };
        let stripes = SURVEY_STRIPES.min(self.program.plan.tokens as u32);
        let launches = [
            (choosing.survey, stripes.div_ceil(COPY_LANES)),
            (choosing.shortlist, 1),
        ]
        .map(launch);
        let answers = Region {
            memory: self.program.control.ledger,
            bytes: asked.answers.start as u64..asked.answers.end as u64,
        };
        let fetch = self.device.fetch(launches.into(), &orders, vec![answers])?;
        Ok(Box::pin(async move { Ok(asked.read(&fetch.await?)) }))
    }

    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>> {
        let plan = &self.program.plan;
        let (memory, row) = match self.steps.locate(step, output)? {
            LogitsRow::Output(row) => (self.program.rows(plan.output, 0).memory, row as u64),
            LogitsRow::Kept(row) => (self.choosing()?.kept, row as u64),
        };
        let width = 4 * plan.tokens as u64;
        let bytes = row * width..(row + 1) * width;
        let fetch = (self.device).fetch(Vec::new(), &[], vec![Region { memory, bytes }])?;
        Ok(Box::pin(async move { Ok(floats(&fetch.await?)) }))
    }
}
