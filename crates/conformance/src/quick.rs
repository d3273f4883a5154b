//! The few cases that a device has to pass before it is trusted with one model.
//!
//! Each has the formats and widths of an op of that model, but few rows. So it runs the very kernels
//! that the model will, and a device that compiles kernels has next to none more to compile.

use tokenrail_error::Result;
use tokenrail_parts::KERNELS;
use tokenrail_plan::{Activation, BufferId, Cache, DeltaHeads, Function, Op, Plan, Reach};
use tokenrail_quant::Format;

use crate::attention::{self, Heads};
use crate::case::{Case, CaseBuilder, TOKENS, Values};
use crate::outliers::{Kind, Product};
use crate::{experts, recurrent, rowwise};

/// A decode step, and a batch for each size of tile that a back end has a kernel for.
const BATCHES: [u32; 5] = [1, 5, 9, 17, 33];
/// A prompt, and then a token whose context is long.
const ATTENTION_BATCHES: [u32; 4] = [1, 128, 32, 1];
/// Stands for any window. It is shorter than that context, but long enough to be split.
const WINDOW: u32 = 140;
/// A row of logits is far wider, but has the same kernel.
const WIDEST_ROW: usize = 1024;
/// For the ops whose kernels take any width.
const ANY_ROW: usize = 100;
/// A device is refused for being wrong, and not for rounding unlike those that have been tested.
const LEAST_TOLERANCE: f32 = 1e-2;

#[derive(PartialEq)]
pub(crate) enum Shape {
    Table(Format, usize),
    /// With the most rows that it can get.
    Product(Product, usize),
    /// The same, with small scales and a NaN.
    Faint(Product, usize),
    Attention(Heads),
    /// The same, with a NaN that only a test of its bits keeps from becoming an integer.
    Poisoned(Heads),
    /// The same, with images.
    Images(Heads),
    Rowwise(rowwise::Kind, usize),
    Rare(Rare),
}

/// The shapes whose cases a page fetches with their kernels.
#[derive(PartialEq)]
pub(crate) enum Rare {
    Experts(experts::Bank, usize),
    Blend { adds: bool },
    ExpertBiases,
    Convolve(recurrent::Convolution),
    DeltaRule(DeltaHeads),
    Scan(DeltaHeads),
}

pub(crate) fn distinct_shapes(plan: &Plan) -> Vec<Shape> {
    let mut distinct = Vec::new();
    for shape in plan
        .ops()
        .enumerate()
        .flat_map(|(index, op)| shapes(plan, index, op))
    {
        if !distinct.contains(&shape) {
            distinct.push(shape);
        }
    }
    distinct.extend(distinct.iter().find_map(|shape| match *shape {
        Shape::Attention(heads) if !heads.reach.is_two_sided() => Some(Shape::Poisoned(heads)),
        _ => None,
    }));
    distinct.extend(distinct.iter().find_map(|shape| match *shape {
        Shape::Attention(heads) if heads.sees_ahead => Some(Shape::Images(heads)),
        _ => None,
    }));
    distinct.extend(faint(&distinct));
    distinct
}

impl Shape {
    /// It fails only for want of a part.
    pub(crate) fn case(&self) -> Result<Case> {
        let mut case = match *self {
            Self::Table(format, width) => table(format, width),
            Self::Product(ref product, most) => product.case(&batches(most)),
            Self::Faint(ref product, most) => product.faint_case(&batches(most)),
            Self::Attention(heads) if heads.reach.is_two_sided() => {
                attention::whole_sequences(heads, &[&[1], &[33, 5], &[256]])
            }
            Self::Attention(heads) => attention::outliers(heads, &ATTENTION_BATCHES),
            Self::Poisoned(heads) => attention::poisoned(heads),
            Self::Images(heads) => attention::images(heads, true),
            Self::Rowwise(kind, width) => rowwise::case(kind, width, Values::Outliers),
            Self::Rare(ref rare) => KERNELS.call(|| Ok(rare.case()))?,
        };
        case.tolerance = case.tolerance.max(LEAST_TOLERANCE);
        Ok(case)
    }
}

impl Rare {
    fn case(&self) -> Case {
        match *self {
            Self::Experts(ref bank, most) => bank.case(&batches(most)),
            Self::Blend { adds } => experts::blend(adds, Values::Ordinary),
            Self::ExpertBiases => experts::biases(),
            Self::Convolve(kind) => recurrent::convolve(kind, ANY_ROW, Values::Huge),
            Self::DeltaRule(heads) => recurrent::delta_rule(heads, Values::Huge),
            Self::Scan(heads) => recurrent::scan(heads, Values::Huge),
        }
    }
}

/// Losing small scales or NaN is a fault of the device and not of one kernel, so one product will do.
fn faint(shapes: &[Shape]) -> Option<Shape> {
    let products = shapes.iter().filter_map(|shape| match shape {
        Shape::Product(product, most) => Some((product, *most)),
        _ => None,
    });
    let (product, most) = products.min_by_key(|(product, _)| !product.has_half_scales())?;
    Some(Shape::Faint(product.clone(), most))
}

fn batches(most: usize) -> Vec<u32> {
    let mut batches = BATCHES.map(|batch| batch.min(most as u32)).to_vec();
    batches.dedup();
    batches
}

fn shapes(plan: &Plan, index: usize, op: &Op) -> Vec<Shape> {
    let product = |kind| {
        let (input, matrices) = (op.input()?, op.matrices());
        let product = Product {
            kind,
            formats: matrices.iter().map(|&id| plan[id].format).collect(),
            columns: plan[input.buffer].width,
            norm: input.norm.map(|_| Values::Ordinary),
        };
        Some(Shape::Product(product, plan[input.buffer].rows))
    };
    let row_op =
        |kind, buffer: BufferId| vec![Shape::Rowwise(kind, plan[buffer].width.min(WIDEST_ROW))];
    let rare = |shape| vec![Shape::Rare(shape)];
    let any_row = |kind| vec![Shape::Rowwise(kind, ANY_ROW)];
    match op {
        Op::Embed(op) => vec![Shape::Table(plan[op.table].format, plan[op.table].columns)],
        Op::Linear(op) => {
            let kinds = (0..op.projections.len()).map(Kind::Linear);
            kinds.filter_map(product).collect()
        }
        Op::LinearAdd(_) => Vec::from_iter(product(Kind::Add)),
        Op::GatedLinear(op) => Vec::from_iter(product(Kind::Gated(op.activation))),
        Op::AddPosition(op) => row_op(rowwise::Kind::Positions(plan[op.table].format), op.output),
        Op::Normalise(op) if op.scale.is_some() || op.stretch < plan[op.input].width => {
            any_row(rowwise::Kind::NormaliseStretches)
        }
        Op::Gate(op) => {
            let (gating, is_shared) = (op.gating, plan[op.gates].width == 1);
            any_row(rowwise::Kind::Gate { gating, is_shared })
        }
        Op::ClampedGate(_) => any_row(rowwise::Kind::ClampedGate),
        Op::KeepAdapter(_) => any_row(rowwise::Kind::KeepAdapter { in_head: false }),
        Op::Splice(_) => any_row(rowwise::Kind::Splice),
        Op::Rotate(op) => any_row(rowwise::Kind::Rotate(plan[op.rope].pairing)),
        Op::Experts(op) => {
            let (input, columns) = (plan[op.input.buffer], plan[op.bank[0]].columns);
            let bank = experts::Bank {
                formats: op.banks().map(|bank| plan[bank[0]].format).collect(),
                activation: op.ups.as_ref().map_or(Activation::Silu, |ups| ups.0),
                columns,
                is_routed: op.routes.is_some(),
                is_sliced: input.width > columns,
                is_normed: op.input.norm.is_some(),
            };
            rare(Rare::Experts(bank, input.rows))
        }
        Op::Blend(op) => rare(Rare::Blend { adds: op.adds }),
        Op::AddExpertBiases(_) => rare(Rare::ExpertBiases),
        Op::Convolve(op) => rare(Rare::Convolve(recurrent::Convolution {
            taps: plan[op.taps].columns / plan[op.buffer].width,
            is_biased: op.bias.is_some(),
            silu: op.silu,
        })),
        Op::Scan(scan) => rare(Rare::Scan(DeltaHeads {
            keys: 1,
            values: 2,
            ..scan.heads
        })),
        Op::DeltaRule(rule) => rare(Rare::DeltaRule(DeltaHeads {
            keys: 1,
            values: 2,
            ..rule.heads
        })),
        Op::Normalise(op) => {
            let kind = rowwise::Kind::Normalise {
                is_layer_norm: op.shift.is_some(),
                adds: op.adds,
            };
            row_op(kind, op.output)
        }
        Op::Map(op) if matches!(op.function, Function::Clamp(_)) => any_row(rowwise::Kind::Clamp),
        Op::Select(op) if op.span(plan) > 1 => any_row(rowwise::Kind::Merge {
            averages: op.averaged > 1,
        }),
        Op::Map(op) => row_op(rowwise::Kind::Map(op.function), op.buffer),
        Op::RotateAndCache(op) => {
            let Some(Op::Attention(next)) = plan.body.get(index + 1) else {
                return Vec::new();
            };
            let (cache, rope) = (plan[op.cache], &plan[op.rope]);
            let heads = cache.heads.min(2);
            vec![Shape::Attention(Heads {
                query: plan[op.query].width / cache.width() * heads,
                cache: Cache { heads, ..cache },
                pairing: rope.pairing,
                pairs: rope.frequencies.len(),
                normed: op.norms.is_some(),
                cap: next.scoring.cap,
                sees_ahead: next.scoring.sees_ahead,
                radius: next.scoring.distances.map(|distances| distances.radius),
                has_sinks: next.scoring.sinks.is_some(),
                reach: match next.scoring.reach {
                    Reach::Window(_) => Reach::Window(WINDOW),
                    Reach::Around(_) => Reach::Around(WINDOW / 2),
                    other => other,
                },
            })]
        }
        // The cases of the ops that they go with cover these.
        Op::Attention(_) | Op::Route(_) | Op::Select(_) => Vec::new(),
    }
}

fn table(format: Format, width: usize) -> Case {
    let mut case = CaseBuilder::new(16, 16);
    let rows = case.rows(0, 0..16);
    case.full_step(rows);
    let table = case.matrix(format, TOKENS, width);
    let result = case.plan.embed(table);
    let name = format!("embed {format} {TOKENS}x{width}");
    case.finish(name, result, LEAST_TOLERANCE)
}
