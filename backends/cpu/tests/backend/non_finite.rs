//! NaN and infinity reach the output, and only the rows that they belong to.

use tokenrail_plan::{Activation, BufferId, Plan, PlanBuilder};
use tokenrail_quant::Format;
use tokenrail_test_support::RandomModel;
use tokenrail_test_support::plans::{builder, ending_in, normed, weight};

use crate::model::{TOKENS, WIDTH, attention, load, random, rows, run};

const BAD_VALUES: [f32; 4] = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
const BAD_TOKEN: usize = 2;

fn input(plan: &mut PlanBuilder) -> BufferId {
    let table = weight(plan, Format::F32, TOKENS, WIDTH);
    plan.embed(table)
}

/// The plan's first weights are its inputs. In each, one token gets a value in its first head.
fn with_inputs(plan: Plan, values: &[f32]) -> RandomModel {
    let mut model = random(plan);
    for (table, &value) in model.values.iter_mut().zip(values) {
        table[BAD_TOKEN * WIDTH + 5] = value;
    }
    model
}

fn assert_spoilt(model: &RandomModel, len: u32, spoilt: impl Fn(usize) -> bool, case: &str) {
    for kernels in tokenrail_cpu_kernels::available() {
        let mut backend = load(model, kernels, 2);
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
                let mut plan = builder(8, 8);
                let x = input(&mut plan);
                let weights = [(); 2].map(|()| weight(&mut plan, format, 1, WIDTH));
                let result = if gated {
                    let input = normed(&mut plan, x, WIDTH);
                    plan.gated_linear(input, weights, Activation::Silu)
                } else {
                    plan.linear(x, weights)[0]
                };
                let case = format!("{value} into {format}, gated: {gated}");
                let model = with_inputs(ending_in(plan, result), &[value]);
                assert_spoilt(&model, 8, |row| row == BAD_TOKEN, &case);
            }
        }
    }
}

#[test]
fn a_bad_gate_is_not_squashed_by_its_activation() {
    for value in BAD_VALUES {
        let mut plan = builder(8, 8);
        let x = input(&mut plan);
        let weights = [Format::F16, Format::F32].map(|format| weight(&mut plan, format, 1, WIDTH));
        let result = plan.gated_linear(x, weights, Activation::Silu);
        let mut model = with_inputs(ending_in(plan, result), &[1.0]);
        model.values[weights[0].0][0] = value;
        assert_spoilt(&model, 8, |_| true, &value.to_string());
    }
}

#[test]
fn a_bad_query_spoils_its_row_and_a_bad_key_or_value_all_later_rows() {
    for value in BAD_VALUES {
        for (bad, name) in ["query", "key", "value"].into_iter().enumerate() {
            let mut plan = builder(260, 260);
            let inputs = [(); 3].map(|()| input(&mut plan));
            let result = attention(&mut plan, inputs, WIDTH / 16);
            let values = [0, 1, 2].map(|i| if i == bad { value } else { 0.1 });
            let model = with_inputs(ending_in(plan, result), &values);
            // The last rows merge a clean span into a spoilt one.
            let spoilt = |row| match name {
                "query" => row % TOKENS == BAD_TOKEN,
                _ => row >= BAD_TOKEN,
            };
            let case = format!("{value} in a {name}");
            assert_spoilt(&model, 260, spoilt, &case);
        }
    }
}
