//! Streaming a plan's weights into a back end, and reading part of one again afterwards.

use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Backend, Plan, WeightId};
use tokenrail_weights::{Files, RowReader, Verifying};

use crate::binding::{Binding, Bindings, constant, overlap};
use crate::blank::HoleFinder;
use crate::on_demand;

/// A GPU queue holds what is written to it until it is drained, so this bounds staging memory.
pub(crate) const BYTES_BETWEEN_WAITS: usize = 16 << 20;

/// Where in a model's files the weights of a plan are.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    /// The plan.
    pub plan: &'a Arc<Plan>,
    pub(crate) bindings: &'a Bindings,
    pub(crate) checks: bool,
}

impl Weights<'_> {
    /// Gives the bytes of any tensor that is for the host, and so makes no weight.
    pub(crate) async fn write(
        self,
        files: &mut impl Files,
        backend: &mut dyn Backend,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<u8>> {
        let tensors = &self.bindings.tensors;
        let total = tensors.iter().map(|b| b.tensor.bytes).sum();
        let (mut done, mut queued) = (0, 0);
        let mut holes = HoleFinder::default();
        for &(weight, ones) in &self.bindings.constants {
            backend.write_weight(weight, 0, &constant(&self.plan[weight], ones))?;
        }
        let offer = |binding| on_demand::offer(binding, files, backend, self.checks);
        let left_in_file: Vec<bool> = tensors.iter().map(offer).collect();
        let files = &mut Verifying::new(files);
        let (mut room, mut aside) = (Vec::new(), Vec::new());
        for (binding @ Binding { tensor, .. }, is_left) in tensors.iter().zip(left_in_file) {
            let (mut rows, weights) = match is_left {
                true => (
                    RowReader::new(tensor, tensor.format, 1).checked(self.checks),
                    &[][..],
                ),
                false => (binding.reader(tensor, self.checks), &binding.weights[..]),
            };
            while let Some((first, bytes)) = rows.next(files).await? {
                let bytes = binding.laid_out(bytes, &mut room);
                if binding.weights.is_empty() {
                    aside.extend_from_slice(bytes);
                }
                for (weight, own) in weights {
                    let start = first as u64 * binding.row_bytes() as u64;
                    let (offset, piece) = overlap(bytes, start, own);
                    if !piece.is_empty() {
                        let row = offset / self.plan[*weight].row_bytes() as u64;
                        backend.write_weight(*weight, row as usize, piece)?;
                    }
                }
                queued += bytes.len();
                if queued >= BYTES_BETWEEN_WAITS {
                    backend.finish().await?;
                    queued = 0;
                }
                progress(done + rows.bytes_read(), total);
            }
            if self.checks {
                holes.check(binding, &rows, files)?;
            }
            done += tensor.bytes;
        }
        files.finish().await?;
        backend.finish().await?;
        Ok(aside)
    }

    /// Gives `take` some rows of a weight in pieces, as they were written to the back
    /// end. They come from the files, so they owe nothing to what the back end made of them.
    pub async fn read_rows(
        self,
        files: &mut impl Files,
        weight: WeightId,
        rows: Range<usize>,
        take: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let shape = &self.plan[weight];
        if let Some(&(_, ones)) = self.bindings.constants.iter().find(|it| it.0 == weight) {
            take(&constant(shape, ones));
            return Ok(());
        }
        let found = self
            .bindings
            .find(weight)
            .filter(|_| rows.end <= shape.rows);
        let Some((binding, own)) = found else {
            return Err(Code::Internal.error("the model has no such rows"));
        };
        let at = |row: usize| own.start + row as u64 * shape.row_bytes() as u64;
        let mut take = |bytes: &[u8]| {
            take(bytes);
            Ok(())
        };
        (binding.read(files, at(rows.start)..at(rows.end), self.checks, &mut take)).await
    }
}
