//! Weights on the device: split by rows into shards that fit a binding, and filled piece by piece.

use std::ops::Range;

use tokenrail_error::{Code, Result};
use tokenrail_plan::{Plan, Weight};
use tokenrail_shaders::{BAND_ROWS, repack};
use wgpu::BufferUsages;

use crate::resources::Resources;

/// Some whole bands of a weight.
pub(crate) struct Shard {
    pub(crate) rows: Range<usize>,
    pub(crate) buffer: wgpu::Buffer,
}

/// One weight, in each form that an op reads.
#[derive(Default)]
pub(crate) struct Stored {
    /// Empty unless it is used as a matrix or a table.
    pub(crate) shards: Vec<Shard>,
    /// Its values as they came, if it is used as a norm's gains.
    pub(crate) gains: Option<wgpu::Buffer>,
    next_row: usize,
    /// Rows that have arrived, but don't yet make a band.
    waiting: Vec<u8>,
}

/// Makes room for every weight that an op uses, in shards of at most `max_shard` bytes.
pub(crate) fn allocate(plan: &Plan, max_shard: u64, gpu: &mut Resources) -> Result<Vec<Stored>> {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_DST;
    let mut weights: Vec<Stored> = plan.weights.iter().map(|_| Stored::default()).collect();
    for op in plan.ops() {
        let gains = op.input().and_then(|input| Some(input.norm?.weight));
        if let Some(id) = gains.filter(|id| weights[id.0].gains.is_none()) {
            weights[id.0].gains = Some(gpu.buffer(&plan[id].name, plan[id].bytes(), usage)?);
        }
        for id in op.matrices() {
            let (weight, shards) = (&plan[id], &mut weights[id.0].shards);
            if !shards.is_empty() {
                continue;
            }
            for rows in split(weight, max_shard, gpu.max_groups())? {
                let bytes = rows.len().div_ceil(BAND_ROWS) as u64 * band_bytes(weight);
                let buffer = gpu.buffer(&weight.name, bytes, usage)?;
                shards.push(Shard { rows, buffer });
            }
        }
    }
    Ok(weights)
}

fn band_bytes(weight: &Weight) -> u64 {
    BAND_ROWS as u64 * weight.row_bytes() as u64
}

/// The rows of each shard. A matvec needs a workgroup for each band of one.
fn split(weight: &Weight, max_bytes: u64, max_groups: u32) -> Result<Vec<Range<usize>>> {
    let band = band_bytes(weight);
    let height = (max_bytes / band).min(max_groups.into()) as usize * BAND_ROWS;
    if height == 0 {
        let message = format!(
            "{BAND_ROWS} rows take {band} bytes, and this GPU binds at most {max_bytes}; use the \
             cpu back end"
        );
        let place = format!("tensor `{}`", weight.name);
        return Err(Code::BackendUnavailable.error(message).at(place));
    }
    let shard = |start: usize| start..weight.rows.min(start + height);
    Ok((0..weight.rows).step_by(height).map(shard).collect())
}

impl Stored {
    /// Queues whole rows, which must follow those written before. Up to seven stay behind until
    /// their band is complete.
    pub(crate) fn write(
        &mut self,
        queue: &wgpu::Queue,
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
        if let Some(gains) = &self.gains {
            queue.write_buffer(gains, 0, bytes);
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
        self.upload(queue, band, first_row / BAND_ROWS, &bands);
        Ok(())
    }

    fn upload(&self, queue: &wgpu::Queue, band_bytes: usize, first_band: usize, bands: &[u8]) {
        for shard in &self.shards {
            let held = shard.rows.start / BAND_ROWS..shard.rows.end.div_ceil(BAND_ROWS);
            let start = held.start.max(first_band);
            let end = held.end.min(first_band + bands.len() / band_bytes);
            if start < end {
                let piece = (start - first_band) * band_bytes..(end - first_band) * band_bytes;
                let offset = (start - held.start) as u64 * band_bytes as u64;
                queue.write_buffer(&shard.buffer, offset, &bands[piece]);
            }
        }
    }
}
