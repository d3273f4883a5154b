//! Lowers each op of a plan to dispatches.

mod attention;
mod linear;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Activation, Buffer, BufferId, Op, Plan, WeightId};
use tokenrail_shaders::{COPY_LANES, Ending, Kernel, Reduction, binding};
use wgpu::BufferUsages;

use crate::program::{Dispatch, Grid, Work};
use crate::resources::{Binding, Resources};
use crate::step::{Stage, StepBuffer};
use crate::weights::Stored;

pub(crate) use attention::Caches;

/// What the dispatches work on, apart from the weights.
pub(crate) struct Storage {
    /// One for each of the plan's.
    pub(crate) buffers: Vec<wgpu::Buffer>,
    pub(crate) caches: Caches,
}

/// The plan's dispatches, and their storage.
pub(crate) fn lower(
    plan: &Plan,
    weights: &[Stored],
    step: &StepBuffer,
    reduction: Reduction,
    gpu: &mut Resources,
) -> Result<(Vec<Dispatch>, Storage)> {
    let activations = |buffer: &Buffer| {
        let bytes = 4 * buffer.rows as u64 * buffer.width as u64;
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
        gpu.buffer("a batch of activations", bytes, usage)
    };
    let buffers = plan.buffers.iter().map(activations);
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let caches = Caches::new(plan, gpu)?;
    let mut lowering = Lowering {
        plan,
        weights,
        step,
        buffers: &buffers,
        caches: &caches,
        reduction,
        gpu,
        stage: Stage::Body,
        op: 0,
        dispatches: Vec::new(),
    };
    for (stage, ops) in [(Stage::Body, &plan.body), (Stage::Head, &plan.head)] {
        lowering.stage = stage;
        for op in ops {
            lowering.op(op).map_err(|error| error.at(op.name()))?;
            lowering.op += 1;
        }
    }
    Ok((lowering.dispatches, Storage { buffers, caches }))
}

struct Lowering<'a> {
    plan: &'a Plan,
    weights: &'a [Stored],
    step: &'a StepBuffer,
    buffers: &'a [wgpu::Buffer],
    caches: &'a Caches,
    reduction: Reduction,
    gpu: &'a mut Resources,
    stage: Stage,
    /// The index of the op being lowered.
    op: usize,
    dispatches: Vec<Dispatch>,
}

impl<'a> Lowering<'a> {
    fn op(&mut self, op: &Op) -> Result<()> {
        match *op {
            Op::Embed { table, output } => self.embed(table, output),
            Op::Linear {
                input,
                ref projections,
            } => {
                let products = projections.iter().map(|p| (vec![p.weight], p.output));
                self.linear(input, Ending::Store, &products.collect::<Vec<_>>())
            }
            Op::LinearAdd {
                input,
                weight,
                output,
            } => self.linear(input.into(), Ending::Add, &[(vec![weight], output)]),
            Op::GatedLinear {
                input,
                gate,
                up,
                activation: Activation::Silu,
                output,
            } => self.linear(input, Ending::Silu, &[(vec![gate, up], output)]),
            Op::RotateAndCache {
                query,
                key,
                value,
                rope,
                cache,
            } => self.rotate([query, key, value], rope, cache),
            Op::Attention {
                query,
                cache,
                scale,
                output,
            } => self.attend(query, cache, scale, output),
            Op::Select { input, output } => self.select(input, output),
        }
    }

    fn embed(&mut self, table: WeightId, output: BufferId) -> Result<()> {
        let (weight, weights) = (&self.plan[table], self.weights);
        let quads = (weight.columns / 4) as u32;
        for shard in &weights[table.0].shards {
            let shape = [shard.rows.start as u32, shard.rows.len() as u32, quads];
            let bindings = [
                self.step.records(),
                Binding::whole(binding::STORED, &shard.buffer),
                self.activations(binding::OUTPUT, output),
            ];
            let grid = Grid::per_row(quads.div_ceil(COPY_LANES), Work::PerRow(0));
            self.push(Kernel::Gather(weight.format), &shape, &bindings, grid)?;
        }
        Ok(())
    }

    fn select(&mut self, input: BufferId, output: BufferId) -> Result<()> {
        let width = self.plan[input].width as u32;
        let bindings = [
            self.step.records(),
            self.activations(binding::INPUT, input),
            self.activations(binding::OUTPUT, output),
        ];
        let grid = Grid::per_row(width.div_ceil(COPY_LANES), Work::PerRow(0));
        self.push(Kernel::Select, &[width], &bindings, grid)
    }

    fn activations(&self, number: u32, buffer: BufferId) -> Binding<'a> {
        Binding::whole(number, &self.buffers[buffer.0])
    }

    /// The most rows that the stage being lowered can have.
    fn max_rows(&self) -> usize {
        match self.stage {
            Stage::Body => self.plan.limits.batch,
            Stage::Head => self.plan.limits.outputs,
        }
    }

    /// Adds a dispatch. It is bound to the `Batch`, a `Shape` of these words, and `bindings`.
    fn push(
        &mut self,
        kernel: Kernel,
        shape: &[u32],
        bindings: &[Binding<'_>],
        grid: Grid,
    ) -> Result<()> {
        let rows = self.max_rows().div_ceil(grid.rows_per_group as usize);
        let (needed, max) = (rows.max(grid.groups as usize), self.gpu.max_groups());
        if needed > max as usize {
            return Err(Code::BackendUnavailable.error(format!(
                "it needs {needed} workgroups in a row, and this GPU allows {max}; use the cpu \
                 back end"
            )));
        }
        let shape = self.gpu.uniform(shape)?;
        let usual = [
            self.step.batch(self.stage),
            Binding::whole(binding::SHAPE, &shape),
        ];
        let (pipeline, bind_group) = self.gpu.bind(kernel, &[&usual, bindings].concat());
        self.dispatches.push(Dispatch {
            pipeline,
            bind_group,
            stage: self.stage,
            op: self.op,
            grid,
        });
        Ok(())
    }
}
