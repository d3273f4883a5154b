//! Products of a matrix with each row.

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::pointwise::activate;
use super::{Ids, List, Operand::*, Operation, Rows, Run, combine, ids_mut};
use crate::builder::padded;
use crate::{Activation, BufferId, Norm, Op, PlanBuilder, WeightId};

/// What a matrix is applied to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The rows to read. They are left as they are.
    pub buffer: BufferId,
    /// Applied to each row on the way in.
    pub norm: Option<Norm>,
}

impl From<BufferId> for Input {
    fn from(buffer: BufferId) -> Self {
        Self { buffer, norm: None }
    }
}

impl Input {
    pub(super) fn rows(self, run: &Run<'_>) -> Rows {
        let mut rows = run[self.buffer].clone();
        if let Some(norm) = self.norm {
            norm.apply(&mut rows, run);
        }
        rows
    }
}

/// `weight · x + bias`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Affine {
    /// As many columns as the input is wide.
    pub weight: WeightId,
    /// A vector with a value for each row of the weight.
    pub bias: Option<WeightId>,
}

impl From<WeightId> for Affine {
    fn from(weight: WeightId) -> Self {
        Self { weight, bias: None }
    }
}

/// One matrix of an [`Op::Linear`], and where its product goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    /// The matrix.
    pub affine: Affine,
    /// As wide as the weight has rows.
    pub output: BufferId,
}

/// `output = weight · input + bias`, for one to three weights that share an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Linear {
    /// The shared input.
    pub input: Input,
    /// The products to compute.
    pub projections: Vec<Projection>,
}

impl Operation for Linear {
    const NAME: &str = "linear";

    fn operands(&self, list: List<'_>) {
        list(&[Multiplies(self.input)]);
        for projection in &self.projections {
            list(&[Matrix(projection.affine), Writes(projection.output)]);
        }
    }

    fn ids_mut<'a>(&'a mut self, ids: &mut Ids<'a>) {
        for projection in &mut self.projections {
            ids.buffers.push(&mut projection.output);
        }
        ids.buffers.push(&mut self.input.buffer);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let inputs = self.input.rows(run);
        for projection in &self.projections {
            run[projection.output] = run.product(projection.affine, &inputs).await?;
        }
        Ok(())
    }
}

/// `output += weight · input + bias`: a projection onto the residual stream.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinearAdd {
    /// Read as it is.
    pub input: BufferId,
    /// The matrix.
    pub affine: Affine,
    /// Added to.
    pub output: BufferId,
}

impl Operation for LinearAdd {
    const NAME: &str = "linear_add";
    ids_mut!(input, output);

    fn operands(&self, list: List<'_>) {
        list(&[Multiplies(self.input.into())]);
        list(&[Matrix(self.affine), AddsTo(self.output)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let inputs = run[self.input].clone();
        let product = run.product(self.affine, &inputs).await?;
        combine(&mut run[self.output], &product, |sum, x| sum + x);
        Ok(())
    }
}

/// `output = activation(gate · input) × (up · input)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatedLinear {
    /// The shared input.
    pub input: Input,
    /// The matrix whose product passes through the activation.
    pub gate: WeightId,
    /// A matrix of the same shape.
    pub up: WeightId,
    /// The non-linearity.
    pub activation: Activation,
    /// Overwritten.
    pub output: BufferId,
}

impl Operation for GatedLinear {
    const NAME: &str = "gated_linear";
    ids_mut!(input.buffer, output);

    fn operands(&self, list: List<'_>) {
        list(&[Multiplies(self.input), Writes(self.output)]);
        list(&[Matrices(&[self.gate, self.up])]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (inputs, activation) = (self.input.rows(run), self.activation);
        let mut gate = run.product(self.gate.into(), &inputs).await?;
        let up = run.product(self.up.into(), &inputs).await?;
        combine(&mut gate, &up, |gate, up| activate(activation, gate) * up);
        run[self.output] = gate;
        Ok(())
    }
}

impl PlanBuilder {
    /// Adds an [`Op::Linear`].
    pub fn linear<const N: usize>(
        &mut self,
        input: impl Into<Input>,
        weights: [impl Into<Affine>; N],
    ) -> [BufferId; N] {
        let input = input.into();
        self.require((1..=3).contains(&N), "a linear op takes 1 to 3 weights");
        let projections = weights.map(Into::into).map(|affine| {
            let width = self.product_width(input, affine);
            let output = self.buffer(width);
            Projection { affine, output }
        });
        self.push(Op::Linear(Linear {
            input,
            projections: projections.to_vec(),
        }));
        projections.map(|projection| projection.output)
    }

    /// Adds an [`Op::LinearAdd`].
    pub fn linear_add(&mut self, input: BufferId, weight: impl Into<Affine>, output: BufferId) {
        let affine = weight.into();
        let width = self.product_width(input.into(), affine);
        let fits = width == self.width(output) && input != output;
        self.require(fits, "a product does not fit what it is added to");
        self.push(Op::LinearAdd(LinearAdd {
            input,
            affine,
            output,
        }));
    }

    /// Adds an [`Op::GatedLinear`].
    pub fn gated_linear(
        &mut self,
        input: impl Into<Input>,
        [gate, up]: [WeightId; 2],
        activation: Activation,
    ) -> BufferId {
        let input = input.into();
        let width = self.product_width(input, gate.into());
        let fits = width == self.product_width(input, up.into());
        self.require(fits, "the gate and up matrices differ in shape");
        let output = self.buffer(width);
        self.push(Op::GatedLinear(GatedLinear {
            input,
            gate,
            up,
            activation,
            output,
        }));
        output
    }

    fn product_width(&mut self, input: Input, Affine { weight, bias }: Affine) -> usize {
        let width = self.width(input.buffer);
        self.require_vectors(input.norm.map(|norm| norm.weight), width);
        self.require_vectors(bias, padded(self.plan[weight].rows));
        if self.plan[weight].columns != width {
            let fault = format!("`{}` does not take {width} values", self.plan[weight].name);
            self.require(false, &fault);
        }
        self.plan[weight].rows
    }
}
