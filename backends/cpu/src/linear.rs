//! The ops that multiply by matrices.
//!
//! The input is normalised and quantised once. Then a task is one panel times every row, so each
//! weight comes from memory once in a step.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::cast_slice;
use tokenrail_cpu_kernels::{Kernels, PANEL};
use tokenrail_error::Result;
use tokenrail_plan::{Activation, Op, Plan, Wanted};

use crate::backend::Executor;
use crate::memory::{Aligned, Disjoint, product};
use crate::weights::{Gains, Matrix};

const WHAT: &str = "the activations";
/// The least multiply-adds in a ticket, which take some microseconds. Taking a ticket and starting a
/// new stream of memory can take one or two.
const TICKET_WORK: usize = 1 << 18;
/// With more rows than this, a panel takes far longer than a cache line does to change cores.
const CLAIMED_ROWS: usize = 8;
/// How far ahead outputs are claimed. A whole ticket's at once would hold up its weights.
const CLAIMED_PANELS: usize = 3;
/// The most rows that a panel takes at once. They then stay in a core's own cache from panel to panel,
/// as all of an image's patches would not.
pub(crate) const MOST_ROWS: usize = 128;

/// The most values that any op prepares.
fn largest_input(plan: &Plan) -> usize {
    let sizes = plan.ops().filter_map(|op| {
        let input = plan[op.input()?.buffer];
        Some(match op {
            Op::Experts(op) => product([input.rows, op.picks(plan), plan[op.bank[0]].columns]),
            _ => product([input.rows, input.width]),
        })
    });
    sizes.max().unwrap_or(0)
}

/// A thread's room for the results of two panels.
pub(crate) struct Tiles([Aligned<[f32; PANEL]>; 2]);

impl Tiles {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let rows = plan.limits.batch.max(plan.limits.outputs);
        let tile = || Aligned::new(rows, WHAT);
        Ok(Self([tile()?, tile()?]))
    }
}

/// The rows that an op multiplies, before they are prepared.
pub(crate) struct Source<'a> {
    /// Exactly the op's rows.
    pub(crate) values: &'a [f32],
    pub(crate) width: usize,
    pub(crate) norm: Option<Gains<'a>>,
    /// Other rows than those in order: these picks, of which so many share each row.
    pub(crate) picks: Option<(&'a [usize], usize)>,
}

/// Room for an op's prepared input.
pub(crate) struct Staging {
    normalised: Aligned<f32>,
    quantised: Aligned<u8>,
}

impl Staging {
    pub(crate) fn new(plan: &Plan, kernels: &dyn Kernels) -> Result<Self> {
        let len = largest_input(plan);
        Ok(Self {
            normalised: Aligned::new(len, WHAT)?,
            quantised: Aligned::new(kernels.quantised_bytes(len), WHAT)?,
        })
    }

    /// Makes the forms of the input that these matrices take.
    pub(crate) fn prepare<'a, 'm>(
        &'a mut self,
        executor: &mut Executor,
        source: Source<'a>,
        matrices: impl IntoIterator<Item = Matrix<'m>>,
    ) -> Inputs<'a> {
        let (kernels, width) = (executor.kernels, source.width);
        let rows = (source.picks).map_or(source.values.len() / width, |(picks, _)| picks.len());
        let is_copied = source.norm.is_some() || source.picks.is_some();
        let quantise = matrices.into_iter().any(|m| m.is_quantised());
        let row_bytes = kernels.quantised_bytes(width);
        let normalised = Disjoint::new(&mut self.normalised);
        let quantised = Disjoint::new(&mut self.quantised);
        executor.run_light(rows, rows, &|tasks, _| {
            for row in tasks {
                let from = source
                    .picks
                    .map_or(row, |(picks, sharing)| picks[row] / sharing);
                let mut values = &source.values[from * width..][..width];
                if is_copied {
                    // SAFETY: this task alone has this row.
                    let output = unsafe { normalised.part(row * width, width) };
                    match source.norm {
                        Some((gains, epsilon)) => kernels.normalise(values, gains, epsilon, output),
                        None => output.copy_from_slice(values),
                    }
                    values = output;
                }
                if quantise {
                    // SAFETY: as above.
                    let output = unsafe { quantised.part(row * row_bytes, row_bytes) };
                    kernels.quantise(values, output);
                }
            }
        });
        Inputs {
            kernels,
            rows,
            floats: match is_copied {
                true => &self.normalised[..rows * width],
                false => source.values,
            },
            quantised: &self.quantised[..rows * row_bytes],
        }
    }
}

/// Rows that are ready to be multiplied.
pub(crate) struct Inputs<'a> {
    kernels: &'static dyn Kernels,
    rows: usize,
    floats: &'a [f32],
    quantised: &'a [u8],
}

impl Inputs<'_> {
    /// Some of the rows.
    pub(crate) fn part(&self, rows: Range<usize>) -> Self {
        let (floats, bytes) = (
            self.floats.len() / self.rows,
            self.quantised.len() / self.rows,
        );
        Self {
            kernels: self.kernels,
            rows: rows.len(),
            floats: &self.floats[rows.start * floats..rows.end * floats],
            quantised: &self.quantised[rows.start * bytes..rows.end * bytes],
        }
    }

    /// `output = matrix · input`, for each of the targets.
    pub(crate) fn project(&self, executor: &mut Executor, targets: &[Option<Target<'_>>]) {
        let targets = || targets.iter().flatten();
        let panels = targets().map(|target| target.matrix.panels()).sum();
        executor.pool.run(panels, self.grain(), &|tasks, scratch| {
            let mut first = 0;
            for target in targets() {
                let end = first + target.matrix.panels();
                let [from, to] = [tasks.start, tasks.end].map(|at| at.clamp(first, end) - first);
                for panel in target.claiming(from..to, self.rows) {
                    let tile = self.plain(target.matrix, panel, &mut scratch.tiles);
                    // SAFETY: this task alone has this panel.
                    unsafe { target.write(panel, tile, |_, product| product) };
                }
                first = end;
            }
        });
    }

    /// As [`Self::project`], but a row gets no products in each panel of which it wants nothing.
    pub(crate) fn project_wanted(
        &self,
        executor: &mut Executor,
        target: &Target<'_>,
        wanted: &[Wanted],
    ) {
        const { assert!(32usize.is_multiple_of(PANEL)) };
        let wants = |row: usize, panel: usize| {
            let (first, bits) = (panel * PANEL, u32::MAX >> (32 - PANEL));
            let mask = wanted.get(row).and_then(Option::as_ref);
            mask.is_none_or(|mask| {
                mask.get(first / 32)
                    .is_some_and(|w| w >> (first % 32) & bits != 0)
            })
        };
        let panels = target.matrix.panels();
        executor.pool.run(panels, self.grain(), &|tasks, scratch| {
            for panel in tasks {
                let tile = &mut scratch.tiles.0[0][..self.rows];
                tile.fill(target.matrix.biases(panel));
                let mut start = 0;
                for end in 0..=self.rows {
                    if end == self.rows || !wants(end, panel) {
                        self.multiply_rows(target.matrix, panel, start, &mut tile[start..end]);
                        start = end + 1;
                    }
                }
                // SAFETY: this task alone has this panel.
                unsafe { target.write(panel, tile, |_, product| product) };
            }
        });
    }

    /// `output += matrix · input`.
    pub(crate) fn add(&self, executor: &mut Executor, target: &Target<'_>) {
        let panels = target.matrix.panels();
        executor.pool.run(panels, self.grain(), &|tasks, scratch| {
            for panel in target.claiming(tasks, self.rows) {
                let tile = self.plain(target.matrix, panel, &mut scratch.tiles);
                // SAFETY: this task alone has this panel.
                unsafe { target.write(panel, tile, |sum, product| sum + product) };
            }
        });
    }

    /// `output = activation(gate · input) × (up · input)`.
    pub(crate) fn gate(
        &self,
        executor: &mut Executor,
        gate: &Target<'_>,
        up: Matrix<'_>,
        activation: Activation,
    ) {
        executor
            .pool
            .run(up.panels(), self.grain(), &|tasks, scratch| {
                for panel in gate.claiming(tasks, self.rows) {
                    let gates =
                        self.gated([gate.matrix, up], activation, panel, &mut scratch.tiles);
                    // SAFETY: this task alone has this panel.
                    unsafe { gate.write(panel, gates, |_, product| product) };
                }
            });
    }

    /// Each row's products with a panel.
    pub(crate) fn plain<'t>(
        &self,
        matrix: Matrix<'_>,
        panel: usize,
        tiles: &'t mut Tiles,
    ) -> &'t [[f32; PANEL]] {
        self.multiply(matrix, panel, &mut tiles.0[0])
    }

    /// The same, passed through an activation and multiplied by those of a second matrix.
    pub(crate) fn gated<'t>(
        &self,
        [gate, up]: [Matrix<'_>; 2],
        activation: Activation,
        panel: usize,
        Tiles([gates, ups]): &'t mut Tiles,
    ) -> &'t [[f32; PANEL]] {
        let (gates, ups) = (
            self.multiply(gate, panel, gates),
            self.multiply(up, panel, ups),
        );
        match activation {
            Activation::Silu => self.kernels.silu_gate(gates, ups),
            Activation::GeluTanh => self.kernels.gelu_gate(gates, ups),
        }
        gates
    }

    /// The least panels in a ticket.
    pub(crate) fn grain(&self) -> usize {
        (TICKET_WORK / PANEL).div_ceil(self.floats.len())
    }

    fn multiply<'t>(
        &self,
        matrix: Matrix<'_>,
        panel: usize,
        tile: &'t mut [[f32; PANEL]],
    ) -> &'t mut [[f32; PANEL]] {
        let tile = &mut tile[..self.rows];
        tile.fill(matrix.biases(panel));
        self.multiply_rows(matrix, panel, 0, tile);
        tile
    }

    /// Adds a panel's products with as many rows as `tile` has, from row `first` on.
    fn multiply_rows(
        &self,
        matrix: Matrix<'_>,
        panel: usize,
        first: usize,
        tile: &mut [[f32; PANEL]],
    ) {
        let inputs = if matrix.is_quantised() {
            self.quantised
        } else {
            cast_slice(self.floats)
        };
        if !tile.is_empty() {
            let row_bytes = inputs.len() / self.rows;
            let inputs = &inputs[first * row_bytes..][..tile.len() * row_bytes];
            self.kernels
                .multiply(matrix.layout, matrix.bytes, panel, inputs, tile);
        }
    }
}

/// A matrix, and the buffer that its product goes to.
pub(crate) struct Target<'a> {
    matrix: Matrix<'a>,
    output: Disjoint<'a, f32>,
}

impl<'a> Target<'a> {
    pub(crate) fn new(matrix: Matrix<'a>, output: &'a mut [f32]) -> Self {
        let output = Disjoint::new(output);
        Self { matrix, output }
    }

    /// Gives the panels in turn, and [claims](Disjoint::claim) the output of those to come.
    fn claiming(&self, panels: Range<usize>, rows: usize) -> impl Iterator<Item = usize> {
        let mut unclaimed = panels.clone();
        let mut claim_next = move || {
            if let Some(panel) = unclaimed.next().filter(|_| rows <= CLAIMED_ROWS) {
                (0..rows).for_each(|row| self.output.claim(row * self.matrix.rows + panel * PANEL));
            }
        };
        (0..CLAIMED_PANELS).for_each(|_| claim_next());
        panels.inspect(move |_| claim_next())
    }

    /// Combines a panel's results into its columns of the output.
    ///
    /// # Safety
    /// No other thread may be writing the same panel.
    unsafe fn write(&self, panel: usize, tile: &[[f32; PANEL]], combine: impl Fn(f32, f32) -> f32) {
        // SAFETY: the caller has the panel of every row.
        unsafe { self.write_rows(panel, tile.iter().enumerate(), combine) }
    }

    /// The same for chosen rows.
    ///
    /// # Safety
    /// No other thread may be writing the same panel of any of them.
    pub(crate) unsafe fn write_rows<'t>(
        &self,
        panel: usize,
        rows: impl Iterator<Item = (usize, &'t [f32; PANEL])>,
        combine: impl Fn(f32, f32) -> f32,
    ) {
        let (width, first) = (self.matrix.rows, panel * PANEL);
        for (row, products) in rows {
            // SAFETY: panels have columns of their own.
            let output = unsafe {
                self.output
                    .part(row * width + first, PANEL.min(width - first))
            };
            // A whole panel has a length that the compiler knows, and becomes a few vectors.
            match output.first_chunk_mut::<PANEL>() {
                Some(output) => *output = from_fn(|i| combine(output[i], products[i])),
                None => output
                    .iter_mut()
                    .zip(products)
                    .for_each(|(x, &p)| *x = combine(*x, p)),
            }
        }
    }
}
