//! Owns a plan's storage, and runs its ops in order.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_kernels::Kernels;
use tokenrail_plan::{
    Backend, BufferId, CacheId, Input, LocalFuture, Op, Plan, Probe, Slot, Step, Wanted, WeightId,
};

use crate::attention::{Attention, Layer, Workspace};
use crate::cache::Pages;
use crate::linear::{Source, Staging, Target, Tiles};
use crate::memory::{Aligned, product};
use crate::pool::{Pool, Work, thread_count};
use crate::rotate::{Turns, rotate_and_cache};
use crate::weights::Weights;

/// Below this many rows, work that only passes over the activations is done before other threads
/// could have joined in.
const LIGHT_ROWS: usize = 8;

/// What each thread has to itself.
pub(crate) struct Scratch {
    pub(crate) tiles: Tiles,
    pub(crate) attention: Workspace,
}

/// The kernels, and the threads to run them on.
pub(crate) struct Executor {
    pub(crate) kernels: &'static dyn Kernels,
    pub(crate) pool: Pool<Scratch>,
}

impl Executor {
    /// Runs tasks that together pass once over `rows` rows of activations.
    pub(crate) fn run_light(&mut self, rows: usize, tasks: usize, work: &Work<'_, Scratch>) {
        if rows < LIGHT_ROWS {
            self.pool.run_here(tasks, work);
        } else {
            self.pool.run(tasks, 1, work);
        }
    }
}

/// Runs a plan on the CPU. It takes all its memory when it is made, and a step runs to its end
/// inside [`Backend::submit`].
pub struct CpuBackend {
    plan: Arc<Plan>,
    executor: Executor,
    weights: Weights,
    buffers: Vec<Aligned<f32>>,
    caches: Vec<Pages>,
    turns: Vec<Turns>,
    staging: Staging,
    attention: Attention,
    /// Rows of output that the last step made.
    outputs: usize,
    /// What is wanted of each of them, during a sparse step.
    wanted: Vec<Wanted>,
}

impl CpuBackend {
    /// A back end with the fastest instruction set that the CPU has.
    ///
    /// `threads` counts the caller's. 0 chooses by the machine and the model. In wasm it is the
    /// workers that the host has started. Fails with `OutOfMemory` if the plan does not fit.
    pub fn new(plan: Arc<Plan>, threads: usize) -> Result<Self> {
        Self::with_kernels(plan, threads, tokenrail_kernels::best())
    }

    /// A back end with one of [`tokenrail_kernels::available`], to test or measure it.
    pub fn with_kernels(
        plan: Arc<Plan>,
        threads: usize,
        kernels: &'static dyn Kernels,
    ) -> Result<Self> {
        let (limits, weights) = (plan.limits, Weights::new(&plan)?);
        let threads = thread_count(threads, plan.weight_bytes())?;
        let scratch = || {
            Ok(Scratch {
                tiles: Tiles::new(&plan)?,
                attention: Workspace::new(&plan)?,
            })
        };
        let buffers = plan.buffers.iter();
        let buffers = buffers.map(|b| Aligned::new(product([b.rows, b.width]), "the activations"));
        let caches = plan.caches.iter().map(|&c| Pages::new(c, limits.slots));
        let turns = plan.ropes.iter().map(|r| Turns::new(r, limits.batch));
        Ok(Self {
            weights,
            buffers: buffers.collect::<Result<_>>()?,
            caches: caches.collect::<Result<_>>()?,
            turns: turns.collect::<Result<_>>()?,
            staging: Staging::new(&plan, kernels)?,
            attention: Attention::new(&plan, threads)?,
            executor: Executor {
                kernels,
                pool: Pool::new(threads, scratch)?,
            },
            outputs: 0,
            wanted: Vec::new(),
            plan,
        })
    }

    /// The threads in use, the caller's included.
    pub fn threads(&self) -> usize {
        self.executor.pool.threads()
    }

    /// The instruction set in use, such as `avx2` or `simd128`.
    pub fn instruction_set(&self) -> &'static str {
        self.executor.kernels.name()
    }

    /// Runs an op on the first `rows` rows of its buffers.
    fn run(&mut self, op: &Op, step: Step<'_>, rows: usize) {
        // An op's outputs are moved out while it runs, so that its inputs can be borrowed.
        let written = written_buffers(op);
        let mut outputs = written.map(|id| id.map(|id| std::mem::take(&mut self.buffers[id.0])));
        let slices = outputs.each_mut().map(|output| output.as_deref_mut());
        self.compute(op, step, rows, slices.map(Option::unwrap_or_default));
        for (id, output) in written
            .into_iter()
            .flatten()
            .zip(outputs.into_iter().flatten())
        {
            self.buffers[id.0] = output;
        }
    }

    fn compute(&mut self, op: &Op, step: Step<'_>, rows: usize, outputs: [&mut [f32]; 3]) {
        let (plan, executor, staging) = (&*self.plan, &mut self.executor, &mut self.staging);
        let matrix = |id| self.weights.matrix(plan, id);
        let read = |id: BufferId| &self.buffers[id.0][..rows * plan[id].width];
        let source = |input: Input| Source {
            values: read(input.buffer),
            width: plan[input.buffer].width,
            norm: input
                .norm
                .map(|n| (self.weights.gains(n.weight), n.epsilon)),
        };
        let [output, second, third] = outputs;
        match *op {
            Op::Embed { table, .. } => {
                for (values, row) in output.chunks_mut(plan[table].columns).zip(step.rows) {
                    matrix(table).decode_row(row.token as usize, values);
                }
            }
            Op::Linear {
                input,
                ref projections,
            } => {
                let mut matrices = projections.iter().map(|p| matrix(p.weight));
                let inputs = staging.prepare(executor, source(input), matrices.clone());
                if let [only] = projections[..]
                    && only.output == plan.output
                    && !self.wanted.is_empty()
                {
                    let target = Target::new(matrix(only.weight), output);
                    return inputs.project_wanted(executor, &target, &self.wanted);
                }
                let target = |output| Some(Target::new(matrices.next()?, output));
                inputs.project(executor, &[output, second, third].map(target));
            }
            Op::LinearAdd { input, weight, .. } => {
                let inputs = staging.prepare(executor, source(input.into()), [matrix(weight)]);
                inputs.add(executor, &Target::new(matrix(weight), output));
            }
            Op::GatedLinear {
                input,
                gate,
                up,
                activation,
                ..
            } => {
                let (gate, up) = (matrix(gate), matrix(up));
                let inputs = staging.prepare(executor, source(input), [gate, up]);
                inputs.gate(executor, &Target::new(gate, output), up, activation);
            }
            Op::RotateAndCache {
                query,
                key,
                value,
                rope,
                cache,
            } => {
                let (turns, pages) = (&self.turns[rope.0], &mut self.caches[cache.0]);
                let (queries, cached) = (&mut output[..rows * plan[query].width], [key, value]);
                rotate_and_cache(executor, step.rows, turns, queries, cached.map(read), pages);
            }
            Op::Attention {
                query,
                cache,
                scale,
                ..
            } => {
                let layer = Layer {
                    kernels: executor.kernels,
                    rows: step.rows,
                    queries: read(query),
                    pages: &self.caches[cache.0],
                    scale,
                    group: plan[query].width / plan[cache].width(),
                };
                self.attention.run(executor, &layer, output);
            }
            Op::Select { input, .. } => {
                let width = plan[input].width;
                for (values, &row) in output.chunks_mut(width).zip(step.outputs) {
                    values.copy_from_slice(&self.buffers[input.0][row as usize * width..][..width]);
                }
            }
        }
    }
}

fn written_buffers(op: &Op) -> [Option<BufferId>; 3] {
    match *op {
        Op::Linear {
            ref projections, ..
        } => [0, 1, 2].map(|index| projections.get(index).map(|p| p.output)),
        Op::RotateAndCache { query: output, .. }
        | Op::Embed { output, .. }
        | Op::LinearAdd { output, .. }
        | Op::GatedLinear { output, .. }
        | Op::Attention { output, .. }
        | Op::Select { output, .. } => [Some(output), None, None],
    }
}

impl Backend for CpuBackend {
    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        self.weights.write(&self.plan, weight, first_row, bytes);
        Ok(())
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        plan.check_step(step)?;
        for (turns, rope) in self.turns.iter_mut().zip(&plan.ropes) {
            turns.update(rope, step.rows);
        }
        for op in &plan.body {
            self.run(op, step, step.rows.len());
        }
        self.outputs = step.outputs.len();
        if self.outputs > 0 {
            for op in &plan.head {
                self.run(op, step, self.outputs);
            }
        }
        Ok(())
    }

    fn submit_sparse(
        &mut self,
        step: Step<'_>,
        wanted: &mut dyn FnMut() -> Vec<Wanted>,
    ) -> Result<()> {
        self.wanted = wanted();
        let submitted = self.submit(step);
        self.wanted.clear();
        submitted
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        let output = self.plan.output;
        let values = &self.buffers[output.0][..self.outputs * self.plan[output].width];
        Box::pin(std::future::ready(Ok(values)))
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        let (page, slots) = (tokenrail_kernels::PAGE, self.plan.limits.slots);
        let pages = count.div_ceil(page);
        let is_aligned = from.is_multiple_of(page) && to.start.is_multiple_of(page);
        let can = is_aligned && pages * page <= to.len() && to.end.max(from + count) <= slots;
        for cache in self.caches.iter_mut().filter(|_| can) {
            cache.copy(from, to.start, pages);
        }
        can
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self)
    }
}

impl Probe for CpuBackend {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        let (op, rows) = plan.check_op(step, op)?;
        if let Op::RotateAndCache { rope, .. } = *op {
            self.turns[rope.0].update(&plan[rope], step.rows);
        }
        self.outputs = 0;
        self.run(op, step, rows);
        Ok(())
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        let values = self.buffers[buffer.0][..rows * self.plan[buffer].width].to_vec();
        Box::pin(std::future::ready(Ok(values)))
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        let slots = slots.map(|slot| self.caches[cache.0].read(slot)).collect();
        Box::pin(std::future::ready(Ok(slots)))
    }

    fn rounds_inputs(&self) -> bool {
        true
    }
}

impl fmt::Debug for CpuBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuBackend")
            .field("instruction_set", &self.instruction_set())
            .field("threads", &self.threads())
            .finish_non_exhaustive()
    }
}
