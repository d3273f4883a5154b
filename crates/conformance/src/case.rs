//! A plan with its random weights and the steps to run on it.

use std::sync::Arc;

use fastrand::Rng;
use tokenrail_error::Result;
use tokenrail_plan::{
    Backend, BufferId, Input, Limits, Norm, Plan, PlanBuilder, Row, Step, Weight, WeightId,
};
use tokenrail_quant::{Field, Format, Parts, Scheme};

use crate::tolerance::Tolerance;

/// Rows in the tables that inputs come from.
pub(crate) const TOKENS: usize = 61;
/// The token whose input holds a NaN, in the cases that have one.
pub(crate) const POISONED_TOKEN: u32 = 5;

/// What a case's inputs look like.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Values {
    Ordinary,
    /// Far outside the range of f16.
    Huge,
    /// As in real models: a few values of 1e5 to 1e6 among ordinary ones, for the tokens that
    /// [`has_outliers`].
    Outliers,
    /// Ordinary but for one NaN, which has to reach the output.
    Poisoned,
    /// Huge, and with that NaN. They are for weights whose scales are small.
    HugePoisoned,
}

impl Values {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Ordinary => "",
            Self::Huge => ", huge inputs",
            Self::Outliers => ", outliers",
            Self::Poisoned => ", a NaN input",
            Self::HugePoisoned => ", small scales and a NaN input",
        }
    }
}

fn has_outliers(token: usize) -> bool {
    !token.is_multiple_of(3)
}

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) plan: Result<Arc<Plan>>,
    pub(crate) tolerance: Tolerance,
    /// Whether rows differ so much in size that each has to be judged by itself.
    pub(crate) by_row: bool,
    /// Each weight's bytes, and the bytes in one of its rows.
    weights: Vec<(Vec<u8>, usize)>,
    pub(crate) steps: Vec<(Vec<Row>, Vec<u32>)>,
}

impl Case {
    pub(crate) async fn load(&self, backend: &mut dyn Backend) -> Result<()> {
        for (id, (bytes, row_bytes)) in self.weights.iter().enumerate() {
            // Uneven pieces, so that none lines up with a back end's groups of rows.
            let (mut row, mut count) = (0, 1);
            while row * row_bytes < bytes.len() {
                let end = bytes.len().min((row + count) * row_bytes);
                backend.write_weight(WeightId(id), row, &bytes[row * row_bytes..end])?;
                (row, count) = (row + count, count * 3 + 2);
            }
        }
        backend.finish().await.map(drop)
    }

    /// Loads the weights, and gives each step's output.
    pub(crate) async fn run(&self, backend: &mut dyn Backend) -> Result<Vec<Vec<f32>>> {
        self.load(backend).await?;
        let mut results = Vec::new();
        for (rows, outputs) in &self.steps {
            backend.submit(Step::new(rows, outputs))?;
            results.push(backend.finish().await?.to_vec());
        }
        Ok(results)
    }
}

pub(crate) struct CaseBuilder {
    pub(crate) plan: PlanBuilder,
    rng: Rng,
    by_row: bool,
    weights: Vec<(Vec<u8>, usize)>,
    steps: Vec<(Vec<Row>, Vec<u32>)>,
}

impl CaseBuilder {
    pub(crate) fn new(batch: usize, slots: usize) -> Self {
        Self {
            plan: PlanBuilder::new(Limits {
                batch,
                outputs: batch,
                slots,
            }),
            rng: Rng::with_seed(7),
            by_row: false,
            weights: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// A matrix whose products are about as large as its inputs, outliers too.
    pub(crate) fn matrix(&mut self, format: Format, rows: usize, columns: usize) -> WeightId {
        let terms = if self.by_row { 3 } else { columns };
        let values = self.noise(rows * columns, (3.0 / terms as f32).sqrt());
        self.weight(format, columns, &values)
    }

    /// A matrix that, if quantised, has any codes and factors, and not only an encoder's.
    pub(crate) fn arbitrary_matrix(
        &mut self,
        format: Format,
        rows: usize,
        columns: usize,
    ) -> WeightId {
        let id = self.matrix(format, rows, columns);
        let (mut before, mut after) = (Parts::EMPTY, Parts::EMPTY);
        let blocks = self.weights[id.0].0.chunks_exact_mut(format.block_bytes());
        for block in blocks.filter(|_| format.is_quantised()) {
            format.split(block, &mut before);
            for place in 0..block.len() {
                let byte = std::mem::replace(&mut block[place], self.rng.u8(..));
                format.split(block, &mut after);
                if after.scales != before.scales {
                    block[place] = byte;
                }
            }
        }
        id
    }

    /// A matrix whose steps have scales that are subnormal as f16, if its format has such scales.
    pub(crate) fn faint_matrix(&mut self, format: Format, rows: usize, columns: usize) -> WeightId {
        let reach = |field: Field| f32::from(field.largest()) / 2.0;
        let size = |it: Scheme| 2e-5 * reach(it.codes) * it.factors.map_or(1.0, reach);
        let values = self.noise(rows * columns, format.scheme().map_or(1e-2, size));
        self.weight(format, columns, &values)
    }

    /// A buffer of random inputs.
    pub(crate) fn input(&mut self, width: usize, kind: Values) -> BufferId {
        let is_huge = matches!(kind, Values::Huge | Values::HugePoisoned);
        let size = if is_huge { 1e6 } else { 2.0 };
        let mut values = self.noise(TOKENS * width, size);
        if matches!(kind, Values::Poisoned | Values::HugePoisoned) {
            values[POISONED_TOKEN as usize * width + width / 2] = f32::NAN;
        }
        if kind == Values::Outliers {
            self.by_row = true;
            let rows = values.chunks_mut(width).enumerate();
            for (token, row) in rows.filter(|&(token, _)| has_outliers(token)) {
                (0..token % 3).for_each(|_| self.add_outlier(row));
            }
        }
        let table = self.weight(Format::F32, width, &values);
        self.plan.embed(table)
    }

    /// The buffer under a random norm, whose epsilon is large enough to matter.
    pub(crate) fn normed(&mut self, buffer: BufferId, width: usize) -> Input {
        self.normed_by(buffer, width, Values::Ordinary)
    }

    /// The buffer under a norm with gains of this kind.
    pub(crate) fn normed_by(&mut self, buffer: BufferId, width: usize, kind: Values) -> Input {
        let norm = Some(self.norm(width, kind));
        Input { buffer, norm }
    }

    /// Under gains with `Outliers`, values are large after the norm as well as before it.
    pub(crate) fn norm(&mut self, width: usize, kind: Values) -> Norm {
        let mut gains: Vec<f32> = (0..width).map(|_| 0.5 + self.rng.f32()).collect();
        if kind == Values::Outliers {
            self.add_outlier(&mut gains);
        }
        Norm {
            weight: self.weight(Format::F32, width, &gains),
            epsilon: 0.01,
        }
    }

    pub(crate) fn bias(&mut self, len: usize) -> WeightId {
        let width = len.next_multiple_of(Weight::COLUMN_MULTIPLE);
        let values = self.noise(width, 2.0);
        self.weight(Format::F32, width, &values)
    }

    /// A vector of values in this range, and its padding.
    pub(crate) fn vector(&mut self, len: usize, range: std::ops::Range<f32>) -> WeightId {
        let mut values = vec![0.0; len.next_multiple_of(Weight::COLUMN_MULTIPLE)];
        values[..len].fill_with(|| range.start + (range.end - range.start) * self.rng.f32());
        self.weight(Format::F32, values.len(), &values)
    }

    /// Random inputs of any width, which a table can't have.
    pub(crate) fn narrow_input(&mut self, width: usize, kind: Values) -> BufferId {
        let wide = width.next_multiple_of(Weight::COLUMN_MULTIPLE);
        let (input, start) = (self.input(wide, kind), (wide - width).div_ceil(2));
        self.plan.splice(1, &[(input, start..start + width)])
    }

    /// Rows of random tokens at these positions of the sequence that starts at `first_slot`.
    pub(crate) fn rows(&mut self, first_slot: u32, positions: std::ops::Range<u32>) -> Vec<Row> {
        let length = positions.end;
        let row = |position| Row {
            length,
            ..Row::new(self.rng.u32(..TOKENS as u32), position, first_slot)
        };
        positions.map(row).collect()
    }

    /// Adds a step that reads these of its rows.
    pub(crate) fn step(&mut self, rows: Vec<Row>, outputs: impl IntoIterator<Item = u32>) {
        self.steps.push((rows, outputs.into_iter().collect()));
    }

    /// Adds a step that reads all of its rows.
    pub(crate) fn full_step(&mut self, rows: Vec<Row>) {
        let outputs = 0..rows.len() as u32;
        self.step(rows, outputs);
    }

    /// Adds a step of each size, whose first and last rows have outliers, and a lone row without.
    pub(crate) fn outlier_steps(&mut self, batches: impl IntoIterator<Item = u32>) {
        for batch in batches {
            let mut rows = self.rows(0, 0..batch);
            for end in [0, rows.len() - 1] {
                rows[end].token = 1 + 3 * self.rng.u32(..TOKENS as u32 / 3);
            }
            self.full_step(rows);
        }
        let mut plain = self.rows(0, 0..1);
        plain[0].token = 0;
        self.full_step(plain);
    }

    /// Ends a case whose result is a buffer of the body.
    pub(crate) fn finish(
        mut self,
        name: String,
        result: BufferId,
        tolerance: impl Into<Tolerance>,
    ) -> Case {
        let output = self.plan.select(result);
        self.finish_head(name, output, tolerance)
    }

    /// Ends a case that has built its own head.
    pub(crate) fn finish_head(
        self,
        name: String,
        output: BufferId,
        tolerance: impl Into<Tolerance>,
    ) -> Case {
        Case {
            name,
            plan: self.plan.finish(output).map(Arc::new),
            tolerance: tolerance.into(),
            by_row: self.by_row,
            weights: self.weights,
            steps: self.steps,
        }
    }

    fn add_outlier(&mut self, row: &mut [f32]) {
        let value = &mut row[self.rng.usize(..row.len())];
        *value = (1e5 + 9e5 * self.rng.f32()).copysign(*value);
    }

    /// Uniform noise whose size varies from block to block, so that a wrong scale shows.
    fn noise(&mut self, len: usize, size: f32) -> Vec<f32> {
        let mut values = vec![0.0; len];
        for block in values.chunks_mut(32) {
            let size = size * (0.6 + 0.6 * self.rng.f32());
            block.fill_with(|| size * (2.0 * self.rng.f32() - 1.0));
        }
        values
    }

    pub(crate) fn weight(&mut self, format: Format, columns: usize, values: &[f32]) -> WeightId {
        let mut bytes = vec![0; format.bytes_for(values.len())];
        format.encode(values, &mut bytes);
        self.weights.push((bytes, format.bytes_for(columns)));
        self.plan.weight(Weight {
            name: format!("weight {}", self.weights.len() - 1),
            format,
            rows: values.len() / columns,
            columns,
        })
    }
}
