//! A plan as a flat list of dispatches, and how a step records them.

use std::ops::RangeInclusive;

use crate::Gpu;
use crate::step::{Extent, Stage, StepBuffer};

/// One kernel with everything bound.
pub(crate) struct Dispatch {
    pub(crate) pipeline: wgpu::ComputePipeline,
    pub(crate) bind_group: wgpu::BindGroup,
    pub(crate) stage: Stage,
    /// The index of the op that it is part of.
    pub(crate) op: usize,
    pub(crate) grid: Grid,
}

/// When a dispatch runs, and with how many workgroups.
pub(crate) struct Grid {
    /// Workgroups along x.
    pub(crate) groups: u32,
    /// Rows of the step for each workgroup along y.
    pub(crate) rows_per_group: u32,
    /// It is skipped unless its stage has so many rows.
    pub(crate) serves: RangeInclusive<u32>,
    pub(crate) work: Work,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// So many multiplications for each row.
    PerRow(u64),
    /// So many for each slot attended to. The splits run along z.
    PerSlot(u64),
    /// Only needed when attention is split.
    Merge,
}

impl Grid {
    /// `groups` workgroups for every row of any step.
    pub(crate) fn per_row(groups: u32, work: Work) -> Self {
        Self {
            groups,
            rows_per_group: 1,
            serves: 1..=u32::MAX,
            work,
        }
    }
}

/// A dispatch, for all of a step's rows or for some.
struct Piece<'a> {
    dispatch: &'a Dispatch,
    first_row: u32,
    groups: [u32; 3],
    /// Multiplications, at most.
    cost: u64,
}

impl Dispatch {
    /// What it does in this step, if anything: one piece, unless that would be over the budget.
    fn pieces(&self, extent: Extent, budget: u64) -> impl Iterator<Item = Piece<'_>> {
        let (grid, rows) = (&self.grid, extent.rows[self.stage as usize]);
        let (depth, row_cost) = match grid.work {
            Work::PerRow(cost) => (1, cost),
            Work::PerSlot(cost) => (extent.splits, cost * u64::from(extent.longest)),
            Work::Merge => (u32::from(extent.splits > 1), 0),
        };
        let runs = depth > 0 && grid.serves.contains(&rows);
        let affordable = budget.checked_div(row_cost).unwrap_or(u64::MAX);
        let stride = match u32::try_from(affordable) {
            Ok(most) if most < rows => (most / grid.rows_per_group).max(1) * grid.rows_per_group,
            _ => rows.max(1),
        };
        let starts = (0..if runs { rows } else { 0 }).step_by(stride as usize);
        starts.map(move |first_row| {
            let rows = stride.min(rows - first_row);
            Piece {
                dispatch: self,
                first_row,
                groups: [grid.groups, rows.div_ceil(grid.rows_per_group), depth],
                cost: row_cost * u64::from(rows),
            }
        })
    }
}

/// What a step asked of the device. Each submission is one pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) submissions: usize,
    pub(crate) dispatches: usize,
    /// Multiplications in the longest submission.
    pub(crate) longest: u64,
}

pub(crate) struct Program {
    pub(crate) dispatches: Vec<Dispatch>,
    /// A submission ends before it would pass this many multiplications, so that no driver takes it
    /// for a hang. Neither a step of one row nor the rows of one workgroup are ever cut.
    pub(crate) budget: u64,
}

impl Program {
    /// Submits a step that has been written, or `only` one op of it. `conclude` adds to the last
    /// submission.
    pub(crate) fn run(
        &self,
        gpu: &Gpu,
        step: &StepBuffer,
        extent: Extent,
        only: Option<usize>,
        conclude: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Tally {
        let budget = match extent.rows[Stage::Body as usize] {
            1 => u64::MAX,
            _ => self.budget,
        };
        let wanted = |dispatch: &&Dispatch| only.is_none_or(|op| op == dispatch.op);
        let dispatches = self.dispatches.iter().filter(wanted);
        let mut due = dispatches.flat_map(|d| d.pieces(extent, budget)).peekable();
        let (mut tally, mut first_row) = (Tally::default(), 0);
        loop {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            let mut spent = 0;
            while let Some(piece) = due.next_if(|piece| {
                piece.first_row == first_row && (spent == 0 || spent + piece.cost <= budget)
            }) {
                let [x, y, z] = piece.groups;
                pass.set_pipeline(&piece.dispatch.pipeline);
                pass.set_bind_group(0, &piece.dispatch.bind_group, &[]);
                pass.dispatch_workgroups(x, y, z);
                spent += piece.cost;
                tally.dispatches += 1;
            }
            drop(pass);
            tally.submissions += 1;
            tally.longest = tally.longest.max(spent);
            let Some(next) = due.peek() else {
                conclude(&mut encoder);
                gpu.queue.submit([encoder.finish()]);
                return tally;
            };
            gpu.queue.submit([encoder.finish()]);
            if std::mem::replace(&mut first_row, next.first_row) != first_row {
                step.write_first_row(&gpu.queue, first_row);
            }
        }
    }
}
