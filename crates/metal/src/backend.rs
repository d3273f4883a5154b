//! The [`Backend`] itself, over the little that it needs of a device.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::ready;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::cast_slice;
use tokenrail_dispatch::{Allocation, Memory, Program, Region, Tuning};
use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, CacheId, LocalFuture, Plan, Probe, Slot, StateId, Step, WeightId,
};
use tokenrail_shaders::{Kernel, Matmul, Matvec, Variants};

use crate::Metal;
use crate::call::{Argument, arguments};
use crate::translate::{Translation, translate};

/// A GPU. Tests have one that isn't Apple's.
pub(crate) trait Device: 'static {
    type Pipeline;
    type Queue: Queue<Self::Pipeline>;

    fn abilities(&self) -> Abilities;
    fn compile(&self, kernel: &Kernel, translation: &Translation) -> Result<Self::Pipeline>;
    /// Makes a buffer of zeros for each allocation.
    fn queue(&self, allocations: &[Allocation]) -> Result<Self::Queue>;
}

pub(crate) struct Abilities {
    pub(crate) has_simd_sums: bool,
    pub(crate) max_buffer: u64,
    /// What can still be allocated before the system starts to page.
    pub(crate) free_bytes: u64,
}

/// One back end's buffers, which the host and the GPU share and take turns with.
pub(crate) trait Queue<P> {
    type Buffer: AsMut<[u8]>;

    /// Starts one command buffer, in which each call runs with so many threadgroups.
    fn start(&mut self, launches: &[(&Call<P>, [u32; 3])]) -> Result<()>;
    /// Waits until the GPU is done with the buffers. A failure is reported once.
    fn settled(&mut self) -> Result<&mut [Self::Buffer]>;
}

pub(crate) struct Compiled<P> {
    pub(crate) translation: Translation,
    pub(crate) pipeline: P,
}

/// A dispatch, ready to be encoded.
pub(crate) struct Call<P> {
    pub(crate) kernel: Rc<Compiled<P>>,
    pub(crate) arguments: Vec<Argument>,
}

impl Abilities {
    pub(crate) fn tuning(&self) -> Tuning {
        Tuning {
            variants: Variants {
                matvec: Matvec {
                    packed_dots: false,
                    subgroups: self.has_simd_sums,
                },
                matmul: Matmul::Floats,
            },
            max_binding: self.max_buffer,
            max_shard: u64::MAX,
            memory_is_short: false,
            // As many as wgpu asks of Metal.
            max_groups: u16::MAX.into(),
            // macOS ends a command buffer that keeps the screen waiting. Decoding is never cut.
            budget: 1 << 34,
        }
    }
}

impl Metal {
    /// Its back ends share their pipelines, so a self-check has next to nothing to compile.
    pub(crate) fn on<D: Device>(name: String, device: D) -> Self {
        let compiled = RefCell::default();
        let create = move |plan| {
            let backend = MetalBackend::new(&device, &mut compiled.borrow_mut(), plan)?;
            Ok(Box::new(backend) as Box<dyn Backend>)
        };
        let create = Box::new(create);
        Self { name, create }
    }
}

struct MetalBackend<D: Device> {
    program: Program,
    /// One for each of the program's dispatches.
    calls: Vec<Call<D::Pipeline>>,
    queue: D::Queue,
    /// Rows of output that the last step makes.
    outputs: usize,
    values: Vec<f32>,
}

impl<D: Device> MetalBackend<D> {
    fn new(
        device: &D,
        compiled: &mut HashMap<Kernel, Rc<Compiled<D::Pipeline>>>,
        plan: Arc<Plan>,
    ) -> Result<Self> {
        let abilities = device.abilities();
        let program = Program::new(plan, abilities.tuning())?;
        // Metal would hand out more than it can keep resident, and fail or crawl in the first step.
        let needed: u64 = program.allocations.iter().map(|a| a.bytes).sum();
        if needed > abilities.free_bytes {
            let [needed, free] = [needed, abilities.free_bytes].map(|bytes| bytes >> 20);
            return Err(Code::OutOfMemory.error(format!(
                "the model needs {needed} MiB of GPU memory, and {free} MiB are free; use a smaller \
                 or more quantised model, a shorter context, or the cpu back end"
            )));
        }
        let mut calls = Vec::new();
        for dispatch in &program.dispatches {
            let kernel = match compiled.get(&dispatch.kernel) {
                Some(kernel) => Rc::clone(kernel),
                None => {
                    let kernel = compile(device, &dispatch.kernel);
                    let kernel =
                        kernel.map_err(|error| error.at(format!("{:?}", dispatch.kernel)))?;
                    compiled.insert(dispatch.kernel.clone(), Rc::clone(&kernel));
                    kernel
                }
            };
            let arguments = arguments(dispatch, &kernel.translation, &program.allocations)?;
            calls.push(Call { kernel, arguments });
        }
        Ok(Self {
            queue: device.queue(&program.allocations)?,
            program,
            calls,
            outputs: 0,
            values: Vec::new(),
        })
    }

    /// Starts a step, or `only` one op of it.
    fn start(&mut self, step: Step<'_>, only: Option<usize>) -> Result<()> {
        let submissions = self.program.schedule(step, only)?;
        self.outputs = 0;
        for submission in submissions {
            let words = cast_slice(&submission.words);
            write(self.queue.settled()?, Program::STEP, 0, words);
            let launches = submission.launches.iter();
            let launches = launches.map(|launch| (&self.calls[launch.dispatch], launch.groups));
            self.queue.start(&launches.collect::<Vec<_>>())?;
        }
        self.outputs = only.map_or(step.outputs.len(), |_| 0);
        Ok(())
    }

    /// Waits, and gives these regions end to end.
    fn read(&mut self, regions: &[Region]) -> Result<Vec<f32>> {
        let buffers = self.queue.settled().inspect_err(|_| self.outputs = 0)?;
        let mut values = Vec::new();
        for Region { memory, bytes } in regions {
            let held = buffers[memory.0].as_mut();
            let held = held.get(bytes.start as usize..bytes.end as usize);
            let held = held.ok_or_else(|| Code::Internal.error("a read is outside its buffer"))?;
            values.extend(held.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        }
        Ok(values)
    }
}

fn compile<D: Device>(device: &D, kernel: &Kernel) -> Result<Rc<Compiled<D::Pipeline>>> {
    let translation = translate(kernel)?;
    Ok(Rc::new(Compiled {
        pipeline: device.compile(kernel, &translation)?,
        translation,
    }))
}

fn write(buffers: &mut [impl AsMut<[u8]>], memory: Memory, offset: u64, bytes: &[u8]) {
    buffers[memory.0].as_mut()[offset as usize..][..bytes.len()].copy_from_slice(bytes);
}

impl<D: Device> Backend for MetalBackend<D> {
    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        let buffers = self.queue.settled()?;
        let write = &mut |memory, offset, bytes: &[u8]| write(buffers, memory, offset, bytes);
        self.program.write_weight(weight, first_row, bytes, write)
    }

    fn write_rows(&mut self, buffer: BufferId, values: &[f32]) -> Result<()> {
        let memory = self.program.room_for(buffer, values)?;
        write(self.queue.settled()?, memory, 0, cast_slice(values));
        Ok(())
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        self.start(step, None)
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            let output = self.program.rows(self.program.plan.output, self.outputs);
            self.values = self.read(&[output])?;
            Ok(self.values.as_slice())
        })
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self)
    }
}

impl<D: Device> Probe for MetalBackend<D> {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        self.start(step, Some(op))
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        let region = self.program.rows(buffer, rows);
        Box::pin(ready(self.read(&[region])))
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        let region = self.program.cell(state, cell);
        Box::pin(ready(self.read(&[region])))
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        let pages = self.program.slots(cache, slots);
        let contents = self.read(&pages.regions());
        Box::pin(ready(contents.map(|contents| pages.decode(&contents))))
    }
}
