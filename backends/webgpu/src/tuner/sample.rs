//! A few products that stand for all of a model's.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_order::Order;
use tokenrail_plan::{Limits, Op, Plan, PlanBuilder, Row, Weight};
use tokenrail_quant::Format;

/// Each costs a compilation for every variant, and two make up nearly all of most files.
const FORMATS: usize = 2;
/// Enough to fill any GPU. An output head has many more.
const MOST_ROWS: usize = 16_384;
const MOST_MATRICES: u64 = 32;

/// A matrix's format, rows and columns.
type Shape = (Format, usize, usize);

/// The multiplications that a token takes in matrices of each shape.
pub(crate) struct Workload(Vec<(Shape, u64)>);

/// A plan with nothing else of weight, whose results mean nothing.
pub(super) struct Sample {
    pub(super) plan: Arc<Plan>,
    /// The indices of the products.
    pub(super) ops: Range<usize>,
    /// For one row.
    pub(super) multiplications: u64,
}

fn add<K: PartialEq>(sums: &mut Vec<(K, u64)>, key: K, amount: u64) {
    match sums.iter_mut().find(|(other, _)| *other == key) {
        Some((_, sum)) => *sum += amount,
        None => sums.push((key, amount)),
    }
}

impl Workload {
    pub(crate) fn of(plan: &Plan, ops: &mut dyn Iterator<Item = &Op>) -> Self {
        let mut shapes = Vec::new();
        for op in ops {
            let (matrices, uses) = match op {
                Op::Embed(_) | Op::AddPosition(_) => continue,
                Op::Experts(op) => (op.banks().map(|bank| bank[0]).collect(), op.picks(plan)),
                _ => (op.matrices(), 1),
            };
            for weight in matrices.into_iter().map(|id| &plan[id]) {
                let size = uses as u64 * weight.rows as u64 * weight.columns as u64;
                add(
                    &mut shapes,
                    (weight.format, weight.rows, weight.columns),
                    size,
                );
            }
        }
        Self(shapes)
    }

    /// Those of the matrices that a token reads.
    pub(crate) fn bytes(&self) -> u64 {
        let bytes = |&((format, _, columns), size): &(Shape, u64)| {
            size / columns as u64 * format.bytes_for(columns) as u64
        };
        self.0.iter().map(bytes).sum()
    }

    pub(crate) fn multiplications(&self) -> u64 {
        self.0.iter().map(|(_, size)| size).sum()
    }

    /// About so many multiplications for each of `batch` rows. They are in the main formats, in the
    /// model's proportions, and in the shape that each format mostly has.
    pub(super) fn sample(&self, most: u64, batch: usize) -> Result<Sample> {
        let mut formats = Vec::new();
        (self.0.iter()).for_each(|&((format, ..), size)| add(&mut formats, format, size));
        formats.order_by_key(|&(_, size)| Reverse(size));
        formats.truncate(FORMATS);
        let total: u64 = formats.iter().map(|(_, size)| size).sum();
        let part = (most as f64 / total as f64).min(1.0);

        let mut plan = PlanBuilder::new(Limits {
            batch,
            outputs: 1,
            slots: batch,
        });
        let weight = |plan: &mut PlanBuilder, (format, rows, columns): Shape| {
            plan.weight(Weight {
                name: "a sample".to_owned(),
                format,
                rows,
                columns,
            })
        };
        let input = |plan: &mut PlanBuilder, width| {
            let table = weight(plan, (Format::F32, 1, width));
            plan.embed(table)
        };
        let (mut products, mut multiplications) = (Vec::new(), 0);
        for &(format, size) in &formats {
            let own = self.0.iter().filter(|((other, ..), _)| *other == format);
            let Some(&((_, rows, columns), _)) = own.max_by_key(|(_, size)| size) else {
                continue;
            };
            let all_rows = ((size as f64 * part) as u64 / columns as u64).max(1);
            let count = all_rows.div_ceil(rows.min(MOST_ROWS) as u64);
            let rows = ((all_rows / count) as usize).next_multiple_of(64);
            let (x, sum) = (input(&mut plan, columns), input(&mut plan, rows));
            for _ in 0..count.min(MOST_MATRICES) {
                products.push((x, weight(&mut plan, (format, rows, columns)), sum));
                multiplications += rows as u64 * columns as u64;
            }
        }
        let result = input(&mut plan, Weight::COLUMN_MULTIPLE);
        (products.iter()).for_each(|&(x, matrix, sum)| plan.linear_add(x, matrix, sum));
        let output = plan.select(result);
        let plan = Arc::new(plan.finish(output)?);
        Ok(Sample {
            ops: plan.body.len() - products.len()..plan.body.len(),
            plan,
            multiplications,
        })
    }
}

impl Sample {
    /// Those of its largest step.
    pub(super) fn rows(&self) -> Vec<Row> {
        let positions = 0..self.plan.limits.batch as u32;
        positions.map(|position| Row::new(0, position, 0)).collect()
    }
}
