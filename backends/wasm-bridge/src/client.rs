//! The end that the engine holds.

use std::future::ready;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokenrail_error::{Code, Result};
use tokenrail_plan::{
    Backend, BufferId, CacheId, Chooser, Keeper, LocalFuture, Piece, Plan, Probe, Rounding,
    RowSource, Slot, StateId, Step, Traits, WeightId,
};

use crate::{Call, SentStep};

/// A step of more rows runs an op at a time, so that the host can be heard in the middle of it.
const SHORT_STEP: usize = 16;

/// The way to a [`Server`](crate::Server).
pub trait Transport {
    /// Has the server carry out a message, and puts what it gives in place of `reply`.
    fn call(&self, message: &[u8], payload: &[u8], reply: &mut Vec<f32>) -> Result<()>;

    /// Between two ops of a long step, lets the host have a turn if it has waited long for one.
    /// Dropping the future of [`Backend::finish`] here gives the step up.
    fn pause(&self) -> LocalFuture<'_, ()>;
}

/// Stands for a CPU back end that a server holds.
pub struct Client<T: Transport> {
    transport: T,
    id: u32,
    plan: Arc<Plan>,
    reply: Vec<f32>,
    /// A long step that has been submitted, and runs when it is awaited or before any other call.
    due: Option<SentStep<'static>>,
}

impl<T: Transport> Client<T> {
    /// Has the server make a back end for a plan.
    pub fn new(transport: T, plan: Arc<Plan>) -> Result<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let mut client = Self {
            transport,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            plan: Arc::clone(&plan),
            reply: Vec::new(),
            due: None,
        };
        client.send(Call::Create(plan), &[])?;
        Ok(client)
    }

    fn send(&mut self, call: Call<'_>, payload: &[u8]) -> Result<()> {
        if let Some(step) = self.due.take() {
            for op in self.rest_of(step.step()) {
                self.submit_op(step.step(), op)?;
            }
        }
        self.reply.clear();
        let message = postcard::to_allocvec(&(self.id, call));
        let message = message.map_err(|_| Code::Internal.error("a call could not be written"))?;
        self.transport.call(&message, payload, &mut self.reply)
    }

    /// The ops of a long step, after its first.
    fn rest_of(&self, step: Step<'_>) -> Range<usize> {
        match step.outputs.is_empty() {
            true => 1..self.plan.body.len(),
            false => 1..self.plan.ops_of(step).end,
        }
    }

    async fn run_with_pauses(&mut self, step: Step<'_>) -> Result<()> {
        for op in self.rest_of(step) {
            self.transport.pause().await;
            self.submit_op(step, op)?;
        }
        self.send(Call::ReadBuffer(self.plan.output, step.outputs.len()), &[])
    }
}

impl<T: Transport> Backend for Client<T> {
    fn traits(&self) -> Traits {
        Traits {
            rounding: Rounding::Inputs,
            rewind: None,
        }
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.send(Call::WriteWeight(weight, first_row), bytes)
    }

    fn read_on_demand(&mut self, _: WeightId, _: RowSource) -> bool {
        false
    }

    fn write_rows(&mut self, _: BufferId, _: &[f32]) -> Result<()> {
        Err(Code::Internal.error("the CPU back end takes no activations"))
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        if step.rows.len() <= SHORT_STEP || step.is_draft {
            return self.send(Call::Run(SentStep::new(step), (step.wanted)()), &[]);
        }
        // The first op has the step checked, and is the only one that takes ready rows.
        self.submit_op(step, 0)?;
        self.due = Some(SentStep::new(Step { ready: &[], ..step }).into_owned());
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async {
            if let Some(due) = self.due.take() {
                self.run_with_pauses(due.step()).await?;
            }
            Ok(&self.reply[..])
        })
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

impl<T: Transport> Keeper for Client<T> {
    fn most_slots(&mut self, spare_bytes: u64, sequences: usize) -> usize {
        self.plan.slots_within(spare_bytes, sequences)
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        Box::pin(ready(self.send(Call::Resize(rooms.into()), &[])))
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        let sent = self.send(Call::CopySlots(from, count, to), &[]);
        sent.is_ok() && self.reply.pop().is_some()
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        let sent = self.send(Call::ReadPieces(pieces.into()), &[]);
        let words = std::mem::take(&mut self.reply);
        Box::pin(ready(sent.map(|()| bytemuck::cast_slice(&words).to_vec())))
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        self.send(Call::WritePieces(pieces.into()), bytes)
    }
}

impl<T: Transport> Probe for Client<T> {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        self.send(Call::RunOp(SentStep::new(step), op), &[])
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        let sent = self.send(Call::ReadBuffer(buffer, rows), &[]);
        Box::pin(ready(sent.map(|()| std::mem::take(&mut self.reply))))
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        let width = self.plan[cache].width();
        let sent = self.send(Call::ReadCache(cache, slots), &[]);
        let slots = std::mem::take(&mut self.reply);
        let slots = slots.chunks_exact(2 * width).map(|slot| Slot {
            key: slot[..width].to_vec(),
            value: slot[width..].to_vec(),
        });
        Box::pin(ready(sent.map(|()| slots.collect())))
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        let sent = self.send(Call::ReadState(state, cell), &[]);
        Box::pin(ready(sent.map(|()| std::mem::take(&mut self.reply))))
    }
}

impl<T: Transport> Drop for Client<T> {
    fn drop(&mut self) {
        self.due = None;
        // A server that can't be reached has nothing left to free.
        drop(self.send(Call::Free, &[]));
    }
}
