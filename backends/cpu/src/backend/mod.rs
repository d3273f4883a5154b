//! Owns a plan's storage, and runs its ops in order.

mod keeper;
mod ops;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tokenrail_cpu_kernels::Kernels;
use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, CacheId, Chooser, Keeper, LocalFuture, Plan, Probe, Rooms, Rounding, Row,
    RowSource, Slot, StateId, Step, Traits, Wanted, WeightId,
};

use crate::attention::{Attention, Workspace};
use crate::cache::Pages;
use crate::experts::Picks;
use crate::linear::{Staging, Tiles};
use crate::memory::{Aligned, product, reserve};
use crate::pool::{Pool, Work, thread_count};
use crate::rotate::Turns;
use crate::rowwise;
use crate::weights::Weights;

/// Below this many rows, work that only passes over the activations is done before other threads
/// could have joined in.
const LIGHT_ROWS: usize = 8;

/// What each thread has to itself.
pub(crate) struct Scratch {
    pub(crate) tiles: Tiles,
    pub(crate) attention: Workspace,
    pub(crate) rows: rowwise::Rows,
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

/// Runs a plan on the CPU. It takes memory only when it is made or resized, and a step runs to its
/// end inside [`Backend::submit`].
pub struct CpuBackend {
    plan: Arc<Plan>,
    executor: Executor,
    weights: Weights,
    /// Tables whose own room is never touched, and so is no physical memory.
    sources: Vec<(WeightId, RowSource)>,
    buffers: Vec<Aligned<f32>>,
    caches: Vec<Pages>,
    rooms: Rooms,
    /// Each with the cells of the sequences in use, which cost no physical memory until they are used.
    states: Vec<Aligned<f32>>,
    turns: Vec<Turns>,
    /// The rows that those are for.
    turned: Vec<Row>,
    picks: Picks,
    staging: Staging,
    attention: Attention,
    /// Room for the rows of the head.
    selected: Vec<Row>,
    /// Rows of output that the last step made.
    outputs: usize,
    /// What is wanted of each of them, while the head runs.
    wanted: Vec<Wanted>,
}

impl CpuBackend {
    /// A back end with the fastest instruction set that the CPU has.
    ///
    /// `threads` counts the caller's. 0 chooses by the machine and the model. In wasm it is the
    /// workers that the host has started. Fails with `OutOfMemory` if the plan does not fit.
    pub fn new(plan: Arc<Plan>, threads: usize) -> Result<Self> {
        Self::with_kernels(plan, threads, tokenrail_cpu_kernels::best())
    }

    /// A back end with one of [`tokenrail_cpu_kernels::available`], to test or measure it.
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
                rows: rowwise::Rows::new(&plan)?,
            })
        };
        let buffers = plan.buffers.iter();
        let buffers = buffers.map(|b| Aligned::new(product([b.rows, b.width]), "the activations"));
        let rooms = Rooms::new(&plan);
        let caches = plan.caches.iter().map(|&c| Pages::new(c, &rooms));
        let turns = plan
            .ropes
            .iter()
            .map(|r| Turns::new(r, limits.batch.max(limits.outputs)));
        let state = |&len| keeper::cells(&rooms, len);
        Ok(Self {
            weights,
            sources: Vec::new(),
            buffers: buffers.collect::<Result<_>>()?,
            caches: caches.collect::<Result<_>>()?,
            states: plan.states.iter().map(state).collect::<Result<_>>()?,
            picks: Picks::new(&plan)?,
            turns: turns.collect::<Result<_>>()?,
            turned: reserve(limits.batch.max(limits.outputs), "the activations")?,
            staging: Staging::new(&plan, kernels)?,
            attention: Attention::new(&plan, threads)?,
            executor: Executor {
                kernels,
                pool: Pool::new(threads, scratch)?,
            },
            selected: reserve(limits.outputs, "the activations")?,
            rooms,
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
}

impl Backend for CpuBackend {
    fn traits(&self) -> Traits {
        Traits {
            rounding: Rounding::Inputs,
            rewind: None,
        }
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        self.weights.write(&self.plan, weight, first_row, bytes);
        Ok(())
    }

    fn read_on_demand(&mut self, table: WeightId, source: RowSource) -> bool {
        self.sources.push((table, source));
        true
    }

    fn write_rows(&mut self, _: BufferId, _: &[f32]) -> Result<()> {
        Err(Code::Internal.error("the CPU back end takes no activations"))
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        self.outputs = 0;
        plan.check_step(step)?;
        self.rooms.check_step(step)?;
        let [body, head] = plan.stages(step);
        self.run_stage(body, step, false)?;
        if !step.outputs.is_empty() {
            self.wanted = (step.wanted)();
            let ran = self.run_stage(head, step, true);
            self.wanted.clear();
            ran?;
        }
        self.outputs = step.outputs.len();
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        let output = self.plan.output;
        let values = &self.buffers[output.0][..self.outputs * self.plan[output].width];
        Box::pin(std::future::ready(Ok(values)))
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(self)
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        None
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self)
    }
}

impl Probe for CpuBackend {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        let checked = plan.check_op(step, op)?;
        self.rooms.check_step(step)?;
        self.outputs = 0;
        self.run_stage(std::slice::from_ref(checked), step, op >= plan.body.len())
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

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        let len = self.plan[state];
        let values = self.states[state.0][cell as usize * len..][..len].to_vec();
        Box::pin(std::future::ready(Ok(values)))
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
