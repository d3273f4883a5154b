//! Builds a plan op by op, and checks its shapes.

mod experts;
mod mixers;

use std::ops::Range;

use tokenrail_error::{Code, Result};
use tokenrail_quant::Format;

use crate::sharing::share_buffers;
use crate::{
    Activation, Affine, Buffer, BufferId, Function, Gating, Input, Limits, Norm, Op, Plan,
    Projection, Rope, RopeId, Slice, Weight, WeightId,
};

/// Makes a [`Plan`]. Ops go to the body until [`select`](Self::select) starts the head.
///
/// Each result gets a buffer id of its own, which is only good for this builder: `finish` packs
/// results whose lives don't overlap into the same storage. The first wrong shape is reported there.
#[derive(Debug)]
pub struct PlanBuilder {
    plan: Plan,
    /// The first buffer of the head, once it has begun.
    head_start: Option<usize>,
    /// For the states, if there come to be any.
    cells: usize,
    fault: Option<String>,
}

impl PlanBuilder {
    /// An empty plan.
    pub fn new(limits: Limits) -> Self {
        let plan = Plan {
            limits,
            weights: Vec::new(),
            buffers: Vec::new(),
            caches: Vec::new(),
            states: Vec::new(),
            context: None,
            cells: 0,
            ropes: Vec::new(),
            body: Vec::new(),
            head: Vec::new(),
            layer_starts: Vec::new(),
            layers_end: 0,
            output: BufferId(0),
            tokens: usize::MAX,
        };
        let mut builder = Self {
            plan,
            head_start: None,
            cells: 1,
            fault: None,
        };
        let sizes = [limits.batch, limits.outputs, limits.slots];
        builder.require(!sizes.contains(&0), "a limit is zero");
        builder
    }

    /// Declares a weight.
    pub fn weight(&mut self, weight: Weight) -> WeightId {
        let multiple = weight.format.block_len().max(Weight::COLUMN_MULTIPLE);
        if weight.rows == 0 || weight.columns == 0 || !weight.columns.is_multiple_of(multiple) {
            let fault = format!("`{}` needs rows of a multiple of {multiple}", weight.name);
            self.require(false, &fault);
        }
        self.plan.weights.push(weight);
        WeightId(self.plan.weights.len() - 1)
    }

    /// Declares a rotation.
    pub fn rope(&mut self, rope: Rope) -> RopeId {
        let pairs = rope.frequencies.len();
        let fits = rope.long.iter().all(|long| long.frequencies.len() == pairs);
        self.require(fits, "a rotation's two sets of frequencies differ in size");
        self.plan.ropes.push(rope);
        RopeId(self.plan.ropes.len() - 1)
    }

    /// Says that the ops which follow are a new layer's, for reports.
    pub fn start_layer(&mut self) {
        self.plan.layer_starts.push(self.plan.ops().count());
    }

    /// Says that the layers are over. Otherwise they end with the body.
    pub fn end_layers(&mut self) {
        self.plan.layers_end = self.plan.ops().count();
    }

    /// Adds an [`Op::Embed`] of the rows as they are.
    pub fn embed(&mut self, table: WeightId) -> BufferId {
        self.embed_scaled(table, 1.0)
    }

    /// Adds an [`Op::Embed`].
    pub fn embed_scaled(&mut self, table: WeightId, scale: f32) -> BufferId {
        self.require(self.head_start.is_none(), "the head can't embed");
        self.plan.tokens = self.plan.tokens.min(self.plan[table].rows);
        let output = self.buffer(self.plan[table].columns);
        self.push(Op::Embed {
            table,
            scale,
            output,
        });
        output
    }

    /// Adds an [`Op::AddPosition`].
    pub fn add_position(&mut self, table: WeightId, output: BufferId) {
        let fits = self.head_start.is_none() && self.plan[table].columns == self.width(output);
        self.require(
            fits,
            "a table of positions does not fit what it is added to",
        );
        self.push(Op::AddPosition { table, output });
    }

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
        self.push(Op::Normalise {
            input,
            norm,
            shift,
            adds: sum.is_some(),
            scale,
            output,
        });
        output
    }

    /// Adds an [`Op::Map`].
    pub fn map(&mut self, function: Function, buffer: BufferId) {
        self.width(buffer);
        self.push(Op::Map { function, buffer });
    }

    /// Adds an [`Op::Gate`].
    pub fn gate(&mut self, gates: BufferId, gating: Gating, buffer: BufferId) {
        let fits = [1, self.width(buffer)].contains(&self.width(gates)) && gates != buffer;
        self.require(fits, "gates don't fit what they gate");
        self.push(Op::Gate {
            gates,
            gating,
            buffer,
        });
    }

    /// Adds an [`Op::Splice`] of these values of each group of one buffer, or of two.
    pub fn splice(&mut self, groups: usize, parts: &[(BufferId, Range<usize>)]) -> BufferId {
        let mut fits = matches!(parts, [_]) || matches!(parts, [a, b] if a.0 != b.0);
        let mut slices = Vec::new();
        for &(buffer, Range { start, end }) in parts {
            let width = self.width(buffer);
            fits &= width.is_multiple_of(groups) && start < end && end <= width / groups.max(1);
            let len = end.saturating_sub(start);
            slices.push(Slice { buffer, start, len });
        }
        self.require(fits, "a slice is not within its group");
        let output = self.buffer(groups * slices.iter().map(|slice| slice.len).sum::<usize>());
        self.push(Op::Splice {
            groups,
            slices,
            output,
        });
        output
    }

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
        self.push(Op::Linear {
            input,
            projections: projections.to_vec(),
        });
        projections.map(|projection| projection.output)
    }

    /// Adds an [`Op::LinearAdd`].
    pub fn linear_add(&mut self, input: BufferId, weight: impl Into<Affine>, output: BufferId) {
        let affine = weight.into();
        let width = self.product_width(input.into(), affine);
        let fits = width == self.width(output) && input != output;
        self.require(fits, "a product does not fit what it is added to");
        self.push(Op::LinearAdd {
            input,
            affine,
            output,
        });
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
        self.push(Op::GatedLinear {
            input,
            gate,
            up,
            activation,
            output,
        });
        output
    }

    /// Adds an [`Op::Select`], and so starts the head.
    pub fn select(&mut self, input: BufferId) -> BufferId {
        let start = *self.head_start.get_or_insert(self.plan.buffers.len());
        self.require(input.0 < start, "the head selects a buffer of its own");
        let width = self.plan[input].width;
        let output = self.buffer(width);
        self.push(Op::Select { input, output });
        output
    }

    /// Ends the plan with its result, a buffer of the head.
    pub fn finish(mut self, output: BufferId) -> Result<Plan> {
        let in_head = self.head_start.is_some_and(|start| output.0 >= start);
        self.require(in_head, "the output is not in the head");
        if let Some(fault) = self.fault {
            return Err(Code::ModelUnsupported.error(fault));
        }
        self.plan.output = output;
        self.plan.layers_end = self.plan.layers_end.max(self.plan.body.len());
        share_buffers(&mut self.plan);
        Ok(self.plan)
    }

    fn require(&mut self, holds: bool, fault: &str) {
        if !holds {
            self.fault.get_or_insert_with(|| fault.to_owned());
        }
    }

    fn width(&mut self, buffer: BufferId) -> usize {
        let reachable = buffer.0 >= self.head_start.unwrap_or(0);
        self.require(reachable, "the head uses a buffer of the body");
        self.plan[buffer].width
    }

    fn require_vectors(&mut self, vectors: impl IntoIterator<Item = WeightId>, width: usize) {
        for id in vectors {
            let vector = &self.plan[id];
            if (vector.format, vector.rows, vector.columns) != (Format::F32, 1, width) {
                let fault = format!("`{}` is not one F32 row of {width} values", vector.name);
                self.require(false, &fault);
            }
        }
    }

    fn product_width(&mut self, input: Input, Affine { weight, bias }: Affine) -> usize {
        let width = self.width(input.buffer);
        self.require_vectors(input.norm.map(|norm| norm.weight), width);
        self.require_vectors(bias, self.plan[weight].rows);
        if self.plan[weight].columns != width {
            let fault = format!("`{}` does not take {width} values", self.plan[weight].name);
            self.require(false, &fault);
        }
        self.plan[weight].rows
    }

    fn buffer(&mut self, width: usize) -> BufferId {
        let rows = match self.head_start {
            None => self.plan.limits.batch,
            Some(_) => self.plan.limits.outputs,
        };
        self.plan.buffers.push(Buffer { rows, width });
        BufferId(self.plan.buffers.len() - 1)
    }

    fn push(&mut self, op: Op) {
        match self.head_start {
            None => self.plan.body.push(op),
            Some(_) => self.plan.head.push(op),
        }
    }
}

/// The width of a vector of so many values.
fn padded(len: usize) -> usize {
    len.next_multiple_of(Weight::COLUMN_MULTIPLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        batch: 4,
        outputs: 1,
        slots: 8,
    };

    fn matrix(builder: &mut PlanBuilder, rows: usize, columns: usize) -> WeightId {
        builder.weight(Weight {
            name: "w".into(),
            format: Format::F32,
            rows,
            columns,
        })
    }

    #[test]
    fn a_chain_of_products_alternates_between_two_buffers() {
        let mut builder = PlanBuilder::new(LIMITS);
        let square = matrix(&mut builder, 8, 8);
        let mut x = builder.embed(square);
        for _ in 0..10 {
            [x] = builder.linear(x, [square]);
        }
        let output = builder.select(x);
        let mut plan = builder.finish(output).unwrap();
        let rows: Vec<_> = plan.buffers.iter().map(|buffer| buffer.rows).collect();
        assert_eq!(rows, [4, 4, 1]);
        for op in &mut plan.body[1..] {
            let ids = op.buffers_mut();
            assert_ne!(ids[0], ids[1]);
        }
    }

    #[test]
    fn a_wrong_shape_names_its_weight() {
        let mut builder = PlanBuilder::new(LIMITS);
        let (table, wide) = (matrix(&mut builder, 8, 8), matrix(&mut builder, 8, 12));
        let x = builder.embed(table);
        let [y] = builder.linear(x, [wide]);
        let output = builder.select(y);
        let error = builder.finish(output).unwrap_err();
        assert_eq!(error.to_string(), "`w` does not take 8 values");
    }
}
