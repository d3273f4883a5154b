//! The interpreter as a back end, with all the weights in memory.

use std::future::ready;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokenrail_error::{Code, Result};

use crate::{
    Backend, BufferId, CacheId, Chooser, Interpreter, Keeper, LocalFuture, Op, Piece, Plan, Probe,
    Rooms, Rounding, RowSource, Slot, StateId, Step, Traits, Weight, WeightId, WeightRows,
};

/// The back end that all others are compared with. It is slow.
#[derive(Debug)]
pub struct Reference {
    plan: Arc<Plan>,
    interpreter: Interpreter,
    rooms: Rooms,
    weights: Held,
    output: Vec<f32>,
}

/// Each weight's bytes, and the bytes in one of its rows.
#[derive(Debug)]
struct Held(Vec<(Vec<u8>, usize)>);

impl WeightRows for Held {
    fn read<'a>(
        &'a mut self,
        weight: WeightId,
        rows: Range<usize>,
        take: &'a mut dyn FnMut(&[u8]),
    ) -> LocalFuture<'a, Result<()>> {
        let (bytes, row_bytes) = &self.0[weight.0];
        take(&bytes[rows.start * row_bytes..rows.end * row_bytes]);
        Box::pin(ready(Ok(())))
    }
}

impl Reference {
    /// A back end whose weights are all zero until they are written.
    pub fn new(plan: Arc<Plan>) -> Self {
        let zeros = |weight: &Weight| (vec![0; weight.bytes() as usize], weight.row_bytes());
        Self {
            interpreter: Interpreter::new(Arc::clone(&plan)),
            rooms: Rooms::new(&plan),
            weights: Held(plan.weights.iter().map(zeros).collect()),
            output: Vec::new(),
            plan,
        }
    }

    /// Goes through the values of some pieces in order. Those that were never written are zero.
    fn visit(&mut self, pieces: &[Piece], each: &mut dyn FnMut(&mut f32)) {
        let mut visit = |values: &mut Vec<f32>, len| {
            values.resize(len, 0.0);
            values.iter_mut().for_each(&mut *each);
        };
        for piece in pieces {
            match *piece {
                Piece::Cell(state, cell) => {
                    let values = &mut self.interpreter.states[state.0][cell as usize];
                    visit(values, self.plan[state]);
                }
                Piece::Slots(id, ref slots) => {
                    let (cache, width) =
                        (&mut self.interpreter.caches[id.0], self.plan[id].width());
                    cache.resize(cache.len().max(slots.end), Slot::default());
                    for slot in &mut cache[slots.clone()] {
                        visit(&mut slot.key, width);
                        visit(&mut slot.value, width);
                    }
                }
            }
        }
    }

    fn run(&mut self, op: &Op, step: Step<'_>) -> Result<()> {
        let running = pin!(self.interpreter.run(op, step, &mut self.weights));
        match running.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(Code::Internal.error("weights in memory were waited for")),
        }
    }
}

impl Backend for Reference {
    fn traits(&self) -> Traits {
        Traits {
            rounding: Rounding::None,
            rewind: None,
        }
    }

    fn write_weight(&mut self, weight: WeightId, first_row: usize, bytes: &[u8]) -> Result<()> {
        self.plan.check_rows(weight, first_row, bytes)?;
        let (held, row_bytes) = &mut self.weights.0[weight.0];
        held[first_row * *row_bytes..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read_on_demand(&mut self, _: WeightId, _: RowSource) -> bool {
        false
    }

    fn write_rows(&mut self, _: BufferId, _: &[f32]) -> Result<()> {
        Err(Code::Internal.error("the reference takes no activations"))
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        self.output.clear();
        plan.check_step(step)?;
        self.rooms.check_step(step)?;
        let [body, head] = plan.stages(step);
        body.iter().try_for_each(|op| self.run(op, step))?;
        if !step.outputs.is_empty() {
            let rows = &Vec::from_iter(step.output_rows());
            let step = Step { rows, ..step };
            head.iter().try_for_each(|op| self.run(op, step))?;
            self.output = self.interpreter.buffers[plan.output.0].concat();
        }
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(ready(Ok(self.output.as_slice())))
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

/// Its pieces are `f32`s.
impl Keeper for Reference {
    fn most_slots(&mut self, _: u64, _: usize) -> usize {
        usize::MAX
    }

    fn resize<'a>(&'a mut self, rooms: &'a [usize]) -> LocalFuture<'a, Result<()>> {
        let resized = self.rooms.vacate(rooms).map(|[before, after]| {
            // So that whoever counts on what it gave up is found out.
            for (before, after) in before.slots().zip(after.slots()) {
                for cache in &mut self.interpreter.caches {
                    let lost = cache.iter_mut().take(before.end).skip(after.end);
                    lost.for_each(|slot| slot.value.fill(f32::NAN));
                }
            }
            self.rooms = after;
        });
        Box::pin(ready(resized))
    }

    fn copy_slots(&mut self, from: usize, count: usize, to: Range<usize>) -> bool {
        let can = self.rooms.can_copy(from, count, &to);
        for cache in self.interpreter.caches.iter_mut().filter(|_| can) {
            cache.resize(cache.len().max(to.end).max(from + count), Slot::default());
            (0..count).for_each(|slot| cache[to.start + slot] = cache[from + slot].clone());
        }
        can
    }

    fn read<'a>(&'a mut self, pieces: &'a [Piece]) -> LocalFuture<'a, Result<Vec<u8>>> {
        let read = self.rooms.check_pieces(pieces).map(|()| {
            let mut bytes = Vec::new();
            self.visit(pieces, &mut |value| bytes.extend(value.to_le_bytes()));
            bytes
        });
        Box::pin(ready(read))
    }

    fn write(&mut self, pieces: &[Piece], bytes: &[u8]) -> Result<()> {
        self.rooms.check_pieces(pieces)?;
        let mut values = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        self.visit(pieces, &mut |value| {
            *value = values.next().unwrap_or(f32::NAN)
        });
        Ok(())
    }
}

impl Probe for Reference {
    fn submit_op(&mut self, step: Step<'_>, op: usize) -> Result<()> {
        let plan = Arc::clone(&self.plan);
        self.output.clear();
        let checked = plan.check_op(step, op)?;
        let selected = Vec::from_iter(step.output_rows());
        let rows = if op < plan.body.len() {
            step.rows
        } else {
            &selected
        };
        self.run(checked, Step { rows, ..step })
    }

    fn read_buffer(&mut self, buffer: BufferId, rows: usize) -> LocalFuture<'_, Result<Vec<f32>>> {
        let values = self.interpreter.buffers[buffer.0][..rows].concat();
        Box::pin(ready(Ok(values)))
    }

    fn read_cache(
        &mut self,
        cache: CacheId,
        slots: Range<usize>,
    ) -> LocalFuture<'_, Result<Vec<Slot>>> {
        Box::pin(ready(Ok(self.interpreter.caches[cache.0][slots].to_vec())))
    }

    fn read_state(&mut self, state: StateId, cell: u32) -> LocalFuture<'_, Result<Vec<f32>>> {
        let values = self.interpreter.states[state.0][cell as usize].clone();
        Box::pin(ready(Ok(values)))
    }
}
