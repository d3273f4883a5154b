//! Cases for the ops that carry a state.

use std::ops::Range;

use tokenrail_plan::{DeltaHeads, Row, TAPS};

use crate::case::{Case, CaseBuilder, POISONED_TOKEN, Values};
use crate::tolerance::FLOAT_TOLERANCE;

/// Errors add up along a sequence, and a GPU's `exp` and `log` are not exact.
const STATE_TOLERANCE: f32 = 10.0 * FLOAT_TOLERANCE;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Convolution {
    pub(crate) taps: usize,
    pub(crate) is_biased: bool,
    pub(crate) silu: bool,
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let heads = |keys, values, key_size, value_size, alternate| DeltaHeads {
        keys,
        values,
        key_size,
        value_size,
        alternate,
    };
    let small = heads(2, 6, 8, 12, false);
    let rules = [
        (small, Values::Ordinary),
        (heads(2, 4, 8, 44, true), Values::Ordinary),
        (heads(1, 1, 128, 128, false), Values::Ordinary),
        (small, Values::Huge),
        (small, Values::Poisoned),
    ];
    let scans = [
        (heads(2, 6, 8, 44, false), Values::Ordinary),
        (heads(1, 2, 128, 64, false), Values::Ordinary),
        (small, Values::Huge),
        (small, Values::Poisoned),
    ];
    let usual = Convolution {
        taps: TAPS,
        is_biased: false,
        silu: true,
    };
    let short = Convolution {
        taps: 3,
        is_biased: false,
        silu: false,
    };
    let biased = |kind| Convolution {
        is_biased: true,
        ..kind
    };
    let convolutions = [
        (usual, 1100, Values::Ordinary),
        (usual, 20, Values::Huge),
        (usual, 20, Values::Poisoned),
        (biased(usual), 20, Values::Ordinary),
        (biased(short), 1100, Values::Ordinary),
        (short, 20, Values::Poisoned),
    ];
    (convolutions.into_iter())
        .map(|(kind, width, values)| convolve(kind, width, values))
        .chain(
            rules
                .into_iter()
                .map(|(heads, values)| delta_rule(heads, values)),
        )
        .chain(scans.into_iter().map(|(heads, values)| scan(heads, values)))
}

/// Rows that start from one cell and go on in another. None has the poisoned token.
fn run(case: &mut CaseBuilder, positions: Range<u32>, [from, to]: [u32; 2]) -> Vec<Row> {
    let mut rows = case.rows(0, positions);
    for row in &mut rows {
        (row.before, row.after) = (to, to);
        row.token += u32::from(row.token == POISONED_TOKEN);
    }
    rows[0].before = from;
    rows
}

/// Prefill, decode, snapshots that are gone back to, and sequences that share steps and cells.
fn with_steps() -> CaseBuilder {
    let mut case = CaseBuilder::new(33, 64);
    case.plan.set_cells(4);
    let steps: [&[(Range<u32>, [u32; 2])]; 7] = [
        &[(0..1, [3, 0])],
        &[(1..3, [0, 0]), (3..34, [0, 1])],
        &[(34..35, [1, 1])],
        &[(35..37, [1, 2]), (37..39, [2, 3]), (0..5, [1, 1])],
        &[(3..4, [0, 0]), (37..38, [2, 2]), (5..7, [1, 1])],
        &[(0..2, [3, 3]), (0..2, [3, 3])],
        &[(4..5, [0, 0]), (2..4, [3, 3]), (5..6, [0, 1])],
    ];
    for (index, runs) in steps.into_iter().enumerate() {
        let runs = runs
            .iter()
            .map(|(positions, cells)| run(&mut case, positions.clone(), *cells));
        let mut rows: Vec<Row> = runs.flatten().collect();
        // It spoils what follows it, but neither the snapshots nor a new sequence in its cell.
        if index == 3 {
            rows[2].token = POISONED_TOKEN;
        }
        case.full_step(rows);
    }
    case
}

pub(crate) fn convolve(kind: Convolution, width: usize, values: Values) -> Case {
    let mut case = with_steps();
    let x = case.input(width, values);
    let taps = case.vector(kind.taps * width, -0.5..1.0);
    let bias = kind.is_biased.then(|| case.bias(width));
    case.plan.convolve_with(x, taps, bias, kind.silu);
    let biased = if kind.is_biased { ", biased" } else { "" };
    let linear = if kind.silu { "" } else { ", linear" };
    let name = format!(
        "convolve {}x{width}{biased}{linear}{}",
        kind.taps,
        values.label()
    );
    case.finish(name, x, FLOAT_TOLERANCE)
}

pub(crate) fn scan(heads: DeltaHeads, values: Values) -> Case {
    let mut case = with_steps();
    let (of_input, of_steps, limits) = match values {
        Values::Poisoned => (Values::Ordinary, values, [0.1, 0.6]),
        _ => (values, Values::Ordinary, [0.0, f32::INFINITY]),
    };
    let inputs = [
        case.input(heads.input_width(), of_input),
        case.narrow_input(heads.values, of_steps),
    ];
    let vectors = [-2.0..-0.01, -4.0..1.0, 0.5..1.5].map(|range| case.vector(heads.values, range));
    let result = case.plan.scan(heads, inputs, vectors, limits);
    let (keys, key_size, count, size) =
        (heads.keys, heads.key_size, heads.values, heads.value_size);
    let name = format!("scan {keys}x{key_size}/{count}x{size}{}", values.label());
    case.finish(name, result, STATE_TOLERANCE)
}

pub(crate) fn delta_rule(heads: DeltaHeads, values: Values) -> Case {
    let mut case = with_steps();
    let (of_input, of_gates) = match values {
        Values::Poisoned => (Values::Ordinary, values),
        _ => (values, Values::Ordinary),
    };
    let inputs = [
        case.input(heads.input_width(), of_input),
        case.narrow_input(heads.values, Values::Ordinary),
        case.narrow_input(heads.values, of_gates),
    ];
    let vectors = [-0.5..-0.01, -4.0..1.0].map(|range| case.vector(heads.values, range));
    let result = case.plan.delta_rule(heads, inputs, vectors);
    let order = if heads.alternate { ", alternating" } else { "" };
    let name = format!(
        "delta_rule {}x{}/{}x{}{order}{}",
        heads.keys,
        heads.key_size,
        heads.values,
        heads.value_size,
        values.label()
    );
    case.finish(name, result, STATE_TOLERANCE)
}
