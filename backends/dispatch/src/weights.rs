//! Weights on the device: split by rows into shards that fit a binding, and filled piece by piece.

use std::ops::Range;

use tokenrail_error::{Code, Result, USE_THE_CPU};
use tokenrail_plan::{Experts, Op, Plan, Weight, WeightId};
use tokenrail_shaders::{BAND_ROWS, NO_VECTOR, repack};

use crate::Tuning;
use crate::memory::{Allocator, Memory};

/// Copies bytes to an offset in a buffer.
type Write<'a> = &'a mut dyn FnMut(Memory, u64, &[u8]);

/// Some whole bands of a weight.
pub(crate) struct Shard {
    pub(crate) rows: Range<usize>,
    pub(crate) buffer: Memory,
    /// The first byte there. Only experts share a buffer.
    offset: u64,
}

/// One weight, in each form that an op reads.
#[derive(Default)]
pub(crate) struct Stored {
    /// Empty unless it is used as a matrix or a table.
    pub(crate) shards: Vec<Shard>,
    /// The buffer of all vectors and its first byte there, if it is used as gains or a bias.
    vector: Option<(Memory, u64)>,
    next_row: usize,
    /// Rows that have arrived, but don't yet make a band.
    waiting: Vec<u8>,
}

/// Every weight that an op uses.
pub(crate) struct Weights {
    /// One for each of the plan's.
    pub(crate) each: Vec<Stored>,
    /// All the gains and biases, end to end.
    pub(crate) vectors: Memory,
}

impl Weights {
    /// The quad at which a vector starts, as kernels want it.
    pub(crate) fn start_of(&self, vector: Option<WeightId>) -> u32 {
        let place = vector.and_then(|id| self.each[id.0].vector.as_ref());
        place.map_or(NO_VECTOR, |(_, offset)| (offset / 16) as u32)
    }
}

/// Makes room for them.
pub(crate) fn allocate(plan: &Plan, tuning: Tuning, memory: &mut Allocator) -> Result<Weights> {
    let max_shard = tuning.max_shard.min(memory.max_binding);
    let mut weights: Vec<Stored> = plan.weights.iter().map(|_| Stored::default()).collect();
    let ids: Vec<WeightId> = plan.ops().flat_map(Op::vectors).collect();
    let bytes: u64 = ids.iter().map(|&id| plan[id].bytes()).sum();
    let vectors = memory.buffer("the gains and biases", bytes)?;
    let mut offset = 0;
    for id in ids {
        weights[id.0].vector = Some((vectors, offset));
        offset += plan[id].bytes();
    }
    for op in plan.ops() {
        if let Op::Experts(experts) = op {
            allocate_banks(plan, experts, max_shard, &mut weights, memory)?;
        }
        for id in op.matrices() {
            let (weight, shards) = (&plan[id], &mut weights[id.0].shards);
            if !shards.is_empty() {
                continue;
            }
            for rows in split(weight, max_shard, tuning.max_groups)? {
                let bytes = rows.len().div_ceil(BAND_ROWS) as u64 * band_bytes(weight);
                let buffer = memory.buffer(&weight.name, bytes)?;
                shards.push(Shard {
                    rows,
                    buffer,
                    offset: 0,
                });
            }
        }
    }
    Ok(Weights {
        each: weights,
        vectors,
    })
}

/// Puts as many whole experts in each buffer as fit, and the same number for both banks.
fn allocate_banks(
    plan: &Plan,
    experts: &Experts,
    max_bytes: u64,
    weights: &mut [Stored],
    memory: &mut Allocator,
) -> Result<()> {
    let bytes = |id: WeightId| plan[id].rows.div_ceil(BAND_ROWS) as u64 * band_bytes(&plan[id]);
    let largest = experts.banks().map(|bank| bytes(bank[0])).fold(1, u64::max);
    let count = (max_bytes / largest).clamp(1, experts.bank.len() as u64) as usize;
    for ids in experts.banks().flat_map(|bank| bank.chunks(count)) {
        let (first, each) = (&plan[ids[0]], bytes(ids[0]));
        let buffer = memory.buffer(&first.name, each * ids.len() as u64)?;
        for (index, id) in (0..).zip(ids) {
            weights[id.0].shards = vec![Shard {
                rows: 0..first.rows,
                buffer,
                offset: index * each,
            }];
        }
    }
    Ok(())
}

fn band_bytes(weight: &Weight) -> u64 {
    BAND_ROWS as u64 * weight.row_bytes() as u64
}

/// The rows of each shard. A matvec needs a workgroup for each band of one.
fn split(weight: &Weight, max_bytes: u64, max_groups: u32) -> Result<Vec<Range<usize>>> {
    let band = band_bytes(weight);
    let height = (max_bytes / band).min(max_groups.into()) as usize * BAND_ROWS;
    if height == 0 {
        let message =
            format!("{BAND_ROWS} rows take {band} bytes, and this GPU binds at most {max_bytes}");
        let place = format!("tensor `{}`", weight.name);
        let error = Code::BackendUnavailable
            .error(message)
            .advising(USE_THE_CPU);
        return Err(error.at(place));
    }
    let shard = |start: usize| start..weight.rows.min(start + height);
    Ok((0..weight.rows).step_by(height).map(shard).collect())
}

impl Stored {
    /// Writes whole rows, which must follow those written before. Those of a band stay behind
    /// until it is complete.
    pub(crate) fn write(
        &mut self,
        write: Write<'_>,
        weight: &Weight,
        first_row: usize,
        mut bytes: &[u8],
    ) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if first_row != self.next_row {
            let error = Code::Internal.error("the rows came out of order");
            return Err(error.at(format!("tensor `{}`", weight.name)));
        }
        self.next_row += bytes.len() / weight.row_bytes();
        if let Some((vectors, offset)) = self.vector {
            write(vectors, offset, bytes);
        }
        if self.shards.is_empty() {
            return Ok(());
        }

        let band = band_bytes(weight) as usize;
        let mut bands = Vec::with_capacity(bytes.len() + 2 * band);
        let mut pack = |rows: &[u8]| repack(weight.format, weight.columns, rows, &mut bands);
        let mut waiting = std::mem::take(&mut self.waiting);
        if !waiting.is_empty() {
            let (missing, rest) = bytes.split_at(bytes.len().min(band - waiting.len()));
            waiting.extend_from_slice(missing);
            bytes = rest;
            if waiting.len() == band {
                pack(&std::mem::take(&mut waiting));
            }
        }
        let (whole, rest) = bytes.split_at(bytes.len() / band * band);
        pack(whole);
        waiting.extend_from_slice(rest);
        if self.next_row < weight.rows {
            self.waiting = waiting;
        } else if !waiting.is_empty() {
            waiting.resize(band, 0);
            pack(&waiting);
        }
        self.upload(write, band, first_row / BAND_ROWS, &bands);
        Ok(())
    }

    fn upload(&self, write: Write<'_>, band_bytes: usize, first_band: usize, bands: &[u8]) {
        for shard in &self.shards {
            let held = shard.rows.start / BAND_ROWS..shard.rows.end.div_ceil(BAND_ROWS);
            let start = held.start.max(first_band);
            let end = held.end.min(first_band + bands.len() / band_bytes);
            if start < end {
                let piece = (start - first_band) * band_bytes..(end - first_band) * band_bytes;
                let offset = (start - held.start) as u64 * band_bytes as u64;
                write(shard.buffer, shard.offset + offset, &bands[piece]);
            }
        }
    }
}
