//! The [`Backend`] itself.

mod chooser;
mod keeper;

use std::collections::HashMap;
use std::future::ready;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, CacheId, Chooser, Keeper, LocalFuture, Plan, Probe, Questioner, Ready,
    Rooms, Rounding, RowSource, Slot, StateId, Step, Traits, WeightId,
};

use crate::driver::{Graph, Launch, Pinned, Stream};
use crate::lower::{Choosing, Extent, Lowering};
use crate::storage::Storage;
use crate::{Cuda, cache, records, weights};

/// In a step of more rows, the kernels take far longer than launching them does.
const MOST_GRAPH_ROWS: usize = 8;

/// What a model has to leave free, for its graphs. It also stops a load that Windows would let spill
/// into the host's memory.
const HEADROOM: u64 = 128 << 20;

/// Runs a plan on a [`Cuda`] device. Dropping it frees its device memory.
pub struct CudaBackend {
    cuda: Cuda,
    plan: Arc<Plan>,
    stream: Stream,
    storage: Storage,
    rooms: Rooms,
    /// By a step's size and its ops.
    graphs: HashMap<(Extent, Range<usize>), Rc<Graph>>,
    /// Only a plan that ends in logits has it.
    choosing: Option<Choosing>,
    steps: Questioner,
    /// The rows of output that the last step asked for, if they are not read yet.
    unread: Option<usize>,
    /// Room for the most output, and how much of it the last step gave.
    output: Pinned,
    output_len: usize,
}

impl CudaBackend {
    /// Allocates the device memory that the plan starts with, and loads its kernels.
    ///
    /// The error is `BackendUnavailable` if the plan is past CUDA's limits, `OutOfMemory` if it doesn't
    /// fit, and `BackendFailed` if the compiler or the driver refuses it.
    pub fn new(cuda: &Cuda, plan: Arc<Plan>) -> Result<Self> {
        let (output, rooms) = (plan[plan.output], Rooms::new(&plan));
        let storage = Storage::new(&cuda.context, &plan, &rooms)?;
        let backend = Self {
            cuda: cuda.clone(),
            stream: Stream::new(&cuda.context)?,
            choosing: Choosing::new(cuda, &plan, &storage)?,
            steps: Questioner::default(),
            storage,
            rooms,
            graphs: HashMap::new(),
            unread: None,
            output: Pinned::allocate(&cuda.context, output.rows * output.width)?,
            output_len: 0,
            plan,
        };
        // The largest step has every module and the largest grids, so no later one can be refused.
        let limits = backend.plan.limits;
        backend.launches([limits.batch, limits.outputs], 0..usize::MAX)?;
        Ok(backend)
    }

    /// As [`Self::new`], once the plan's kernels have given the reference's results on small inputs.
    /// If they don't, the error is `BackendFailed`. It also has to leave some memory free.
    pub async fn checked(cuda: &Cuda, plan: Arc<Plan>) -> Result<Self> {
        let backend = Self::new(cuda, Arc::clone(&plan))?;
        if cuda.free_memory()? < HEADROOM {
            let message = "the model fills the GPU; use a shorter context or a smaller model";
            return Err(Code::OutOfMemory.error(message));
        }
        let cuda = &cuda.for_the_self_check();
        let create = async |plan| Ok(Box::new(Self::new(cuda, plan)?) as Box<dyn Backend>);
        tokenrail_conformance::check_quickly(&plan, create).await?;
        Ok(backend)
    }

    fn launches(&self, extent: Extent, ops: Range<usize>) -> Result<Vec<Launch>> {
        Lowering::of(&self.cuda, &self.plan, &self.storage, extent, ops)
    }

    /// Forgets the last step, and checks and sends the data of the next.
    fn begin(&mut self, step: Step<'_>) -> Result<()> {
        self.unread = Some(0);
        self.steps.advance();
        self.plan.check_step(step)?;
        self.rooms.check_step(step)?;
        let records = records::of(&self.plan, &self.rooms, step);
        (self.stream).send(&self.storage.records, 0, bytemuck::cast_slice(&records))
    }

    /// Launches some ops of a step that has begun, with no graph.
    fn run_ops(&mut self, step: Step<'_>, ops: Range<usize>) -> Result<()> {
        let (extent, is_first) = ([step.rows.len(), step.outputs.len()], ops.start == 0);
        self.stream.launch(self.launches(extent, ops)?)?;
        if let Some(input) = self.plan.input().filter(|_| is_first) {
            for Ready { row, values } in step.ready {
                let bytes: &[u8] = bytemuck::cast_slice(values);
                let offset = *row as usize * bytes.len();
                (self.stream).write(&self.storage.buffers[input.0], offset, bytes)?;
            }
        }
        Ok(())
    }

    /// Launches all the ops of a step that has begun.
    fn run(&mut self, step: Step<'_>) -> Result<()> {
        let (extent, ops) = (
            [step.rows.len(), step.outputs.len()],
            self.plan.ops_of(step),
        );
        if !step.ready.is_empty() {
            self.run_ops(step, ops.start..ops.start + 1)?;
            return self.run_ops(step, ops.start + 1..ops.end);
        }
        if !self.cuda.graphs || extent.iter().any(|&rows| rows > MOST_GRAPH_ROWS) {
            return self.run_ops(step, ops);
        }
        let key = (extent, ops.clone());
        if !self.graphs.contains_key(&key) {
            let graph = self.stream.capture(self.launches(extent, ops)?);
            let graph = graph.map_err(|error| error.followed_by("Or try `--no-graphs`"))?;
            self.graphs.insert(key.clone(), Rc::new(graph));
        }
        self.stream.replay(&self.graphs[&key])
    }

    fn read_rows(&mut self, buffer: BufferId, rows: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; rows * self.plan[buffer].width];
        let bytes = bytemuck::cast_slice_mut(&mut values);
        self.stream
            .read(&self.storage.buffers[buffer.0], 0, bytes)?;
        Ok(values)
    }

    fn read_output(&mut self, rows: usize) -> Result<()> {
        let (buffer, len) = (self.plan.output, rows * self.plan[self.plan.output].width);
        self.output_len = 0;
        let bytes = bytemuck::cast_slice_mut(&mut self.output.values()[..len]);
        self.stream
            .read(&self.storage.buffers[buffer.0], 0, bytes)?;
        self.output_len = len;
        Ok(())
    }
}

impl Backend for CudaBackend {
    fn traits(&self) -> Traits {
        Traits {
            rounding: Rounding::Inputs,
            rewind: None,
        }
    }

    fn write_weight(&mut self, id: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        if self.plan.check_rows(id, first_row, bytes)? == 0 {
            return Ok(());
        }
        let weight = &self.plan[id];
        let offset = first_row * weights::row_bytes(weight);
        let packed = weights::repack(weight, bytes);
        (self.stream).write(&self.storage.weights[id.0], offset, &packed)
    }

    fn read_on_demand(&mut self, _: WeightId, _: RowSource) -> bool {
        false
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        let target = &self.storage.buffers[buffer.0];
        self.stream.write(target, 0, bytemuck::cast_slice(values))
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        self.begin(step)?;
        self.run(step)?;
        self.unread = Some(step.outputs.len());
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        let waited = match self.unread.take() {
            Some(rows) => self.read_output(rows),
            None => self.stream.wait(),
        };
        Box::pin(ready(
            waited.map(|()| &self.output.values()[..self.output_len]),
        ))
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        Some(self)
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        self.choosing.is_some().then_some(self)
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self)
    }
}

impl Probe for CudaBackend {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        self.plan.check_op(step, op)?;
        self.begin(step)?;
        self.run_ops(step, op..op + 1)
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        Box::pin(ready(self.read_rows(buffer, rows)))
    }

    fn read_cache(
        &mut self,
        id: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        let (shape, size) = (self.plan[id], self.plan[id].slot_bytes() as usize);
        let mut bytes = vec![0; slots.len() * size];
        let offset = self.rooms.place(slots.start) * size;
        let read = (self.stream).read(&self.storage.caches[id.0], offset, &mut bytes);
        let slots = bytes.chunks(size).map(|slot| cache::decode(shape, slot));
        Box::pin(ready(read.map(|()| slots.collect())))
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        let mut values = vec![0.0; self.plan[state]];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        let offset = cell as usize * bytes.len();
        let read = (self.stream).read(&self.storage.states[state.0], offset, bytes);
        Box::pin(ready(read.map(|()| values)))
    }
}
