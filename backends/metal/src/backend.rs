//! Executes a program, over the little that it needs of a device.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use tokenrail_dispatch::{
    Allocation, Executor, Fetch, Launch, Memory, Program, Region, Runner, Tuning,
};
use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Plan};
use tokenrail_shaders::{Kernel, Matmul, Matvec, Variants};

use crate::Metal;
use crate::call::{Argument, arguments};
use crate::translate::{Translation, translate};

/// A GPU. Tests have one that isn't Apple's.
pub(crate) trait Device: 'static {
    type Pipeline: 'static;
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
    /// Makes one more buffer of zeros, to take the place of another.
    fn buffer(&self, allocation: &Allocation) -> Result<Self::Buffer>;
    /// As [`Abilities::free_bytes`].
    fn free_bytes(&self) -> u64;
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
                    prepared: false,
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
            let backend = MetalExecutor::runner(&device, &mut compiled.borrow_mut(), plan)?;
            Ok(Box::new(backend) as Box<dyn Backend>)
        };
        let create = Box::new(create);
        Self { name, create }
    }
}

struct MetalExecutor<D: Device> {
    /// One for each of the program's dispatches.
    calls: Vec<Call<D::Pipeline>>,
    shared: Rc<RefCell<Shared<D>>>,
}

type Answer = Rc<Cell<Option<Result<Vec<u8>>>>>;

/// What a fetch needs too.
struct Shared<D: Device> {
    queue: D::Queue,
    /// The fetch that waits for the command buffer in flight.
    due: Option<(Vec<Region>, Answer)>,
}

impl<D: Device> Shared<D> {
    /// Answers the fetch that is due, if one is, before anything can change what it reads.
    fn answer(&mut self) {
        if let Some((regions, answer)) = self.due.take() {
            answer.set(Some(self.read(&regions)));
        }
    }

    fn read(&mut self, regions: &[Region]) -> Result<Vec<u8>> {
        let (buffers, mut contents) = (self.queue.settled()?, Vec::new());
        for Region { memory, bytes } in regions {
            let held = buffers[memory.0].as_mut();
            let held = held.get(bytes.start as usize..bytes.end as usize);
            contents
                .extend(held.ok_or_else(|| Code::Internal.error("a read is outside its buffer"))?);
        }
        Ok(contents)
    }
}

impl<D: Device> MetalExecutor<D> {
    fn runner(
        device: &D,
        compiled: &mut HashMap<Kernel, Rc<Compiled<D::Pipeline>>>,
        plan: Arc<Plan>,
    ) -> Result<Runner<Self>> {
        let abilities = device.abilities();
        let bytes = |program: &Program| program.allocations.iter().map(|a| a.bytes).sum::<u64>();
        let mut tuning = abilities.tuning();
        let mut program = Program::new(Arc::clone(&plan), tuning)?;
        if bytes(&program) > abilities.free_bytes {
            tuning.memory_is_short = true;
            program = Program::new(plan, tuning)?;
        }
        // Metal would hand out more than it can keep resident, and fail or crawl in the first step.
        let needed = bytes(&program);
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
        let queue = device.queue(&program.allocations)?;
        let shared = Rc::new(RefCell::new(Shared { queue, due: None }));
        Ok(Runner::new(program, Self { calls, shared }))
    }
}

fn compile<D: Device>(device: &D, kernel: &Kernel) -> Result<Rc<Compiled<D::Pipeline>>> {
    let translation = translate(kernel)?;
    Ok(Rc::new(Compiled {
        pipeline: device.compile(kernel, &translation)?,
        translation,
    }))
}

impl<D: Device> Executor for MetalExecutor<D> {
    /// The host reads logits where they lie, and has to wait before it writes the next step.
    fn depth(&self) -> usize {
        1
    }

    fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut shared = self.shared.borrow_mut();
        shared.answer();
        let buffer = shared.queue.settled()?[memory.0].as_mut();
        buffer[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn upload(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write(memory, offset, bytes)
    }

    fn free_bytes(&self) -> Option<u64> {
        Some(self.shared.borrow().queue.free_bytes())
    }

    fn replace(
        &mut self,
        memory: Memory,
        new: &Allocation,
        kept: &[(Range<u64>, u64)],
    ) -> Result<()> {
        let mut shared = self.shared.borrow_mut();
        shared.answer();
        let mut new = shared.queue.buffer(new)?;
        let old = &mut shared.queue.settled()?[memory.0];
        for (bytes, offset) in kept {
            let bytes = &old.as_mut()[bytes.start as usize..bytes.end as usize];
            new.as_mut()[*offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        *old = new;
        Ok(())
    }

    fn rebind(&mut self, program: &Program) -> Result<()> {
        for (call, dispatch) in self.calls.iter_mut().zip(&program.dispatches) {
            call.arguments = arguments(dispatch, &call.kernel.translation, &program.allocations)?;
        }
        Ok(())
    }

    fn run(&mut self, launches: &[Launch]) -> Result<()> {
        let mut shared = self.shared.borrow_mut();
        shared.answer();
        let call = |launch: &Launch| (&self.calls[launch.dispatch], launch.groups);
        shared
            .queue
            .start(&Vec::from_iter(launches.iter().map(call)))
    }

    fn run_and_fetch(&mut self, launches: &[Launch], regions: &[Region]) -> Result<Fetch> {
        self.run(launches)?;
        let (shared, answer) = (Rc::clone(&self.shared), Answer::default());
        shared.borrow_mut().due = Some((regions.to_vec(), Rc::clone(&answer)));
        Ok(Box::pin(async move {
            shared.borrow_mut().answer();
            (answer.take()).unwrap_or_else(|| Err(Code::Internal.error("a fetch was lost")))
        }))
    }
}
