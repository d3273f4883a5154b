//! Cases for the ops that read a matrix, in every format.

use tokenrail_plan::{Activation, Affine};
use tokenrail_quant::Format;

use crate::case::{Case, CaseBuilder, POISONED_TOKEN, TOKENS, Values};
use crate::tolerance::product_tolerance;

/// Batch sizes on both sides of the tile sizes that kernels are likely to use.
const BATCHES: [u32; 11] = [1, 2, 3, 4, 5, 8, 9, 17, 32, 33, 67];

/// Decoding rounds at most once, so this leaves no bit free.
const EXACT: f32 = 1e-12;

/// Formats that meet every op and kind of input. Back ends decode a format in one place, which the
/// others' fewer cases reach too.
pub(crate) const THOROUGH: [Format; 6] = [
    Format::F32,
    Format::F16,
    Format::BF16,
    Format::Q8_0,
    Format::Q4_0,
    Format::Q4_K,
];

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let each_format = Format::ALL.iter().flat_map(|&format| {
        // The narrowest row, then rows that are no multiple of any vector or tile.
        let [narrow, odd, wide] = match format.block_len() {
            1 => [4, 100, 1100],
            32 => [32, 96, 1120],
            block => [block, block, 5 * block],
        };
        let mut cases = vec![
            embed(format, odd.max(2 * narrow)),
            linear(format, [19, wide], true, Values::Ordinary),
        ];
        if THOROUGH.contains(&format) {
            cases.extend([
                linear(format, [1, narrow], false, Values::Ordinary),
                linear(format, [131, odd], true, Values::Ordinary),
                linear(format, [67, odd], false, Values::Huge),
                linear(format, [9, odd], false, Values::Poisoned),
                linear_add(format, [68, odd]),
                gated([format; 2], [70, odd], Activation::Silu),
            ]);
        }
        cases
    });
    let mixed = (0..3).map(shared_input);
    let mixed_gates = [[Format::Q4_0, Format::Q8_0], [Format::Q8_0, Format::F16]];
    let mixed_gates = mixed_gates.map(|pair| gated(pair, [37, 96], Activation::Silu));
    let others = [
        gated([Format::F32; 2], [70, 100], Activation::GeluTanh),
        biased(Some(0)),
        biased(Some(1)),
        biased(Some(2)),
        biased(None),
    ];
    each_format.chain(mixed).chain(mixed_gates).chain(others)
}

/// A case that steps through every batch size.
fn batched() -> CaseBuilder {
    let largest = BATCHES[BATCHES.len() - 1] as usize;
    let mut case = CaseBuilder::new(largest, largest);
    for batch in BATCHES {
        let rows = case.rows(0, 0..batch);
        case.full_step(rows);
    }
    let mut poisoned = case.rows(0, 0..1);
    poisoned[0].token = POISONED_TOKEN;
    case.full_step(poisoned);
    case
}

fn embed(format: Format, width: usize) -> Case {
    let mut case = batched();
    let rows = case.rows(0, 0..6);
    case.step(rows, [4, 0, 4, 2]);
    let table = case.arbitrary_matrix(format, TOKENS, width);
    let result = case.plan.embed_scaled(table, 0.25);
    let name = format!("embed and select {format} {TOKENS}x{width}");
    case.finish(name, result, EXACT)
}

fn linear(format: Format, [rows, columns]: [usize; 2], norm: bool, values: Values) -> Case {
    let mut case = batched();
    let x = case.input(columns, values);
    let input = if norm {
        case.normed(x, columns)
    } else {
        x.into()
    };
    let weight = case.matrix(format, rows, columns);
    let [result] = case.plan.linear(input, [weight]);
    let norm = if norm { ", normed" } else { "" };
    let name = format!("linear {format} {rows}x{columns}{norm}{}", values.label());
    case.finish(name, result, product_tolerance(&[format]))
}

/// Three matrices of different formats and heights on one input, of which one result is read.
fn shared_input(read: usize) -> Case {
    let parts = [(Format::Q8_0, 70), (Format::BF16, 13), (Format::Q4_0, 33)];
    let mut case = batched();
    let x = case.input(96, Values::Ordinary);
    let input = case.normed(x, 96);
    let weights = parts.map(|(format, rows)| case.matrix(format, rows, 96));
    let results = case.plan.linear(input, weights);
    let format = parts[read].0;
    let name = format!("linear Q8_0, BF16 and Q4_0 together, reading {format}");
    case.finish(name, results[read], product_tolerance(&[format]))
}

/// Three matrices of which the middle one has no bias, and one is read. Or else one, added to a sum.
fn biased(read: Option<usize>) -> Case {
    let mut case = batched();
    let x = case.input(100, Values::Ordinary);
    let affines = [(68, true), (12, false), (35, true)].map(|(rows, has_bias)| Affine {
        weight: case.matrix(Format::F32, rows, 100),
        bias: has_bias.then(|| case.bias(rows)),
    });
    let (name, result) = match read {
        Some(read) => {
            let input = case.normed(x, 100);
            let name = format!("linear with biases, reading {read}");
            (name, case.plan.linear(input, affines)[read])
        }
        None => {
            let sum = case.input(68, Values::Ordinary);
            case.plan.linear_add(x, affines[0], sum);
            ("linear_add with a bias".to_owned(), sum)
        }
    };
    case.finish(name, result, product_tolerance(&[Format::F32]))
}

fn linear_add(format: Format, [rows, columns]: [usize; 2]) -> Case {
    let mut case = batched();
    let x = case.input(columns, Values::Ordinary);
    let sum = case.input(rows, Values::Ordinary);
    let weight = case.matrix(format, rows, columns);
    case.plan.linear_add(x, weight, sum);
    let name = format!("linear_add {format} {rows}x{columns}");
    case.finish(name, sum, product_tolerance(&[format]))
}

fn gated(formats: [Format; 2], [rows, columns]: [usize; 2], activation: Activation) -> Case {
    let mut case = batched();
    let x = case.input(columns, Values::Ordinary);
    let input = case.normed(x, columns);
    let weights = formats.map(|format| case.matrix(format, rows, columns));
    let result = case.plan.gated_linear(input, weights, activation);
    let [gate, up] = formats;
    let name = format!(
        "gated_linear {gate} and {up} {rows}x{columns}{}",
        match activation {
            Activation::Silu => "",
            Activation::GeluTanh => ", gelu",
        }
    );
    // Each factor's error is multiplied by the other factor, which may be several times typical.
    case.finish(name, result, product_tolerance(&formats) * 3.0)
}
