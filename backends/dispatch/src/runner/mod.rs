//! The [`Backend`] of every device that executes a program.

mod choose;
mod keeper;
mod probe;
mod stamped;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;
use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, Chooser, Keeper, LocalFuture, Plan, Probe, Questioner, Ready, RowSource,
    Step, Traits, WeightId,
};

use crate::{Executor, Fetch, Launch, Program, Region, Tuning};
use stamped::Stamped;

/// Runs a program on an executor that was made for it.
pub struct Runner<E> {
    program: Program,
    device: Stamped<E>,
    steps: Questioner,
    /// The last step's output, until it has come. It is kept here so that a wait can be abandoned.
    awaited: Option<Fetch>,
    output: Vec<f32>,
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    let words = bytes.as_chunks().0.iter().copied();
    words.map(f32::from_le_bytes).collect()
}

impl<E: Executor> Runner<E> {
    /// A back end whose weights are yet to be written.
    pub fn new(program: Program, executor: E) -> Self {
        Self {
            device: Stamped::new(executor, &program.control),
            program,
            steps: Questioner::default(),
            awaited: None,
            output: Vec::new(),
        }
    }

    /// Lowers a plan, and has an executor made for it. If there is no memory for that, it tries
    /// again with caches that keep less.
    pub async fn fitting(
        plan: Arc<Plan>,
        mut tuning: Tuning,
        mut make: impl AsyncFnMut(&Program) -> Result<E>,
    ) -> Result<Self> {
        let whole = Program::fetching(&plan, tuning).await?;
        let refusal = match make(&whole).await {
            Err(error) if error.code() == Code::OutOfMemory => error,
            made => return Ok(Self::new(whole, made?)),
        };
        tuning.memory_is_short = true;
        let lean = Program::new(plan, tuning)?;
        if lean.rewind() == whole.rewind() {
            return Err(refusal);
        }
        let executor = make(&lean).await?;
        Ok(Self::new(lean, executor))
    }

    /// What it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// What it runs on.
    pub fn executor(&mut self) -> &mut E {
        &mut self.device.executor
    }

    /// Forgets the last step, whether or not the next one can start.
    fn begin(&mut self) -> Result<()> {
        self.awaited = None;
        self.output.clear();
        self.steps.advance();
        self.recover()
    }

    /// Comes before any new work, so that forgiving a failure can't hide one in that work.
    fn recover(&mut self) -> Result<()> {
        if self.device.recover()? {
            self.steps.forget();
        }
        Ok(())
    }

    /// Waits, and gives these regions end to end.
    async fn fetch(&mut self, regions: Vec<Region>) -> Result<Vec<u8>> {
        self.recover()?;
        self.device.fetch(Vec::new(), &[], regions)?.await
    }

    /// Runs some ops of a checked step, after the launches that come `first`. Those of the last
    /// submission are left to the caller, who may want to fetch something with them.
    fn all_but_last(
        &mut self,
        step: Step<'_>,
        mut ops: Range<usize>,
        mut first: Vec<Launch>,
    ) -> Result<Vec<Launch>> {
        let has_ready = ops.start == 0 && !step.ready.is_empty();
        if let Some(input) = self.program.plan.input().filter(|_| has_ready) {
            let looked_up = self.all_but_last(Step { ready: &[], ..step }, 0..1, Vec::new())?;
            self.device.run(looked_up)?;
            let memory = self.program.rows(input, 0).memory;
            for Ready { row, values } in step.ready {
                let offset = u64::from(*row) * 4 * values.len() as u64;
                self.device.write(memory, offset, cast_slice(values))?;
            }
            ops.start = 1;
        }
        for (index, submission) in self.program.schedule(step, ops).into_iter().enumerate() {
            if index > 0 {
                self.device.run(std::mem::take(&mut first))?;
            }
            if !submission.words.is_empty() {
                (self.device).write(Program::STEP, 0, cast_slice(&submission.words))?;
            }
            first.extend(submission.launches);
        }
        Ok(first)
    }

    /// Begins and checks a step, and does the same for all its ops.
    fn whole_step(&mut self, step: Step<'_>, first: Vec<Launch>) -> Result<Vec<Launch>> {
        self.begin()?;
        self.program.plan.check_step(step)?;
        self.program.rooms.check_step(step)?;
        self.all_but_last(step, self.program.plan.ops_of(step), first)
    }
}

impl<E: Executor> Backend for Runner<E> {
    fn traits(&self) -> Traits {
        Traits {
            rounding: self.program.rounding,
            rewind: self.program.rewind(),
        }
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        let (executor, mut uploaded) = (&mut self.device.executor, Ok(()));
        let write = &mut |memory, offset, bytes: &[u8]| {
            if uploaded.is_ok() {
                uploaded = executor.upload(memory, offset, bytes);
            }
        };
        self.program.write_weight(weight, first_row, bytes, write)?;
        uploaded
    }

    fn read_on_demand(&mut self, _: WeightId, _: RowSource) -> bool {
        false
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        let memory = self.program.room_for(buffer, values)?;
        self.device.write(memory, 0, cast_slice(values))
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let last = self.whole_step(step, Vec::new())?;
        let output = (self.program).rows(self.program.plan.output, step.outputs.len());
        self.awaited = Some(self.device.fetch(last, &[], vec![output])?);
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            let fetched = match &mut self.awaited {
                Some(fetch) => fetch.await.map(|bytes| self.output = floats(&bytes)),
                None => self.fetch(Vec::new()).await.map(drop),
            };
            self.awaited = None;
            fetched.inspect_err(|_| self.output.clear())?;
            Ok(self.output.as_slice())
        })
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(self)
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        (self.program.control.choosing.is_some() && self.depth() > 1).then_some(self)
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self)
    }
}
