//! Cases for products of extreme values: a few huge activations among ordinary ones, tiny scales, NaN.

use tokenrail_plan::{Activation, Input};
use tokenrail_quant::{Format, Scale};

use crate::case::{Case, CaseBuilder, POISONED_TOKEN, Values};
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
    let outliers = Format::ALL.iter().flat_map(move |&format| {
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
    });
    let quantised = Format::ALL.iter().filter(|format| format.is_quantised());
    outliers.chain(quantised.map(|&format| {
        let product = Product {
            kind: Kind::Linear(0),
            formats: vec![format],
            columns: 100usize.next_multiple_of(format.block_len()),
            norm: Some(Values::Ordinary),
        };
        product.faint_case(&[1, 5, 33])
    }))
}

fn room_for(batches: &[u32]) -> CaseBuilder {
    let largest = batches.iter().fold(1, |a, &b| a.max(b)) as usize;
    CaseBuilder::new(largest, largest)
}

impl Product {
    /// The op on inputs with outliers, in steps of these sizes.
    pub(crate) fn case(&self, batches: &[u32]) -> Case {
        let mut case = room_for(batches);
        case.outlier_steps(batches.iter().copied());
        self.finish(case, Values::Outliers)
    }

    /// The op on weights whose scales are subnormal as f16, which some GPUs take for zero. Steps of
    /// each size have a sound row and one with a NaN, which some compilers assume away.
    pub(crate) fn faint_case(&self, batches: &[u32]) -> Case {
        let mut case = room_for(batches);
        for &batch in batches {
            let mut rows = case.rows(0, 0..batch);
            rows[0].token = 0;
            if batch == 1 {
                case.full_step(rows.clone());
            }
            rows[batch as usize / 2].token = POISONED_TOKEN;
            case.full_step(rows);
        }
        self.finish(case, Values::HugePoisoned)
    }

    /// Whether the result that is read depends on scales of f16.
    pub(crate) fn has_half_scales(&self) -> bool {
        let format = match self.kind {
            Kind::Linear(read) => self.formats[read],
            Kind::Add | Kind::Gated(_) => self.formats[0],
        };
        format.scheme().is_some_and(|it| it.scale == Scale::Half)
    }

    fn finish(&self, mut case: CaseBuilder, values: Values) -> Case {
        let is_faint = values == Values::HugePoisoned;
        let x = case.input(self.columns, values);
        let norm = |gains| case.normed_by(x, self.columns, gains);
        let input = self.norm.map_or(Input::from(x), norm);
        let matrix = |&format| match is_faint {
            true => case.faint_matrix(format, ROWS, self.columns),
            false => case.matrix(format, ROWS, self.columns),
        };
        let weights: Vec<_> = self.formats.iter().map(matrix).collect();
        let mut tolerance = product_tolerance(&self.formats);
        let (op, result) = match (self.kind, &weights[..]) {
            (Kind::Linear(read), &[a, b, c]) => {
                ("linear", case.plan.linear(input, [a, b, c])[read])
            }
            (Kind::Linear(read), &[a, b]) => ("linear", case.plan.linear(input, [a, b])[read]),
            (Kind::Linear(_), _) => ("linear", case.plan.linear(input, [weights[0]])[0]),
            (Kind::Add, _) => {
                let sum = case.input(ROWS, if is_faint { Values::Ordinary } else { values });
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
        let name = format!("{op} {formats} {ROWS}x{columns}{norm}{}", values.label());
        case.finish(name, result, tolerance)
    }
}
