//! Makes back ends on a device, and executes their programs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use tokenrail_dispatch::{Allocation, Executor, Fetch, Launch, Memory, Program, Region, Runner};
use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Plan};
use tokenrail_shaders::Kernel;

use crate::Metal;
use crate::call::arguments;
use crate::device::{Abilities, Call, Compiled, Device};
use crate::queue::{Answer, Queue};
use crate::translate::translate;

impl Metal {
    /// Its back ends share their pipelines, so a self-check has next to nothing to compile.
    pub(crate) fn on<D: Device>(name: String, device: D) -> Self {
        let uses_matrices = Cell::new(device.abilities().has_simd_matrices);
        let (device, compiled) = (Rc::new(device), RefCell::default());
        let create = move |plan, has_simd_matrices| {
            let abilities = Abilities {
                has_simd_matrices,
                ..device.abilities()
            };
            let backend =
                MetalExecutor::runner(&device, &abilities, &mut compiled.borrow_mut(), plan)?;
            Ok(Box::new(backend) as Box<dyn Backend>)
        };
        Self {
            name,
            create: Box::new(create),
            uses_matrices,
        }
    }
}

struct MetalExecutor<D: Device> {
    /// One for each of the program's dispatches.
    calls: Vec<Call<D>>,
    /// A fetch needs it too.
    queue: Rc<RefCell<Queue<D>>>,
}

impl<D: Device> MetalExecutor<D> {
    fn runner(
        device: &Rc<D>,
        abilities: &Abilities,
        compiled: &mut HashMap<Kernel, Rc<Compiled<D>>>,
        plan: Arc<Plan>,
    ) -> Result<Runner<Self>> {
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
                    let kernel = compile(device.as_ref(), &dispatch.kernel);
                    let kernel =
                        kernel.map_err(|error| error.at(format!("{:?}", dispatch.kernel)))?;
                    compiled.insert(dispatch.kernel.clone(), Rc::clone(&kernel));
                    kernel
                }
            };
            let arguments = arguments(dispatch, &kernel.translation, &program.allocations)?;
            calls.push(Call { kernel, arguments });
        }
        let queue = Rc::new(RefCell::new(Queue::new(device, &program.allocations)?));
        Ok(Runner::new(program, Self { calls, queue }))
    }

    fn start(&self, launches: &[Launch], fetch: Option<(&[Region], Answer)>) -> Result<()> {
        let call = |launch: &Launch| (&self.calls[launch.dispatch], launch.groups);
        let calls: Vec<_> = launches.iter().map(call).collect();
        self.queue.borrow_mut().start(&calls, fetch)
    }
}

fn compile<D: Device>(device: &D, kernel: &Kernel) -> Result<Rc<Compiled<D>>> {
    let translation = translate(kernel)?;
    Ok(Rc::new(Compiled {
        pipeline: device.compile(kernel, &translation)?,
        translation,
    }))
}

impl<D: Device> Executor for MetalExecutor<D> {
    fn depth(&self) -> usize {
        4
    }

    fn write(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        self.queue.borrow_mut().write(memory, offset, bytes)
    }

    /// No step runs while weights load, so they go straight to their place.
    fn upload(&mut self, memory: Memory, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut queue = self.queue.borrow_mut();
        queue.settled(memory)?[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn free_bytes(&self) -> Option<u64> {
        Some(self.queue.borrow().free_bytes())
    }

    fn replace(
        &mut self,
        memory: Memory,
        new: &Allocation,
        kept: &[(Range<u64>, u64)],
    ) -> Result<()> {
        self.queue.borrow_mut().replace(memory, new.bytes, kept)
    }

    fn rebind(&mut self, program: &Program) -> Result<()> {
        for (call, dispatch) in self.calls.iter_mut().zip(&program.dispatches) {
            call.arguments = arguments(dispatch, &call.kernel.translation, &program.allocations)?;
        }
        Ok(())
    }

    fn run(&mut self, launches: &[Launch]) -> Result<()> {
        self.start(launches, None)
    }

    fn run_and_fetch(&mut self, launches: &[Launch], regions: &[Region]) -> Result<Fetch> {
        let (queue, answer) = (Rc::clone(&self.queue), Answer::default());
        self.start(launches, Some((regions, Rc::clone(&answer))))?;
        Ok(Box::pin(
            async move { queue.borrow_mut().wait_for(&answer) },
        ))
    }
}
