//! The ops that multiply by matrices.
//!
//! The input is normalised and quantised once. Then a task is one panel times every row, so each
//! weight comes from memory once in a step.

use std::array::from_fn;

use bytemuck::cast_slice;
use tokenrail_error::Result;
use tokenrail_kernels::{Kernels, PANEL};
use tokenrail_plan::{Activation, Plan};

use crate::backend::Executor;
use crate::memory::{Aligned, Disjoint, product};
use crate::weights::{Matrix, operands};

const WHAT: &str = "the activations";

/// The most rows that any op has, and the widest input of a matrix.
fn largest_input(plan: &Plan) -> (usize, usize) {
    let inputs = plan.body.iter().chain(&plan.head);
    let inputs = inputs.filter_map(|op| operands(op).0);
    let width = inputs.map(|input| plan[input.buffer].width).max();
    let rows = plan.limits.batch.max(plan.limits.outputs);
    (rows, width.unwrap_or(0))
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
    /// The gains and the epsilon.
    pub(crate) norm: Option<(&'a [f32], f32)>,
}

/// Room for an op's prepared input.
pub(crate) struct Staging {
    normalised: Aligned<f32>,
    quantised: Aligned<u8>,
}

impl Staging {
    pub(crate) fn new(plan: &Plan, kernels: &dyn Kernels) -> Result<Self> {
        let (rows, width) = largest_input(plan);
        Ok(Self {
            normalised: Aligned::new(product([rows, width]), WHAT)?,
            quantised: Aligned::new(product([rows, kernels.quantised_bytes(width)]), WHAT)?,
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
        let rows = source.values.len() / width;
        let quantise = matrices.into_iter().any(|m| m.format.is_quantised());
        let row_bytes = kernels.quantised_bytes(width);
        let normalised = Disjoint::new(&mut self.normalised);
        let quantised = Disjoint::new(&mut self.quantised);
        executor.run_light(rows, rows, &|tasks, _| {
            for row in tasks {
                let mut values = &source.values[row * width..][..width];
                if let Some((gains, epsilon)) = source.norm {
                    // SAFETY: this task alone has this row.
                    let output = unsafe { normalised.part(row * width, width) };
                    kernels.normalise(values, gains, epsilon, output);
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
            floats: match source.norm {
                Some(_) => &self.normalised[..rows * width],
                None => source.values,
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
    /// `output = matrix · input`, for each of the targets.
    pub(crate) fn project(&self, executor: &mut Executor, targets: &[Option<Target<'_>>]) {
        let targets = || targets.iter().flatten();
        let panels = targets().map(|target| target.matrix.panels()).sum();
        executor.pool.run(panels, self.grain(), &|tasks, scratch| {
            let mut first = 0;
            for target in targets() {
                let end = first + target.matrix.panels();
                for task in tasks.start.max(first)..tasks.end.min(end) {
                    let tile = self.multiply(target.matrix, task - first, &mut scratch.tiles.0[0]);
                    // SAFETY: this task alone has this panel.
                    unsafe { target.write(task - first, tile, |_, product| product) };
                }
                first = end;
            }
        });
    }

    /// `output += matrix · input`.
    pub(crate) fn add(&self, executor: &mut Executor, target: &Target<'_>) {
        let panels = target.matrix.panels();
        executor.pool.run(panels, self.grain(), &|tasks, scratch| {
            for panel in tasks {
                let tile = self.multiply(target.matrix, panel, &mut scratch.tiles.0[0]);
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
                let [gates, ups] = &mut scratch.tiles.0;
                for panel in tasks {
                    let gates = self.multiply(gate.matrix, panel, gates);
                    let ups = self.multiply(up, panel, ups);
                    match activation {
                        Activation::Silu => self.kernels.silu_gate(gates, ups),
                    }
                    // SAFETY: this task alone has this panel.
                    unsafe { gate.write(panel, gates, |_, product| product) };
                }
            });
    }

    /// With few rows the time goes on fetching weights, and each jump in memory restarts that.
    fn grain(&self) -> usize {
        (4 / self.rows).max(1)
    }

    fn multiply<'t>(
        &self,
        matrix: Matrix<'_>,
        panel: usize,
        tile: &'t mut [[f32; PANEL]],
    ) -> &'t mut [[f32; PANEL]] {
        let inputs = if matrix.format.is_quantised() {
            self.quantised
        } else {
            cast_slice(self.floats)
        };
        let (tile, panel) = (&mut tile[..self.rows], matrix.panel(panel));
        tile.fill([0.0; PANEL]);
        self.kernels.multiply(matrix.format, panel, inputs, tile);
        tile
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

    /// Combines a panel's results into its columns of the output.
    ///
    /// # Safety
    /// No other thread may be writing the same panel.
    unsafe fn write(&self, panel: usize, tile: &[[f32; PANEL]], combine: impl Fn(f32, f32) -> f32) {
        let (width, first) = (self.matrix.rows, panel * PANEL);
        for (row, products) in tile.iter().enumerate() {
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
