//! A program taken apart, for a trace.

use std::ops::Range;

use tokenrail_error::Result;
use tokenrail_parts::TRACE;
use tokenrail_plan::{BufferId, CacheId, LocalFuture, Piece, Probe, Slot, StateId, Step};

use super::{Runner, floats};
use crate::{Executor, Region};

impl<E: Executor> Runner<E> {
    async fn read_floats(&mut self, region: Region) -> Result<Vec<f32>> {
        Ok(floats(&self.fetch(vec![region]).await?))
    }
}

impl<E: Executor> Probe for Runner<E> {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        self.begin()?;
        self.program.plan.check_op(step, op)?;
        self.program.rooms.check_step(step)?;
        let last = self.all_but_last(step, op..op + 1, Vec::new())?;
        self.device.run(last)
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(self.read_floats(self.program.rows(buffer, rows)))
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(self.read_floats(self.program.cell(state, cell)))
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        Box::pin(TRACE.run(async move || {
            let runs = self.program.runs(cache, slots.clone());
            let mut packed = &self.read_pieces(&[Piece::Slots(cache, slots)]).await?[..];
            Ok(Vec::from_iter(
                runs.iter().flat_map(|run| run.decode(&mut packed)),
            ))
        }))
    }
}
