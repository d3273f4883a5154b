//! Norms.

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::{List, Operand::*, Operation, Rows, Run, combine, dot, ids_mut};
use crate::{BufferId, Op, PlanBuilder, Weight, WeightId};

/// RMS normalisation: `x / sqrt(mean(x²) + epsilon) × weight`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    /// One `F32` row, as wide as `x`.
    pub weight: WeightId,
    /// Keeps an all-zero row finite.
    pub epsilon: f32,
}

impl Norm {
    /// Normalises each stretch of a row that is as wide as the gains.
    pub(super) fn apply(self, rows: &mut Rows, run: &Run<'_>) {
        self.apply_in(run.plan[self.weight].columns, rows, run);
    }

    /// Normalises stretches of this width, which take the gains in turn.
    fn apply_in(self, stretch: usize, rows: &mut Rows, run: &Run<'_>) {
        let mut gains = run.vector(self.weight).iter().cycle();
        for x in rows.iter_mut().flat_map(|row| row.chunks_mut(stretch)) {
            let rms = (dot(x, x) / x.len() as f64 + f64::from(self.epsilon)).sqrt() as f32;
            for (x, gain) in x.iter_mut().zip(&mut gains) {
                *x = *x / rms * gain;
            }
        }
    }
}

/// `output = norm(input)`, for a result that is more than a matrix's input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Normalise {
    /// Left as it is.
    pub input: BufferId,
    /// Its gains are as wide as a stretch, or as the row.
    pub norm: Norm,
    /// Each stretch of so many values of a row is normalised by itself.
    pub stretch: usize,
    /// Makes it a layer norm: the mean is first taken off, and this row is added at the end.
    pub shift: Option<WeightId>,
    /// Whether the result is added to the output.
    pub adds: bool,
    /// A vector of one value, which multiplies the output last of all.
    pub scale: Option<WeightId>,
    /// As wide as the input.
    pub output: BufferId,
}

impl Operation for Normalise {
    const NAME: &str = "normalise";
    ids_mut!(input, output);

    fn operands(&self, list: List<'_>) {
        let output = if self.adds { AddsTo } else { Writes };
        list(&[Vector(Some(self.norm.weight))]);
        list(&[Vector(self.shift), Vector(self.scale)]);
        list(&[Reads(self.input), output(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let mut rows = run[self.input].clone();
        if self.shift.is_some() {
            rows.iter_mut().for_each(|row| centre(row));
        }
        self.norm.apply_in(self.stretch, &mut rows, run);
        run.add_bias(&mut rows, self.shift);
        if self.adds {
            combine(&mut rows, &run[self.output], |x, sum| sum + x);
        }
        if let Some(scale) = self.scale {
            let scale = run.vector(scale)[0];
            rows.iter_mut().flatten().for_each(|x| *x *= scale);
        }
        run[self.output] = rows;
        Ok(())
    }
}

fn centre(row: &mut [f32]) {
    let mean = row.iter().copied().map(f64::from).sum::<f64>() / row.len() as f64;
    row.iter_mut()
        .for_each(|x| *x = (f64::from(*x) - mean) as f32);
}

impl PlanBuilder {
    /// Adds an [`Op::Normalise`], whose result is added to `sum` or else gets a new buffer.
    pub fn normalise(
        &mut self,
        input: BufferId,
        norm: Norm,
        shift: Option<WeightId>,
        sum: Option<BufferId>,
    ) -> BufferId {
        self.normalise_scaled(input, norm, shift, sum, None)
    }

    /// The same, with a `scale` for the output.
    pub fn normalise_scaled(
        &mut self,
        input: BufferId,
        norm: Norm,
        shift: Option<WeightId>,
        sum: Option<BufferId>,
        scale: Option<WeightId>,
    ) -> BufferId {
        let (width, stretch) = (self.width(input), self.plan[norm.weight].columns);
        let is_stretch = shift.is_none() && width.is_multiple_of(stretch);
        let gains = if is_stretch { stretch } else { width };
        self.require_vectors([norm.weight].into_iter().chain(shift), gains);
        self.require_vectors(scale, Weight::COLUMN_MULTIPLE);
        let output = sum.unwrap_or_else(|| self.buffer(width));
        let fits = width == self.width(output) && input != output;
        self.require(fits, "a norm does not fit what it is added to");
        self.push(Op::Normalise(Normalise {
            input,
            norm,
            stretch: gains,
            shift,
            adds: sum.is_some(),
            scale,
            output,
        }));
        output
    }

    /// Adds an [`Op::Normalise`] of so many groups, each with its own part of the gains.
    pub fn normalise_groups(&mut self, input: BufferId, norm: Norm, groups: usize) -> BufferId {
        let width = self.width(input);
        let fits = width.is_multiple_of(groups.saturating_mul(Weight::COLUMN_MULTIPLE));
        self.require(
            fits,
            "a norm's groups don't divide its row into whole quads",
        );
        self.require_vectors([norm.weight], width);
        let output = self.buffer(width);
        self.push(Op::Normalise(Normalise {
            input,
            norm,
            stretch: width / groups.max(1),
            shift: None,
            adds: false,
            scale: None,
            output,
        }));
        output
    }
}
