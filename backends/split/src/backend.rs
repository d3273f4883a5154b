//! Two back ends as one.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, CacheId, Chooser, Keeper, LocalFuture, Pending, Piece, Plan, Probe,
    Question, Rounding, Row, RowSource, Shortlist, Slot, StateId, Step, Ticket, Traits, WeightId,
};

use crate::cut::Cut;

pub(crate) struct Split {
    cpu: Box<dyn Backend>,
    gpu: Box<dyn Backend>,
    plan: Arc<Plan>,
    cut: Cut,
    /// For each buffer, whether the CPU was the last to write it.
    held_by_cpu: Vec<bool>,
    /// Carried buffers that the CPU has written since they last crossed.
    unsent: Vec<BufferId>,
    /// Whether the last work was a whole step.
    has_output: bool,
}

fn probe(side: &mut Box<dyn Backend>) -> Result<&mut dyn Probe> {
    let missing = || Code::Internal.error("a side of the split has no probe");
    side.probe().ok_or_else(missing)
}

impl Split {
    pub(crate) fn new(
        cpu: Box<dyn Backend>,
        gpu: Box<dyn Backend>,
        plan: Arc<Plan>,
        cut: Cut,
    ) -> Self {
        Self {
            held_by_cpu: vec![false; plan.buffers.len()],
            unsent: Vec::new(),
            has_output: false,
            cpu,
            gpu,
            plan,
            cut,
        }
    }

    fn side(&mut self, is_cpu: bool) -> Result<&mut dyn Probe> {
        probe(if is_cpu { &mut self.cpu } else { &mut self.gpu })
    }

    fn send(&mut self, rows: usize) -> Result<()> {
        for buffer in std::mem::take(&mut self.unsent) {
            // The CPU's work is done by the time that it has been submitted.
            let values = pollster::block_on(probe(&mut self.cpu)?.read_buffer(buffer, rows))?;
            self.gpu.write_rows(buffer, &values)?;
        }
        Ok(())
    }

    fn gpu_chooser(&mut self) -> Result<&mut dyn Chooser> {
        let missing = || Code::Internal.error("the GPU's side of the split has no chooser");
        self.gpu.chooser().ok_or_else(missing)
    }

    /// The CPU's pieces and the GPU's, as each side names them.
    fn sort_out(&self, pieces: &[Piece]) -> Result<[Vec<Piece>; 2]> {
        let (Cut { cpu, gpu, .. }, mut sides) = (&self.cut, [Vec::new(), Vec::new()]);
        for mut piece in pieces.iter().cloned() {
            let (id, [on_cpu, on_gpu]) = match &mut piece {
                Piece::Slots(cache, _) => (&mut cache.0, [&cpu.caches, &gpu.caches]),
                Piece::Cell(state, _) => (&mut state.0, [&cpu.states, &gpu.states]),
            };
            let is_cpu;
            (is_cpu, *id) = locate(*id, on_cpu, on_gpu)?;
            sides[usize::from(!is_cpu)].push(piece);
        }
        Ok(sides)
    }

    /// A step as one side sees it. Ready rows go to the side that has the first op.
    fn share<'a>(&self, step: Step<'a>, is_cpu: bool) -> Step<'a> {
        let has_input = self.cut.on_cpu[0] == is_cpu;
        Step {
            outputs: if is_cpu { &[] } else { step.outputs },
            ready: if has_input { step.ready } else { &[] },
            ..step
        }
    }

    /// Does all of a step but the GPU's ops, and gives the step for those.
    fn begin<'a>(&mut self, step: Step<'a>) -> Result<Step<'a>> {
        self.has_output = false;
        self.plan.check_step(step)?;
        if step.is_draft {
            return Ok(step);
        }
        self.cpu.submit(self.share(step, true))?;
        for (op, &on_cpu) in self.plan.ops().zip(&self.cut.on_cpu) {
            op.writes().for_each(|id| self.held_by_cpu[id.0] = on_cpu);
        }
        self.unsent.clone_from(&self.cut.carried);
        self.send(step.rows.len())?;
        Ok(self.share(step, false))
    }
}

impl Backend for Split {
    fn traits(&self) -> Traits {
        let (cpu, gpu) = (self.cpu.traits(), self.gpu.traits());
        let cpu_multiplies = self.cut.cpu.plan.ops().any(|op| op.input().is_some());
        let on_cpu = if cpu_multiplies {
            cpu.rounding
        } else {
            Rounding::None
        };
        Traits {
            rounding: on_cpu.max(gpu.rounding),
            rewind: cpu.rewind.into_iter().chain(gpu.rewind).min(),
        }
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        for (side, part) in [
            (&mut self.cpu, &self.cut.cpu),
            (&mut self.gpu, &self.cut.gpu),
        ] {
            if part.uses[weight.0] {
                side.write_weight(weight, first_row, bytes)?;
            }
        }
        Ok(())
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        !self.cut.gpu.uses[table.0] && self.cpu.read_on_demand(table, source)
    }

    fn write_rows(&mut self, _: BufferId, _: &[f32]) -> Result<()> {
        Err(Code::Internal.error("a split back end takes no activations"))
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let step = self.begin(step)?;
        self.gpu.submit(step)?;
        self.has_output = true;
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            self.cpu.finish().await?;
            let output = self.gpu.finish().await?;
            Ok(if self.has_output { output } else { &[] })
        })
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(self)
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        self.gpu.chooser().is_some().then_some(self)
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        self.gpu.probe().is_some().then_some(self)
    }
}

fn keeper(side: &mut Box<dyn Backend>) -> Result<&mut dyn Keeper> {
    let missing = || Code::Internal.error("a side of the split has no keeper");
    side.keeper().ok_or_else(missing)
}

/// The CPU's pieces come before the GPU's.
impl Keeper for Split {
    fn most_slots(&mut self, spare_bytes: u64, sequences: usize) -> usize {
        let most = |side| keeper(side).map_or(0, |it| it.most_slots(spare_bytes, sequences));
        most(&mut self.cpu).min(most(&mut self.gpu))
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        Box::pin(async {
            keeper(&mut self.cpu)?.resize(rooms).await?;
            keeper(&mut self.gpu)?.resize(rooms).await
        })
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        // If one side copied and the other couldn't, there would be no way back.
        self.cut.cpu.caches.is_empty()
            && keeper(&mut self.gpu).is_ok_and(|it| it.copy_slots(from, count, to))
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        Box::pin(async {
            let [on_cpu, on_gpu] = self.sort_out(pieces)?;
            let mut bytes = keeper(&mut self.cpu)?.read(&on_cpu).await?;
            bytes.extend(keeper(&mut self.gpu)?.read(&on_gpu).await?);
            Ok(bytes)
        })
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        let [on_cpu, on_gpu] = self.sort_out(pieces)?;
        let sizes = on_cpu.iter().map(|it| self.cut.cpu.plan.piece_bytes(it));
        let (first, rest) = bytes.split_at(bytes.len().min(sizes.sum()));
        keeper(&mut self.cpu)?.write(&on_cpu, first)?;
        keeper(&mut self.gpu)?.write(&on_gpu, rest)
    }
}

impl Chooser for Split {
    /// The CPU's part of a step needs its token, so it can't run ahead.
    fn depth(&self) -> usize {
        1
    }

    fn start(&mut self, step: Step<'_>) -> Result<Ticket> {
        let step = self.begin(step)?;
        self.gpu_chooser()?.start(step)
    }

    fn follow(&mut self, _: Row) -> Result<Ticket> {
        Err(Code::Internal.error("a split back end can't run ahead"))
    }

    fn shortlists(
        &mut self,
        step: Ticket,
        questions: &[Question<'_>],
    ) -> Result<Pending<Vec<Shortlist>>> {
        self.gpu_chooser()?.shortlists(step, questions)
    }

    fn logits(&mut self, step: Ticket, output: usize) -> Result<Pending<Vec<f32>>> {
        self.gpu_chooser()?.logits(step, output)
    }
}

impl Probe for Split {
    fn submit_op(&mut self, step: Step<'_>, index: usize) -> Result<()> {
        let op = self.plan.check_op(step, index)?;
        let (before, on_cpu) = (&self.cut.on_cpu[..index], self.cut.on_cpu[index]);
        let index = before.iter().filter(|&&side| side == on_cpu).count();
        for buffer in op.writes() {
            self.held_by_cpu[buffer.0] = on_cpu;
            if on_cpu && self.cut.carried.contains(&buffer) && !self.unsent.contains(&buffer) {
                self.unsent.push(buffer);
            }
        }
        self.has_output = false;
        if !on_cpu {
            self.send(step.rows.len())?;
        }
        let step = self.share(step, on_cpu);
        self.side(on_cpu)?.submit_op(step, index)
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        let on_cpu = self.held_by_cpu[buffer.0];
        Box::pin(async move { self.side(on_cpu)?.read_buffer(buffer, rows).await })
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        Box::pin(async move {
            let (on_cpu, id) = locate(cache.0, &self.cut.cpu.caches, &self.cut.gpu.caches)?;
            self.side(on_cpu)?.read_cache(CacheId(id), slots).await
        })
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(async move {
            let (on_cpu, id) = locate(state.0, &self.cut.cpu.states, &self.cut.gpu.states)?;
            self.side(on_cpu)?.read_state(StateId(id), cell).await
        })
    }
}

/// Whether the CPU has what the whole plan calls `id`, and its id on the side that has it.
fn locate(id: usize, cpu: &[usize], gpu: &[usize]) -> Result<(bool, usize)> {
    let find = |on_cpu, ids: &[usize]| Some((on_cpu, ids.iter().position(|&old| old == id)?));
    let found = find(true, cpu).or(find(false, gpu));
    found.ok_or_else(|| Code::Internal.error("neither side of the split has that"))
}
