//! Lowers each op of a plan to dispatches.

mod attention;
mod experts;
mod linear;
mod recurrent;
mod rowwise;

use tokenrail_error::{Code, Result, USE_THE_CPU};
use tokenrail_parts::KERNELS;
use tokenrail_plan::{Buffer, BufferId, Op, Plan, Rooms};
use tokenrail_shaders::{Ending, Kernel, binding};

use crate::Tuning;
use crate::memory::{Allocator, Binding, Memory};
use crate::schedule::{Dispatch, Grid};
use crate::step::{Stage, StepBuffer};
use crate::weights::Weights;

pub(crate) use attention::{Caches, Layer};

/// What the dispatches work on, apart from the weights.
pub(crate) struct Storage {
    /// One for each of the plan's.
    pub(crate) buffers: Vec<Memory>,
    pub(crate) caches: Caches,
    /// The cells of each of the plan's states.
    pub(crate) states: Vec<Memory>,
    /// Where picks wait, grouped by expert.
    tiles: Memory,
    /// Where a product's prepared input waits.
    prepared: Memory,
}

/// The plan's dispatches, and their storage.
pub(crate) fn lower(
    plan: &Plan,
    weights: &Weights,
    step: &StepBuffer,
    tuning: Tuning,
    memory: &mut Allocator,
) -> Result<(Vec<Dispatch>, Storage)> {
    let activations = |buffer: &Buffer| {
        let bytes = 4 * buffer.rows as u64 * buffer.width as u64;
        memory.buffer("a batch of activations", bytes)
    };
    let buffers = plan.buffers.iter().map(activations);
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let cells = Rooms::new(plan).cells() as u64;
    let state = |&len: &usize| memory.buffer("a layer's states", 4 * len as u64 * cells);
    let states = plan.states.iter().map(state).collect::<Result<_>>()?;
    let storage = Storage {
        buffers,
        states,
        caches: Caches::new(plan, tuning.memory_is_short, memory)?,
        tiles: memory.buffer("the experts' picks", experts::tile_bytes(plan))?,
        prepared: memory.buffer(
            "a batch of activations",
            linear::prepared_bytes(plan, tuning.variants),
        )?,
    };
    let mut lowering = Lowering {
        plan,
        weights,
        step,
        storage: &storage,
        tuning,
        stage: Stage::Body,
        op: 0,
        dispatches: Vec::new(),
    };
    let stages = [Stage::Body, Stage::Head, Stage::Head].into_iter();
    for (stage, ops) in stages.zip([&plan.body, &plan.head, &plan.draft]) {
        lowering.stage = stage;
        for op in ops {
            lowering.op(op).map_err(|error| error.at(op.name()))?;
            lowering.op += 1;
        }
    }
    Ok((lowering.dispatches, storage))
}

struct Lowering<'a> {
    plan: &'a Plan,
    weights: &'a Weights,
    step: &'a StepBuffer,
    storage: &'a Storage,
    tuning: Tuning,
    stage: Stage,
    /// The index of the op being lowered.
    op: usize,
    dispatches: Vec<Dispatch>,
}

impl Lowering<'_> {
    fn op(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Embed(op) => self.gather(op.table, false, op.scale, op.output),
            Op::AddPosition(op) => self.gather(op.table, true, 1.0, op.output),
            Op::Normalise(op) => self.normalise(op),
            Op::Linear(op) => {
                let products = op.projections.iter().map(|p| (vec![p.affine], p.output));
                self.linear(op.input, Ending::Store, &products.collect::<Vec<_>>())
            }
            Op::LinearAdd(op) => {
                let product = (vec![op.affine], op.output);
                self.linear(op.input.into(), Ending::Add, &[product])
            }
            Op::GatedLinear(op) => {
                let product = (vec![op.gate.into(), op.up.into()], op.output);
                self.linear(op.input, Ending::Gate(op.activation), &[product])
            }
            Op::Map(op) => self.map(op),
            Op::RotateAndCache(op) => self.rotate(op),
            Op::Attention(op) => self.attend(op),
            Op::Select(op) => self.select(op),
            _ => KERNELS.call(|| self.rare_op(op)),
        }
    }

    /// The ops whose kernels a page fetches only for a model that has them.
    fn rare_op(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Gate(op) => self.gate(op),
            Op::ClampedGate(op) => self.clamped_gate(op),
            Op::KeepAdapter(op) => self.keep_adapter(op),
            Op::Splice(op) => self.splice(op),
            Op::Route(op) => self.route(op),
            Op::Experts(op) => self.experts(op),
            Op::AddExpertBiases(op) => self.add_expert_biases(op),
            Op::Blend(op) => self.blend(op),
            Op::Convolve(op) => self.convolve(op),
            Op::DeltaRule(op) => self.delta_rule(op),
            Op::Scan(op) => self.scan(op),
            Op::Rotate(op) => self.turn(op),
            _ => Err(Code::Internal.error("it has no kernel")),
        }
    }

    fn vectors(&self) -> Binding {
        Binding::whole(binding::VECTORS, self.weights.vectors)
    }

    fn activations(&self, number: u32, buffer: BufferId) -> Binding {
        Binding::whole(number, self.storage.buffers[buffer.0])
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
        bindings: &[Binding],
        grid: Grid,
    ) -> Result<()> {
        let rows = self.max_rows().div_ceil(grid.rows_per_group as usize);
        let (needed, max) = (rows.max(grid.groups as usize), self.tuning.max_groups);
        if needed > max as usize {
            let cause = format!("it needs {needed} workgroups in a row, and this GPU allows {max}");
            return Err(Code::BackendUnavailable.error(cause).advising(USE_THE_CPU));
        }
        self.dispatches.push(Dispatch {
            kernel,
            shape: shape.to_vec(),
            bindings: [&[self.step.batch(self.stage)], bindings].concat(),
            stage: self.stage,
            op: self.op,
            grid,
        });
        Ok(())
    }
}
