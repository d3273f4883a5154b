//! The end that holds the back ends.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Keeper, LocalFuture, Plan, Probe, Step};

use crate::{Call, Message};

/// Carries out clients' messages, on back ends that finish their work without waiting.
#[derive(Default)]
pub struct Server {
    backends: Vec<(u32, Box<dyn Backend>)>,
}

impl Server {
    /// Gives the reply to one message. `create` makes a back end, if the message asks for one.
    // Were it generic, its caller would compile the parser of plans for speed and not for size.
    pub fn serve(
        &mut self,
        message: &[u8],
        payload: &[u8],
        create: &dyn Fn(Arc<Plan>) -> Result<Box<dyn Backend>>,
    ) -> Result<Cow<'_, [f32]>> {
        let (id, call): Message<'_> = postcard::from_bytes(message)
            .map_err(|_| Code::Internal.error("the CPU module is from another version"))?;
        match call {
            Call::Create(plan) => self.backends.push((id, create(plan)?)),
            Call::Free => self.backends.retain(|&(other, _)| other != id),
            Call::WriteWeight(weight, row) => self.get(id)?.write_weight(weight, row, payload)?,
            Call::Run(step, wanted) => {
                let (backend, wanted) = (self.get(id)?, Cell::new(wanted));
                backend.submit(Step {
                    wanted: &|| wanted.take(),
                    ..step.step()
                })?;
                return now(backend.finish()).map(Cow::from);
            }
            Call::CopySlots(from, count, to) => {
                let could = self.keeper(id)?.copy_slots(from, count, to);
                return Ok(vec![1.0; could.into()].into());
            }
            Call::Resize(rooms) => now(self.keeper(id)?.resize(&rooms))?,
            Call::ReadPieces(pieces) => {
                let bytes = now(self.keeper(id)?.read(&pieces))?;
                return Ok(bytemuck::pod_collect_to_vec(&bytes).into());
            }
            Call::WritePieces(pieces) => self.keeper(id)?.write(&pieces, payload)?,
            Call::RunOp(step, op) => self.probe(id)?.submit_op(step.step(), op)?,
            Call::ReadBuffer(buffer, rows) => {
                return now(self.probe(id)?.read_buffer(buffer, rows)).map(Cow::from);
            }
            Call::ReadState(state, cell) => {
                return now(self.probe(id)?.read_state(state, cell)).map(Cow::from);
            }
            Call::ReadCache(cache, slots) => {
                let slots = now(self.probe(id)?.read_cache(cache, slots))?.into_iter();
                return Ok(slots.flat_map(|s| [s.key, s.value]).flatten().collect());
            }
        }
        Ok(Cow::default())
    }

    fn get(&mut self, id: u32) -> Result<&mut Box<dyn Backend>> {
        let found = self.backends.iter_mut().find(|(other, _)| *other == id);
        let found = found.map(|(_, backend)| backend);
        found.ok_or_else(|| Code::Internal.error("there is no such back end"))
    }

    fn keeper(&mut self, id: u32) -> Result<&mut dyn Keeper> {
        let keeper = self.get(id)?.keeper();
        keeper.ok_or_else(|| Code::Internal.error("the back end keeps nothing"))
    }

    fn probe(&mut self, id: u32) -> Result<&mut dyn Probe> {
        let probe = self.get(id)?.probe();
        probe.ok_or_else(|| Code::Internal.error("the back end can't be traced"))
    }
}

fn now<T>(mut future: LocalFuture<'_, Result<T>>) -> Result<T> {
    match future
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
    {
        Poll::Ready(result) => result,
        Poll::Pending => Err(Code::Internal.error("the back end has to be waited for")),
    }
}
