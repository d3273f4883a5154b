//! Dispatches, and how a step is cut into submissions of them.

use std::ops::{Range, RangeInclusive};

use tokenrail_shaders::Kernel;

use crate::Binding;
use crate::step::{Extent, Stage};

/// One kernel with everything bound.
pub struct Dispatch {
    /// What runs.
    pub kernel: Kernel,
    /// The uniform at [`SHAPE`](tokenrail_shaders::binding::SHAPE), which never changes.
    pub shape: Vec<u32>,
    /// Exactly the other bindings that the kernel uses.
    pub bindings: Vec<Binding>,
    pub(crate) stage: Stage,
    /// The index of the op that it is part of.
    pub(crate) op: usize,
    pub(crate) grid: Grid,
}

impl Dispatch {
    /// One that is part of no op, and so is in no step's submissions.
    pub(crate) fn aside(kernel: Kernel, shape: &[u32], bindings: &[Binding]) -> Self {
        Self {
            kernel,
            shape: shape.to_vec(),
            bindings: bindings.to_vec(),
            stage: Stage::Body,
            op: usize::MAX,
            grid: Grid::per_row(1, Work::PerRow(0)),
        }
    }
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
    /// So many for each slot attended to. It serves either the rows in tiles or the others, and
    /// the splits run along z.
    PerSlot { cost: u64, in_tiles: bool },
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
#[derive(Clone, Copy)]
pub struct Launch {
    /// An index into [`Program::dispatches`](crate::Program::dispatches).
    pub dispatch: usize,
    /// Workgroups along x, y and z. None is 0.
    pub groups: [u32; 3],
}

/// Work for the device, after that of the submission before.
#[derive(Clone, Default)]
pub struct Submission {
    /// First, these go to the start of [`Program::STEP`](crate::Program::STEP). There may be none.
    pub words: Vec<u32>,
    /// Then these run, and each sees the results of the one before.
    pub launches: Vec<Launch>,
    /// Multiplications, at most.
    pub cost: u64,
}

/// The submissions of some `ops` of a step that starts by writing `words`.
pub(crate) fn cut(
    dispatches: &[Dispatch],
    words: Vec<u32>,
    extent: Extent,
    budget: u64,
    ops: Range<usize>,
) -> Vec<Submission> {
    let budget = match extent.rows[Stage::Body as usize] {
        1 => u64::MAX,
        _ => budget,
    };
    let (mut done, mut written_row) = (Vec::new(), 0);
    let mut open = Submission {
        words,
        ..Submission::default()
    };
    for (index, dispatch) in dispatches.iter().enumerate() {
        let (grid, rows) = (&dispatch.grid, extent.rows[dispatch.stage as usize]);
        let splits = extent.splits[dispatch.stage as usize];
        let (depth, row_cost) = match grid.work {
            Work::PerRow(cost) => (1, cost),
            Work::PerSlot { cost, in_tiles } => {
                let is_needed = extent.attending[dispatch.stage as usize][usize::from(in_tiles)];
                (
                    splits * u32::from(is_needed),
                    cost * u64::from(extent.longest),
                )
            }
            Work::Merge => (u32::from(splits > 1), 0),
        };
        if depth == 0 || !grid.serves.contains(&rows) || !ops.contains(&dispatch.op) {
            continue;
        }
        // A dispatch that is over the budget by itself goes in pieces of rows.
        let affordable = budget.checked_div(row_cost).unwrap_or(u64::MAX);
        let stride = match u32::try_from(affordable) {
            Ok(most) if most < rows => (most / grid.rows_per_group).max(1) * grid.rows_per_group,
            _ => rows.max(1),
        };
        for first_row in (0..rows).step_by(stride as usize) {
            let rows = stride.min(rows - first_row);
            let cost = row_cost * u64::from(rows);
            if first_row != written_row || open.cost > 0 && open.cost + cost > budget {
                done.push(std::mem::take(&mut open));
            }
            if std::mem::replace(&mut written_row, first_row) != first_row {
                open.words = extent.batches(first_row);
            }
            open.cost += cost;
            open.launches.push(Launch {
                dispatch: index,
                groups: [grid.groups, rows.div_ceil(grid.rows_per_group), depth],
            });
        }
    }
    done.push(open);
    done
}
