//! Builds a plan op by op, checks its shapes, and shares buffers between ops.

use std::collections::HashMap;

use tokenrail_error::{Code, Result};
use tokenrail_quant::Format;

use crate::{
    Activation, Buffer, BufferId, Cache, CacheId, Input, Limits, Op, Plan, Projection, Rope,
    RopeId, Weight, WeightId,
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
            ropes: Vec::new(),
            body: Vec::new(),
            head: Vec::new(),
            layer_starts: Vec::new(),
            output: BufferId(0),
            tokens: usize::MAX,
        };
        let mut builder = Self {
            plan,
            head_start: None,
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
        self.plan.ropes.push(rope);
        RopeId(self.plan.ropes.len() - 1)
    }

    /// Says that the ops which follow are a new layer's, for reports.
    pub fn start_layer(&mut self) {
        self.plan.layer_starts.push(self.plan.body.len());
    }

    /// Adds an [`Op::Embed`].
    pub fn embed(&mut self, table: WeightId) -> BufferId {
        self.require(self.head_start.is_none(), "the head can't embed");
        self.plan.tokens = self.plan.tokens.min(self.plan[table].rows);
        let output = self.buffer(self.plan[table].columns);
        self.push(Op::Embed { table, output });
        output
    }

    /// Adds an [`Op::Linear`].
    pub fn linear<const N: usize>(
        &mut self,
        input: impl Into<Input>,
        weights: [WeightId; N],
    ) -> [BufferId; N] {
        let input = input.into();
        self.require((1..=3).contains(&N), "a linear op takes 1 to 3 weights");
        let projections = weights.map(|weight| {
            let width = self.product_width(input, weight);
            let output = self.buffer(width);
            Projection { weight, output }
        });
        self.push(Op::Linear {
            input,
            projections: projections.to_vec(),
        });
        projections.map(|projection| projection.output)
    }

    /// Adds an [`Op::LinearAdd`].
    pub fn linear_add(&mut self, input: BufferId, weight: WeightId, output: BufferId) {
        let width = self.product_width(input.into(), weight);
        let fits = width == self.width(output) && input != output;
        self.require(fits, "a product does not fit what it is added to");
        self.push(Op::LinearAdd {
            input,
            weight,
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
        let width = self.product_width(input, gate);
        let fits = width == self.product_width(input, up);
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

    /// Adds a new cache, an [`Op::RotateAndCache`] into it, and an [`Op::Attention`] over it.
    pub fn attention(
        &mut self,
        [query, key, value]: [BufferId; 3],
        rope: RopeId,
        shape: Cache,
        scale: f32,
    ) -> BufferId {
        let size = shape.head_size;
        if !size.is_multiple_of(Cache::HEAD_MULTIPLE) || size > Cache::MAX_HEAD_SIZE {
            let (multiple, max) = (Cache::HEAD_MULTIPLE, Cache::MAX_HEAD_SIZE);
            let fault = format!("head size {size} is not a multiple of {multiple} up to {max}");
            self.require(false, &fault);
        }
        let width = self.width(query);
        let fits = self.head_start.is_none()
            && (query != key && key != value && value != query)
            && [self.width(key), self.width(value)] == [shape.width(); 2]
            && width.is_multiple_of(shape.width())
            && self.plan[rope].frequencies.len() * 2 == size;
        self.require(fits, "queries, keys, values and their heads don't match");
        let cache = CacheId(self.plan.caches.len());
        self.plan.caches.push(shape);
        self.push(Op::RotateAndCache {
            query,
            key,
            value,
            rope,
            cache,
        });
        let output = self.buffer(width);
        self.push(Op::Attention {
            query,
            cache,
            scale,
            output,
        });
        output
    }

    /// Starts the head with an [`Op::Select`].
    pub fn select(&mut self, input: BufferId) -> BufferId {
        self.require(self.head_start.is_none(), "the head has begun already");
        let width = self.width(input);
        self.head_start = Some(self.plan.buffers.len());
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

    fn product_width(&mut self, input: Input, weight: WeightId) -> usize {
        let width = self.width(input.buffer);
        if let Some(norm) = input.norm {
            let norm = &self.plan[norm.weight];
            let fits = (norm.format, norm.rows, norm.columns) == (Format::F32, 1, width);
            self.require(fits, "a norm is not one F32 row as wide as its input");
        }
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

/// Gives each result the storage of a dead result of the same shape, if there is one.
fn share_buffers(plan: &mut Plan) {
    let results = std::mem::take(&mut plan.buffers);
    let mut last_use = vec![0; results.len()];
    for (time, op) in plan.body.iter_mut().chain(&mut plan.head).enumerate() {
        for id in op.buffers_mut() {
            last_use[id.0] = time;
        }
    }
    last_use[plan.output.0] = usize::MAX;

    let mut storage: Vec<Option<BufferId>> = vec![None; results.len()];
    let mut free: HashMap<Buffer, Vec<BufferId>> = HashMap::new();
    for (time, op) in plan.body.iter_mut().chain(&mut plan.head).enumerate() {
        let mut dying = Vec::new();
        for id in op.buffers_mut() {
            let (shape, dies) = (results[id.0], last_use[id.0] == time);
            *id = *storage[id.0].get_or_insert_with(|| {
                free.get_mut(&shape).and_then(Vec::pop).unwrap_or_else(|| {
                    plan.buffers.push(shape);
                    BufferId(plan.buffers.len() - 1)
                })
            });
            if dies {
                dying.push((shape, *id));
            }
        }
        // Only now, so that no op writes over its own input.
        for (shape, id) in dying {
            free.entry(shape).or_default().push(id);
        }
    }
    plan.output = storage[plan.output.0].unwrap_or(plan.output);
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
