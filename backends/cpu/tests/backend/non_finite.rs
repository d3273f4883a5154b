//! NaN and infinity reach the output, and only the rows that they belong to.

use tokenrail_plan::{Activation, BufferId};
use tokenrail_quant::Format;

use crate::model::{Draft, Model, TOKENS, WIDTH, rows, run};

const BAD_VALUES: [f32; 4] = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
const BAD_TOKEN: usize = 2;

/// An input in which one token has this value in its first head.
fn input(draft: &mut Draft, value: f32) -> BufferId {
    let table = draft.matrix(Format::F32, TOKENS, WIDTH);
    draft.values[table.0][BAD_TOKEN * WIDTH + 5] = value;
    draft.plan.embed(table)
}

fn assert_spoilt(model: &Model, len: u32, spoilt: impl Fn(usize) -> bool, case: &str) {
    for kernels in tokenrail_cpu_kernels::available() {
        let mut backend = model.load(kernels, 2);
        let mut outputs = run(&mut backend, &rows(0, 0..len - 1));
        outputs.extend(run(&mut backend, &rows(0, len - 1..len)));
        for (row, output) in outputs.iter().enumerate() {
            let finite = output.iter().all(|x| x.is_finite());
            assert_eq!(!finite, spoilt(row), "{backend:?}, {case}, row {row}");
        }
    }
}

#[test]
fn a_bad_input_spoils_its_products() {
    for value in BAD_VALUES {
        for &format in Format::ALL {
            for gated in [false, true] {
                let mut draft = Draft::new(8, 8);
                let x = input(&mut draft, value);
                let weights = [(); 2].map(|()| draft.matrix(format, 1, WIDTH));
                let result = if gated {
                    let input = draft.normed(x);
                    draft.plan.gated_linear(input, weights, Activation::Silu)
                } else {
                    draft.plan.linear(x, weights)[0]
                };
                let case = format!("{value} into {format}, gated: {gated}");
                assert_spoilt(&draft.finish(result), 8, |row| row == BAD_TOKEN, &case);
            }
        }
    }
}

#[test]
fn a_bad_gate_is_not_squashed_by_its_activation() {
    for value in BAD_VALUES {
        let mut draft = Draft::new(8, 8);
        let x = input(&mut draft, 1.0);
        let weights = [Format::F16, Format::F32].map(|format| draft.matrix(format, 1, WIDTH));
        draft.values[weights[0].0][0] = value;
        let result = draft.plan.gated_linear(x, weights, Activation::Silu);
        assert_spoilt(&draft.finish(result), 8, |_| true, &value.to_string());
    }
}

#[test]
fn a_bad_query_spoils_its_row_and_a_bad_key_or_value_all_later_rows() {
    for value in BAD_VALUES {
        for (bad, name) in ["query", "key", "value"].into_iter().enumerate() {
            let mut draft = Draft::new(260, 260);
            let inputs = [0, 1, 2].map(|i| input(&mut draft, if i == bad { value } else { 0.1 }));
            let result = draft.attention(inputs, WIDTH / 16);
            // The last rows merge a clean span into a spoilt one.
            let spoilt = |row| match name {
                "query" => row % TOKENS == BAD_TOKEN,
                _ => row >= BAD_TOKEN,
            };
            let case = format!("{value} in a {name}");
            assert_spoilt(&draft.finish(result), 260, spoilt, &case);
        }
    }
}
