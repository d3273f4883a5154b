//! Running steps on any back end, and comparing what they give.

use std::ops::Range;

use tokenrail_plan::{Backend, Row, Step};

/// These positions of one sequence, whose tokens count up and start again at `tokens`.
pub fn counting_rows(tokens: u32, first_slot: u32, positions: Range<u32>) -> Vec<Row> {
    let row = |position| Row::new(position % tokens, position, first_slot);
    positions.map(row).collect()
}

/// Runs the rows in one step, and gives all their outputs, end to end.
pub fn outputs_of(backend: &mut dyn Backend, rows: &[Row]) -> Vec<f32> {
    let outputs = Vec::from_iter(0..rows.len() as u32);
    backend.submit(Step::new(rows, &outputs)).unwrap();
    pollster::block_on(backend.finish()).unwrap().to_vec()
}

/// For comparisons that tell every NaN and both zeros apart.
pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|x| x.to_bits()).collect()
}

/// Values agree to a share of the largest, and are finite in the same places.
#[track_caller]
pub fn assert_within(actual: &[f32], expected: &[f32], share: f32, about: &str) {
    assert_eq!(actual.len(), expected.len(), "{about}");
    let finite = expected.iter().filter(|x| x.is_finite());
    let allowed = share * finite.fold(0.0, |max, x| x.abs().max(max));
    for (i, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let close = match expected.is_finite() {
            true => (actual - expected).abs() <= allowed,
            false => !actual.is_finite(),
        };
        assert!(close, "{about}: value {i} is {actual}, not {expected}");
    }
}
