//! Adds adapters to a plan, with ops that every back end has.
//!
//! Each product that any of them changes is followed by three ops. The first multiplies its input by
//! all their `A`s, one above the other. The second zeroes what is not of the row's own adapter. The
//! third multiplies by their `B`s, side by side, and adds to the result. So one step can hold rows of
//! different adapters, and its ops are the same whichever those are.

use std::collections::BTreeMap;

use tokenrail_error::Result;
use tokenrail_plan::{
    Buffer, BufferId, Gate, Gating, Input, KeepAdapter, Linear, LinearAdd, Op, Plan, Projection,
    Weight, WeightId,
};
use tokenrail_quant::Format;

use super::with_room;

/// The owner of a column that only pads.
const NOBODY: f32 = -1.0;

/// What one adapter adds to one weight.
pub(super) struct Change<'a> {
    pub(super) weight: WeightId,
    /// The adapter's number.
    pub(super) owner: u32,
    pub(super) rank: usize,
    pub(super) scale: f32,
    pub(super) a: &'a [f32],
    pub(super) b: &'a [f32],
    /// For each row of the weight, that of `b`. Empty if they are in order.
    pub(super) rows: Vec<u32>,
    /// The same for the columns, and `a`.
    pub(super) columns: Vec<u32>,
}

/// Gives the bytes of the weights that it adds. The changes are listed by their weight's index.
pub(super) fn add_changes(
    plan: &mut Plan,
    changes: &BTreeMap<usize, Vec<Change<'_>>>,
) -> Result<Vec<Vec<u8>>> {
    let old = [&mut plan.body, &mut plan.head].map(std::mem::take);
    let mut this = Rewriting {
        plan,
        changes,
        in_head: false,
        weights: Vec::new(),
        spares: BTreeMap::new(),
    };
    let mut new_indices = vec![0];
    for ops in old {
        for op in ops {
            this.rewrite(op)?;
            new_indices.push(this.plan.body.len() + this.plan.head.len());
        }
        this.in_head = true;
    }
    let plan = this.plan;
    for index in plan.layer_starts.iter_mut().chain([&mut plan.layers_end]) {
        *index = new_indices[*index];
    }
    Ok(this.weights)
}

struct Rewriting<'a> {
    plan: &'a mut Plan,
    changes: &'a BTreeMap<usize, Vec<Change<'a>>>,
    in_head: bool,
    weights: Vec<Vec<u8>>,
    /// Buffers whose values serve only one old op, by `in_head`, their use and their width.
    spares: BTreeMap<(bool, Spare, usize), BufferId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spare {
    /// The product with the `A`s, for this one of an op's matrices.
    Narrow(usize),
    Gates,
}

impl Rewriting<'_> {
    fn rewrite(&mut self, op: Op) -> Result<()> {
        let is_changed = |id: &WeightId| self.changes.contains_key(&id.0);
        let is_changed = op.matrices().iter().any(is_changed);
        match op {
            Op::Linear(op) if is_changed => self.linear(op)?,
            Op::LinearAdd(op) if is_changed => {
                self.push(Op::LinearAdd(op));
                let (affine, output) = (op.affine, op.output);
                self.adapt(op.input.into(), &[Projection { affine, output }])?;
            }
            // The changes come before the activation, which so needs an op of its own.
            Op::GatedLinear(op) if is_changed => {
                let gates = self.spare(Spare::Gates, self.plan[op.gate].rows);
                self.linear(Linear {
                    input: op.input,
                    projections: vec![projection(op.gate, gates), projection(op.up, op.output)],
                })?;
                self.push(Op::Gate(Gate {
                    gates,
                    gating: Gating::Activation(op.activation),
                    buffer: op.output,
                }));
            }
            op => self.push(op),
        }
        Ok(())
    }

    fn linear(&mut self, op: Linear) -> Result<()> {
        self.push(Op::Linear(op.clone()));
        self.adapt(op.input, &op.projections)
    }

    /// Adds the changes to products that have been made.
    fn adapt(&mut self, input: Input, products: &[Projection]) -> Result<()> {
        let (mut projections, mut later) = (Vec::new(), Vec::new());
        for (index, product) in products.iter().enumerate() {
            let Some(changes) = self.changes.get(&product.affine.weight.0) else {
                continue;
            };
            let [a, owners, b] = self.stack(product.affine.weight, changes)?;
            let buffer = self.spare(Spare::Narrow(index), self.plan[a].rows);
            projections.push(projection(a, buffer));
            later.push(Op::KeepAdapter(KeepAdapter { buffer, owners }));
            later.push(Op::LinearAdd(LinearAdd {
                input: buffer,
                affine: b.into(),
                output: product.output,
            }));
        }
        self.push(Op::Linear(Linear { input, projections }));
        later.into_iter().for_each(|op| self.push(op));
        Ok(())
    }

    /// Declares the `A`s of a weight, the owner of each of their rows, and the scaled `B`s.
    fn stack(&mut self, weight: WeightId, changes: &[Change<'_>]) -> Result<[WeightId; 3]> {
        let Weight {
            name,
            rows,
            columns,
            ..
        } = self.plan[weight].clone();
        let ranks: usize = changes.iter().map(|change| change.rank).sum();
        let width = ranks.next_multiple_of(Weight::COLUMN_MULTIPLE);
        let within = |order: &[u32], at: usize| order.get(at).map_or(at, |&it| it as usize);
        // The change that each of the ranks is of, and its place in that.
        let places = changes.iter();
        let places = Vec::from_iter(places.flat_map(|it| (0..it.rank).map(move |at| (it, at))));

        let a = &|row: usize, column| {
            let value =
                |&(it, at): &(&Change<'_>, usize)| it.a[at * columns + within(&it.columns, column)];
            places.get(row).map_or(0.0, value)
        };
        let owners = &|_, column: usize| places.get(column).map_or(NOBODY, |it| it.0.owner as f32);
        let b = &|row, column: usize| {
            let value = |&(it, at): &(&Change<'_>, usize)| {
                it.scale * it.b[within(&it.rows, row) * it.rank + at]
            };
            places.get(column).map_or(0.0, value)
        };
        Ok([
            self.weight(format!("the adapters' A for {name}"), [width, columns], a)?,
            self.weight(format!("the adapters of {name}"), [1, width], owners)?,
            self.weight(format!("the adapters' B for {name}"), [rows, width], b)?,
        ])
    }

    fn weight(
        &mut self,
        name: String,
        [rows, columns]: [usize; 2],
        value: &dyn Fn(usize, usize) -> f32,
    ) -> Result<WeightId> {
        let weight = Weight {
            name,
            format: Format::F32,
            rows,
            columns,
        };
        let mut bytes = with_room(weight.bytes())?;
        for row in 0..rows {
            bytes.extend((0..columns).flat_map(|column| value(row, column).to_le_bytes()));
        }
        self.weights.push(bytes);
        self.plan.weights.push(weight);
        Ok(WeightId(self.plan.weights.len() - 1))
    }

    fn spare(&mut self, kind: Spare, width: usize) -> BufferId {
        let (limits, buffers) = (self.plan.limits, &mut self.plan.buffers);
        let rows = match self.in_head {
            true => limits.outputs,
            false => limits.batch,
        };
        let spare = self.spares.entry((self.in_head, kind, width));
        *spare.or_insert_with(|| {
            buffers.push(Buffer { rows, width });
            BufferId(buffers.len() - 1)
        })
    }

    fn push(&mut self, op: Op) {
        match self.in_head {
            true => self.plan.head.push(op),
            false => self.plan.body.push(op),
        }
    }
}

fn projection(weight: WeightId, output: BufferId) -> Projection {
    Projection {
        affine: weight.into(),
        output,
    }
}
