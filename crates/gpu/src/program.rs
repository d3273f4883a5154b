//! A plan as a flat list of dispatches, and how a step records them.

use std::ops::RangeInclusive;

use crate::Gpu;
use crate::step::{Extent, Stage};

/// One kernel with everything bound.
pub(crate) struct Dispatch {
    pub(crate) pipeline: wgpu::ComputePipeline,
    pub(crate) bind_group: wgpu::BindGroup,
    pub(crate) stage: Stage,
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

impl Dispatch {
    /// Its workgroups and multiplications in this step, if it runs.
    fn size(&self, extent: Extent) -> Option<([u32; 3], u64)> {
        let (grid, rows) = (&self.grid, extent.rows[self.stage as usize]);
        let (depth, cost) = match grid.work {
            Work::PerRow(cost) => (1, cost * u64::from(rows)),
            Work::PerSlot(cost) => (extent.splits, cost * extent.slots),
            Work::Merge if extent.splits > 1 => (1, 0),
            Work::Merge => return None,
        };
        let groups = [grid.groups, rows.div_ceil(grid.rows_per_group), depth];
        grid.serves.contains(&rows).then_some((groups, cost))
    }
}

/// What a step asked of the device. Each submission is one pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) submissions: usize,
    pub(crate) dispatches: usize,
}

pub(crate) struct Program {
    pub(crate) dispatches: Vec<Dispatch>,
    /// A submission ends before it would pass this many multiplications, so that no driver takes it
    /// for a hang. A step of one row is never cut.
    pub(crate) budget: u64,
}

impl Program {
    /// Submits a step. `conclude` adds to the last submission.
    pub(crate) fn run(
        &self,
        gpu: &Gpu,
        extent: Extent,
        conclude: impl Fn(&mut wgpu::CommandEncoder),
    ) -> Tally {
        let budget = match extent.rows[Stage::Body as usize] {
            1 => u64::MAX,
            _ => self.budget,
        };
        let all = self.dispatches.iter();
        let mut due = all.filter_map(|d| Some((d, d.size(extent)?))).peekable();
        let mut tally = Tally::default();
        loop {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            let mut spent = 0;
            while let Some((dispatch, ([x, y, z], cost))) =
                due.next_if(|&(_, (_, cost))| spent == 0 || spent + cost <= budget)
            {
                pass.set_pipeline(&dispatch.pipeline);
                pass.set_bind_group(0, &dispatch.bind_group, &[]);
                pass.dispatch_workgroups(x, y, z);
                spent += cost;
                tally.dispatches += 1;
            }
            drop(pass);
            let last = due.peek().is_none();
            if last {
                conclude(&mut encoder);
            }
            gpu.queue.submit([encoder.finish()]);
            tally.submissions += 1;
            if last {
                return tally;
            }
        }
    }
}
