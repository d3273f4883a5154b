//! Runs one op's samples on the reference, and compares the results.

use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_order::Order;
use tokenrail_plan::{
    Attention, CacheFormat, Interpreter, Op, Plan, Probe, Ready, Rounding, Row, Step, WeightId,
    WeightRows,
};

use super::watch::{Sample, peak};

/// Of a row's length. Sound kernels stay far below it.
const TOLERANCE: f64 = 0.01;
/// For inputs rounded to 8 bits. An outlier makes that coarse for its neighbours, which costs some
/// rows of real models over a tenth.
const ROUNDED_TOLERANCE: f64 = 0.5;
/// For 8-bit keys and values, whose error is below sqrt(512) / 254 even beside an outlier.
const NARROW_CACHE_TOLERANCE: f64 = 0.09;

/// How an op compares with the reference.
pub(super) struct Finding {
    /// The largest relative error of a row that is finite on both sides.
    pub(super) error: Option<f32>,
    /// The first sample that is too far off, and how.
    pub(super) mismatch: Option<(usize, Mismatch)>,
}

#[derive(Clone, Copy)]
pub(super) enum Mismatch {
    /// By this relative error.
    Off(f64),
    /// Only the reference is finite, with this largest magnitude.
    NotFinite(f32),
    /// Only the back end is.
    Hidden,
    /// The op read a key or a value that was finite when it was stored, and no longer is.
    SpoiltCache,
}

/// How far a back end's row may be from the reference's.
pub(super) fn tolerance(plan: &Plan, op: &Op, rounding: Rounding) -> f64 {
    let is_quantised = |id: WeightId| plan[id].format.is_quantised();
    let may_round = op.input().is_some() && op.matrices().into_iter().any(is_quantised);
    match op.cache_filled() {
        Some(cache) if plan[cache].format == CacheFormat::Q8 => NARROW_CACHE_TOLERANCE,
        _ if may_round && rounding == Rounding::Inputs => ROUNDED_TOLERANCE,
        _ => TOLERANCE,
    }
}

/// An interpreter that holds the inputs of a step, whose last rows are so many samples.
pub(super) struct Run {
    interpreter: Interpreter,
    rows: Vec<Row>,
    ready: Vec<Ready>,
    samples: usize,
}

/// One run for all the samples, unless the op has a state. Then each needs the rows before it.
pub(super) async fn prepare(
    plan: &Arc<Plan>,
    op: &Op,
    samples: &[&Sample],
    probe: &mut dyn Probe,
) -> Result<Vec<Run>> {
    if let Some(state) = op.state() {
        let replay = |sample: &&Sample| {
            let (past, index) = sample.past.as_ref()?;
            let mut interpreter = Interpreter::new(Arc::clone(plan));
            for (id, values) in op.reads().into_iter().zip(&past.inputs) {
                let rows = values.chunks(plan[id].width).take(index + 1);
                interpreter.buffers[id.0] = rows.map(<[f32]>::to_vec).collect();
            }
            for (cell, values) in &past.cells {
                interpreter.states[state.0][*cell as usize].clone_from(values);
            }
            Some(Run {
                interpreter,
                rows: past.rows[..=*index].to_vec(),
                ready: Vec::new(),
                samples: 1,
            })
        };
        return Ok(samples.iter().filter_map(replay).collect());
    }
    let mut interpreter = Interpreter::new(Arc::clone(plan));
    for (i, id) in op.reads().into_iter().enumerate() {
        let rows = samples.iter().map(|sample| sample.inputs[i].clone());
        interpreter.buffers[id.0] = rows.collect();
    }
    if let Op::Attention(Attention { cache, scoring, .. }) = *op {
        let mut rows: Vec<Row> = samples.iter().map(|sample| sample.row).collect();
        rows.order_by_key(Row::slot);
        let slots = &mut interpreter.caches[cache.0];
        for row in rows {
            // Slots between sequences may never have been written.
            let start = slots.len().max(row.first_slot as usize);
            let end = row.first_slot as usize + scoring.seen(&row).end;
            slots.resize(start, Default::default());
            if start < end {
                slots.extend(probe.read_cache(cache, start..end).await?);
            }
        }
    }
    let ready = |(row, sample): (u32, &&Sample)| {
        let values = sample.ready.clone()?;
        Some(Ready { row, values })
    };
    Ok(vec![Run {
        ready: (0..).zip(samples).filter_map(ready).collect(),
        interpreter,
        rows: samples.iter().map(|sample| sample.row).collect(),
        samples: samples.len(),
    }])
}

/// Fails only if the weights can't be read.
pub(super) async fn run(
    runs: Vec<Run>,
    op: &Op,
    tolerance: f64,
    samples: &[&Sample],
    weights: &mut dyn WeightRows,
) -> Result<Finding> {
    let mut results = Vec::new();
    for Run {
        mut interpreter,
        rows,
        ready,
        samples,
    } in runs
    {
        let outputs: Vec<u32> = (0..rows.len() as u32).collect();
        let step = Step {
            ready: &ready,
            ..Step::new(&rows, &outputs)
        };
        interpreter.run(op, step, weights).await?;
        for (i, row) in rows.iter().enumerate().skip(rows.len() - samples) {
            let written = op.writes().map(|id| interpreter.buffers[id.0][i].clone());
            let mut expected: Vec<_> = written.collect();
            if let Some(cache) = op.cache_filled() {
                let slot = interpreter.caches[cache.0][row.slot()].clone();
                expected.extend([slot.key, slot.value]);
            }
            results.push(expected);
        }
    }

    let mut finding = Finding {
        error: None,
        mismatch: None,
    };
    for (i, (sample, expected)) in samples.iter().zip(results).enumerate() {
        let largest = peak(&expected);
        let mismatch = match (largest.is_finite(), peak(&sample.outputs).is_finite()) {
            (true, true) => {
                let error = row_error(op, sample, &expected);
                finding.error = Some(finding.error.unwrap_or(0.0).max(error as f32));
                (error > tolerance).then_some(Mismatch::Off(error))
            }
            (true, false) => Some(Mismatch::NotFinite(largest)),
            // Attention averages, so in f64 it can't overflow.
            (false, _) if matches!(op, Op::Attention(_)) => Some(Mismatch::SpoiltCache),
            (false, true) => Some(Mismatch::Hidden),
            (false, false) => None,
        };
        finding.mismatch = finding.mismatch.or(mismatch.map(|mismatch| (i, mismatch)));
    }
    Ok(finding)
}

/// The distance from the reference's result, as a share of that result's length. A sum is judged by
/// what was added, which the residual stream would otherwise dwarf, or cancel.
fn row_error(op: &Op, sample: &Sample, expected: &[Vec<f32>]) -> f64 {
    let errors = sample
        .outputs
        .iter()
        .zip(expected)
        .map(|(actual, expected)| {
            let zeros = vec![0.0; expected.len()];
            let before = op.sum().and(sample.inputs.last()).unwrap_or(&zeros);
            let size = distance(expected, before) + 1e-3 * distance(before, &zeros);
            // GPUs may flush what is this small to zero.
            (distance(actual, expected) / size.max(1e-25)).min(f32::MAX.into())
        });
    errors.fold(0.0, f64::max)
}

fn distance(a: &[f32], b: &[f32]) -> f64 {
    let differences = a.iter().zip(b).map(|(&a, &b)| f64::from(a) - f64::from(b));
    differences.map(|x| x * x).sum::<f64>().sqrt()
}
