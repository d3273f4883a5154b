//! A program taken apart, for a trace.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, CacheId, LocalFuture, Probe, Slot, StateId, Step};

use super::{Runner, floats};
use crate::{Executor, Region};

impl<E: Executor> Runner<E> {
    /// Waits, and gives these regions end to end.
    pub(super) async fn read(&mut self, regions: Vec<Region>) -> Result<Vec<f32>> {
        self.recover()?;
        let bytes = self.device.fetch(Vec::new(), &[], regions)?.await?;
        Ok(floats(&bytes))
    }
}

impl<E: Executor> Probe for Runner<E> {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        self.begin()?;
        self.program.plan.check_op(step, op)?;
        let last = self.all_but_last(step, op..op + 1, Vec::new())?;
        self.device.run(last)
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(self.read(vec![self.program.rows(buffer, rows)]))
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(self.read(vec![self.program.cell(state, cell)]))
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        let pages = self.program.slots(cache, slots);
        Box::pin(async move { Ok(pages.decode(&self.read(pages.regions()).await?)) })
    }
}
