//! Cases that chain every op as a model does, with shared buffers and a tied table.

use tokenrail_plan::{Activation, BufferId, Cache, Pairing, Scoring};
use tokenrail_quant::Format;

use crate::attention::rope;
use crate::case::{Case, CaseBuilder};
use crate::tolerance::{CACHE_TOLERANCE, QUANTISED_TOLERANCE, Tolerance};

pub(crate) const WIDTH: usize = 96;
const HIDDEN: usize = 160;
const VOCABULARY: usize = 203;
const HEADS: Cache = Cache::new(2, 16);

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    [Format::F16, Format::Q8_0, Format::Q4_0]
        .into_iter()
        .map(transformer)
}

/// Two layers that each `start` with any ops on the residual stream, and their logits.
pub(crate) fn model(
    case: &mut CaseBuilder,
    format: Format,
    start: impl Fn(&mut CaseBuilder, BufferId),
) -> BufferId {
    let table = case.matrix(format, VOCABULARY, WIDTH);
    let rope = case.plan.rope(rope(HEADS.head_size / 2, Pairing::Halves));
    let x = case.plan.embed(table);
    for _ in 0..2 {
        case.plan.start_layer();
        start(case, x);
        let input = case.normed(x, WIDTH);
        let heights = [WIDTH, HEADS.width(), HEADS.width()];
        let weights = heights.map(|rows| case.matrix(format, rows, WIDTH));
        let heads = case.plan.linear(input, weights);
        let mixed = case
            .plan
            .attention(heads, None, rope, HEADS, Scoring::causal(0.25));
        let weight = case.matrix(format, WIDTH, WIDTH);
        case.plan.linear_add(mixed, weight, x);

        let input = case.normed(x, WIDTH);
        let weights = [(); 2].map(|()| case.matrix(format, HIDDEN, WIDTH));
        let hidden = case.plan.gated_linear(input, weights, Activation::Silu);
        let weight = case.matrix(format, WIDTH, HIDDEN);
        case.plan.linear_add(hidden, weight, x);
    }
    let last = case.plan.select(x);
    let input = case.normed(last, WIDTH);
    let [logits] = case.plan.linear(input, [table]);
    logits
}

fn transformer(format: Format) -> Case {
    let mut case = CaseBuilder::new(21, 40);
    let logits = model(&mut case, format, |_, _| {});
    let steps: [(_, &[u32]); 5] = [
        (0..21, &[]),
        (21..30, &[8]),
        (30..31, &[0]),
        (31..32, &[0]),
        (32..40, &[7, 0, 3, 4, 5]),
    ];
    for (positions, outputs) in steps {
        let rows = case.rows(0, positions);
        case.step(rows, outputs.iter().copied());
    }
    let name = format!("two-layer transformer {format}");
    case.finish_head(name, logits, tolerance(format))
}

/// Nine products in a row each add their rounding.
pub(crate) fn tolerance(format: Format) -> Tolerance {
    if format.is_quantised() {
        QUANTISED_TOLERANCE * 3.0
    } else {
        CACHE_TOLERANCE.into()
    }
}
