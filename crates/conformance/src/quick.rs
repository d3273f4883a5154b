//! The few cases that a device has to pass before it is trusted with one model.
//!
//! Each has the formats and widths of an op of that model, but few rows. So it runs the very kernels
//! that the model will, and a device that compiles kernels has next to none more to compile.

use tokenrail_plan::{Op, Plan};
use tokenrail_quant::Format;

use crate::attention::{self, Heads};
use crate::case::{Case, CaseBuilder, TOKENS, Values};
use crate::outliers::{Kind, Product};

/// A decode step, a short batch and a long one.
const BATCHES: [u32; 3] = [1, 5, 33];
/// A prompt, and then a token whose context is long.
const ATTENTION_BATCHES: [u32; 3] = [1, 128, 1];
/// A device is refused for being wrong, and not for rounding unlike those that have been tested.
const LEAST_TOLERANCE: f32 = 1e-2;

#[derive(PartialEq)]
enum Shape {
    Table(Format, usize),
    /// With the most rows that it can get.
    Product(Product, usize),
    Attention(Heads),
}

pub(crate) fn cases(plan: &Plan) -> impl Iterator<Item = Case> + use<> {
    let mut distinct = Vec::new();
    for shape in plan.ops().flat_map(|op| shapes(plan, op)) {
        if !distinct.contains(&shape) {
            distinct.push(shape);
        }
    }
    distinct.into_iter().map(|shape| {
        let mut case = match shape {
            Shape::Table(format, width) => table(format, width),
            Shape::Product(product, most) => {
                let mut batches = BATCHES.map(|batch| batch.min(most as u32)).to_vec();
                batches.dedup();
                product.case(&batches)
            }
            Shape::Attention(heads) => attention::outliers(heads, &ATTENTION_BATCHES),
        };
        case.tolerance = case.tolerance.max(LEAST_TOLERANCE);
        case
    })
}

fn shapes(plan: &Plan, op: &Op) -> Vec<Shape> {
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
    match *op {
        Op::Embed { table, .. } => vec![Shape::Table(plan[table].format, plan[table].columns)],
        Op::Linear {
            ref projections, ..
        } => {
            let kinds = (0..projections.len()).map(Kind::Linear);
            kinds.filter_map(product).collect()
        }
        Op::LinearAdd { .. } => Vec::from_iter(product(Kind::Add)),
        Op::GatedLinear { activation, .. } => Vec::from_iter(product(Kind::Gated(activation))),
        Op::RotateAndCache {
            query, rope, cache, ..
        } => {
            let cached = plan[cache].heads.min(2);
            vec![Shape::Attention(Heads {
                query: plan[query].width / plan[cache].width() * cached,
                cached,
                size: plan[cache].head_size,
                pairing: plan[rope].pairing,
            })]
        }
        // The case of its rotation covers the one, and every case the other.
        Op::Attention { .. } | Op::Select { .. } => Vec::new(),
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
