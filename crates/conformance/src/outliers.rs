//! Cases for products of a few huge activations among ordinary ones.

use tokenrail_plan::{Activation, Input};
use tokenrail_quant::Format;

use crate::case::{Case, CaseBuilder, Values};
use crate::matrix::THOROUGH;
use crate::tolerance::product_tolerance;

/// Every small size, and both sides of each power of two up to 64: a back end may change kernels at
/// any of them, and a fault has been known to hide in the kernel for 32 rows and more.
const BATCHES: [u32; 18] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65,
];
/// No multiple of any tile.
const ROWS: usize = 28;

/// An op that multiplies.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Of its one to three results, this one is read.
    Linear(usize),
    Add,
    Gated(Activation),
}

/// All that a back end could choose a product's kernels by, but the batch and the weights' heights.
#[derive(Clone, PartialEq)]
pub(crate) struct Product {
    pub(crate) kind: Kind,
    pub(crate) formats: Vec<Format>,
    pub(crate) columns: usize,
    /// The kind of gains that the input is normalised by.
    pub(crate) norm: Option<Values>,
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let ops = [
        (Kind::Linear(0), 1, Some(Values::Outliers)),
        (Kind::Linear(0), 1, None),
        (Kind::Add, 1, None),
        (Kind::Gated(Activation::Silu), 2, Some(Values::Outliers)),
    ];
    Format::ALL.iter().flat_map(move |&format| {
        let count = if THOROUGH.contains(&format) {
            ops.len()
        } else {
            1
        };
        ops.into_iter()
            .take(count)
            .map(move |(kind, weights, norm)| {
                let product = Product {
                    kind,
                    formats: vec![format; weights],
                    columns: 100usize.next_multiple_of(format.block_len()),
                    norm,
                };
                product.case(&BATCHES)
            })
    })
}

impl Product {
    /// The op on inputs with outliers, in steps of these sizes.
    pub(crate) fn case(&self, batches: &[u32]) -> Case {
        let largest = batches.iter().fold(1, |a, &b| a.max(b)) as usize;
        let mut case = CaseBuilder::new(largest, largest);
        case.outlier_steps(batches.iter().copied());
        let x = case.input(self.columns, Values::Outliers);
        let norm = |gains| case.normed_by(x, self.columns, gains);
        let input = self.norm.map_or(Input::from(x), norm);
        let matrix = |&format| case.matrix(format, ROWS, self.columns);
        let weights: Vec<_> = self.formats.iter().map(matrix).collect();
        let mut tolerance = product_tolerance(&self.formats);
        let (op, result) = match (self.kind, &weights[..]) {
            (Kind::Linear(read), &[a, b, c]) => {
                ("linear", case.plan.linear(input, [a, b, c])[read])
            }
            (Kind::Linear(read), &[a, b]) => ("linear", case.plan.linear(input, [a, b])[read]),
            (Kind::Linear(_), _) => ("linear", case.plan.linear(input, [weights[0]])[0]),
            (Kind::Add, _) => {
                let sum = case.input(ROWS, Values::Outliers);
                case.plan.linear_add(x, weights[0], sum);
                ("linear_add", sum)
            }
            (Kind::Gated(activation), _) => {
                // Each factor's error is multiplied by the other factor.
                tolerance *= 3.0;
                let weights = [weights[0], weights[1]];
                let result = case.plan.gated_linear(input, weights, activation);
                ("gated_linear", result)
            }
        };
        let formats: Vec<_> = self.formats.iter().map(|format| format.name()).collect();
        let (formats, columns) = (formats.join(" and "), self.columns);
        let norm = if self.norm.is_some() { ", normed" } else { "" };
        let outliers = Values::Outliers.label();
        let name = format!("{op} {formats} {ROWS}x{columns}{norm}{outliers}");
        case.finish(name, result, tolerance)
    }
}
