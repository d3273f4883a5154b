//! Builds a plan op by op, and checks its shapes. The method that adds an op is in that op's file.

use tokenrail_error::{Code, Result};
use tokenrail_quant::Format;

use crate::sharing::share_buffers;
use crate::{Buffer, BufferId, Cache, Limits, Op, Plan, Rope, RopeId, Weight, WeightId};

/// Makes a [`Plan`]. Ops go to the body until [`select`](Self::select) starts the head.
///
/// Each result gets a buffer id of its own, which is only good for this builder: `finish` packs
/// results whose lives don't overlap into the same storage. The first wrong shape is reported there.
#[derive(Debug)]
pub struct PlanBuilder {
    pub(crate) plan: Plan,
    /// The first buffer of the head, once it has begun.
    pub(crate) head_start: Option<usize>,
    /// Whether the head has ended, and the draft begun.
    pub(crate) is_drafting: bool,
    /// For the states, if there come to be any.
    pub(crate) cells: usize,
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
            first_room: None,
            cells: 0,
            ropes: Vec::new(),
            body: Vec::new(),
            head: Vec::new(),
            draft: Vec::new(),
            layer_starts: Vec::new(),
            layers_end: 0,
            output: BufferId(0),
            tokens: usize::MAX,
        };
        let mut builder = Self {
            plan,
            head_start: None,
            is_drafting: false,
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
        self.require(rope.axes.iter().all(|&axis| axis < 3), "no such axis");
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

    /// Promises [`Plan::context`](crate::Plan::context).
    pub fn set_context(&mut self, context: usize) {
        self.require(context > 0, "a context is empty");
        self.plan.context = Some(context);
    }

    /// Sets [`Plan::first_room`](crate::Plan::first_room).
    pub fn set_first_room(&mut self, room: usize) {
        self.plan.first_room = Some(room);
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

    pub(crate) fn require(&mut self, holds: bool, fault: &str) {
        if !holds {
            self.fault.get_or_insert_with(|| fault.to_owned());
        }
    }

    pub(crate) fn width(&mut self, buffer: BufferId) -> usize {
        let reachable = buffer.0 >= self.head_start.unwrap_or(0);
        self.require(reachable, "the head uses a buffer of the body");
        self.plan[buffer].width
    }

    pub(crate) fn require_vectors(
        &mut self,
        vectors: impl IntoIterator<Item = WeightId>,
        width: usize,
    ) {
        for id in vectors {
            let vector = &self.plan[id];
            if (vector.format, vector.rows, vector.columns) != (Format::F32, 1, width) {
                let fault = format!("`{}` is not one F32 row of {width} values", vector.name);
                self.require(false, &fault);
            }
        }
    }

    pub(crate) fn require_head_size(&mut self, size: usize, max: usize) {
        let multiple = Cache::HEAD_MULTIPLE;
        if !size.is_multiple_of(multiple) || size > max {
            let fault = format!("head size {size} is not a multiple of {multiple} up to {max}");
            self.require(false, &fault);
        }
    }

    pub(crate) fn buffer(&mut self, width: usize) -> BufferId {
        let rows = match self.head_start {
            None => self.plan.limits.batch,
            Some(_) => self.plan.limits.outputs,
        };
        self.plan.buffers.push(Buffer { rows, width });
        BufferId(self.plan.buffers.len() - 1)
    }

    pub(crate) fn push(&mut self, op: Op) {
        match self.head_start {
            None => self.plan.body.push(op),
            Some(_) if self.is_drafting => self.plan.draft.push(op),
            Some(_) => self.plan.head.push(op),
        }
    }
}

/// The width of a vector of so many values.
pub(crate) fn padded(len: usize) -> usize {
    (len.checked_next_multiple_of(Weight::COLUMN_MULTIPLE)).unwrap_or(len)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ClampedGating, DeltaHeads, Norm};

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
            let ids = op.ids_mut().buffers;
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

    #[test]
    fn options_that_a_kernel_could_not_follow_are_refused() {
        let refusal = |add: fn(&mut PlanBuilder, [BufferId; 2], WeightId)| {
            let mut builder = PlanBuilder::new(LIMITS);
            let tables = [24, 4].map(|width| matrix(&mut builder, 1, width));
            let inputs = tables.map(|table| builder.embed(table));
            add(&mut builder, inputs, tables[1]);
            let output = builder.select(inputs[0]);
            builder.finish(output).unwrap_err().to_string()
        };
        let five_taps = refusal(|plan, [_, x], _| {
            let taps = matrix(plan, 1, 20);
            plan.convolve(x, taps);
        });
        assert_eq!(five_taps, "`w` is not one F32 row of 16 values");
        let no_groups = refusal(|plan, [_, x], weight| {
            plan.normalise_groups(
                x,
                Norm {
                    weight,
                    epsilon: 0.1,
                },
                0,
            );
        });
        assert!(no_groups.contains("groups"), "{no_groups}");
        let no_limit = refusal(|plan, [wide, x], _| {
            let (gates, slope, limit) = (plan.splice(1, &[(wide, 0..4)]), 1.0, f32::NAN);
            plan.clamped_gate(gates, ClampedGating { slope, limit }, x);
        });
        assert!(no_limit.contains("positive limit"), "{no_limit}");
        let crossed_limits = refusal(|plan, inputs, vector| {
            let heads = DeltaHeads {
                keys: 1,
                values: 4,
                key_size: 4,
                value_size: 4,
                alternate: false,
            };
            plan.scan(heads, inputs, [vector; 3], [2.0, 1.0]);
        });
        assert!(crossed_limits.contains("no range"), "{crossed_limits}");
    }
}
