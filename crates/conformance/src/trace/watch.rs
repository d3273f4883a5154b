//! What is kept of one op as its rows go by.

use std::rc::Rc;
use std::sync::Arc;

use tokenrail_plan::Row;

/// A wrong result below this is too small to be why a later op overflows.
const HARMLESS: f32 = 1e4;

/// One row's way through an op.
#[derive(Clone)]
pub(super) struct Sample {
    pub(super) row: Row,
    /// Its embedding, if it came as one.
    pub(super) ready: Option<Arc<[f32]>>,
    /// Rows that the op ran on at once, by which a back end chooses its kernel.
    pub(super) batch: usize,
    /// The row of each buffer that the op reads.
    pub(super) inputs: Vec<Vec<f32>>,
    /// The row of each that it writes, and then any key and value.
    pub(super) outputs: Vec<Vec<f32>>,
    /// For an op with a state: its whole step, and the row's index in that.
    pub(super) past: Option<(Rc<Past>, usize)>,
}

/// What an op with a state started a step from.
pub(super) struct Past {
    pub(super) rows: Vec<Row>,
    /// All the rows of each buffer that it reads, end to end.
    pub(super) inputs: Vec<Vec<f32>>,
    /// The cells that the step reads before it has written them.
    pub(super) cells: Vec<(u32, Vec<f32>)>,
}

/// The largest magnitude. As bits, magnitudes order like integers, with infinity and NaN last.
pub(super) fn peak(rows: &[Vec<f32>]) -> f32 {
    let bits = rows.iter().flatten().map(|x| x.abs().to_bits());
    f32::from_bits(bits.max().unwrap_or(0))
}

#[derive(Default)]
pub(super) struct Watch {
    /// The least and the greatest finite result.
    pub(super) range: Option<[f32; 2]>,
    squares: f64,
    finite: u64,
    pub(super) non_finite: u64,
    /// The first row that is not finite, or else the one with the largest value in or out.
    extreme: Option<(u32, Sample)>,
    /// The latest row that ran alone, and the latest that ran with others.
    latest: [Option<Sample>; 2],
}

impl Watch {
    pub(super) fn add(&mut self, sample: Sample) {
        for &x in sample.outputs.iter().flatten() {
            if x.is_finite() {
                let [least, greatest] = self.range.unwrap_or([x, x]);
                self.range = Some([least.min(x), greatest.max(x)]);
                self.squares += f64::from(x) * f64::from(x);
                self.finite += 1;
            } else {
                self.non_finite += 1;
            }
        }
        let [input, output] = [&sample.inputs, &sample.outputs].map(|rows| peak(rows).to_bits());
        let size = input.max(output).min(f32::INFINITY.to_bits());
        if self.extreme.as_ref().is_none_or(|&(most, _)| size > most) {
            self.extreme = Some((size, sample.clone()));
        }
        let with_others = usize::from(sample.batch > 1);
        self.latest[with_others] = Some(sample);
    }

    /// Drops the samples whose cache slots these rows write over, as they could not be checked.
    /// If the op's cache forgets, so do the rows that are `rewind` positions further on.
    pub(super) fn forget_overwritten(&mut self, rows: &[Row], rewind: Option<usize>) {
        let is_overwritten = |sample: &Sample| {
            let seen = sample.row.first_slot as usize..=sample.row.slot();
            let is_far_on = |row: &Row| {
                let ahead = row.position.saturating_sub(sample.row.position) as usize;
                row.first_slot == sample.row.first_slot && rewind.is_some_and(|most| ahead >= most)
            };
            (rows.iter()).any(|row| seen.contains(&row.slot()) || is_far_on(row))
        };
        self.extreme.take_if(|(_, sample)| is_overwritten(sample));
        for latest in &mut self.latest {
            latest.take_if(|sample| is_overwritten(sample));
        }
    }

    pub(super) fn extreme(&self) -> Option<&Sample> {
        self.extreme.as_ref().map(|(_, sample)| sample)
    }

    /// The extreme one comes first.
    pub(super) fn samples(&self) -> Vec<&Sample> {
        let latest = self.latest.iter().flatten();
        self.extreme().into_iter().chain(latest).collect()
    }

    /// Whether it gave what is not finite, or made large values where it did not just pass them on.
    pub(super) fn is_suspect(&self) -> bool {
        let grew =
            |sample: &Sample| peak(&sample.outputs) > HARMLESS.max(2.0 * peak(&sample.inputs));
        self.non_finite > 0 || self.extreme().is_some_and(grew)
    }

    /// The root mean square of the finite results.
    pub(super) fn rms(&self) -> f32 {
        (self.squares / self.finite.max(1) as f64).sqrt() as f32
    }
}
