//! The ops that carry a state. A task has some of its values to itself, and takes the rows in order.

use tokenrail_cpu_kernels::Delta;
use tokenrail_plan::{DeltaHeads, Row, Scan, TAPS};

use crate::backend::Executor;
use crate::memory::Disjoint;

/// Values of a row in a task of [`convolve`].
const CHANNELS: usize = 512;

/// Every cell of one state.
pub(crate) struct Cells<'a> {
    values: Disjoint<'a, f32>,
    len: usize,
}

impl<'a> Cells<'a> {
    pub(crate) fn new(values: &'a mut [f32], len: usize) -> Self {
        let values = Disjoint::new(values);
        Self { values, len }
    }

    /// Some values of the cell that a row writes, set to what came before the row.
    ///
    /// # Safety
    /// Those values must not be in use, in any cell.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps parts apart")]
    unsafe fn open(&self, row: &Row, start: usize, len: usize) -> &mut [f32] {
        // SAFETY: the caller has them in every cell, and no cell is taken twice.
        let part = |cell: u32| unsafe { self.values.part(cell as usize * self.len + start, len) };
        let values = part(row.after);
        if row.position == 0 {
            values.fill(0.0);
        } else if row.before != row.after {
            values.copy_from_slice(part(row.before));
        }
        values
    }
}

pub(crate) fn convolve(
    executor: &mut Executor,
    rows: &[Row],
    taps: &[f32],
    (bias, silu): (Option<&[f32]>, bool),
    cells: &Cells<'_>,
    values: &mut [f32],
) {
    let (kernels, width, values) = (
        executor.kernels,
        cells.len / (TAPS - 1),
        Disjoint::new(values),
    );
    let (lacking, zeros) = (TAPS - taps.len() / width, [0.0; CHANNELS]);
    executor.run_light(rows.len(), width.div_ceil(CHANNELS), &|tasks, _| {
        for start in tasks.map(|task| task * CHANNELS) {
            let len = CHANNELS.min(width - start);
            let taps = [0, 1, 2, 3].map(|tap: usize| match tap.checked_sub(lacking) {
                Some(tap) => &taps[tap * width + start..][..len],
                None => &zeros[..len],
            });
            for (index, row) in rows.iter().enumerate() {
                // SAFETY: this task alone has these channels.
                let (values, earlier) = unsafe {
                    let earlier = [0, 1, 2].map(|age| cells.open(row, age * width + start, len));
                    (values.part(index * width + start, len), earlier)
                };
                kernels.convolve(values, taps, earlier);
                if let Some(bias) = bias {
                    values
                        .iter_mut()
                        .zip(&bias[start..])
                        .for_each(|(x, bias)| *x += bias);
                }
                if silu {
                    kernels.silu(values);
                }
            }
        }
    });
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// `exp`, but zero where it would make subnormal products, which some CPUs are very slow at.
fn fade(power: f32) -> f32 {
    if power < -40.0 { 0.0 } else { power.exp() }
}

/// What a delta rule reads.
pub(crate) struct Rule<'a> {
    pub(crate) heads: DeltaHeads,
    pub(crate) input: &'a [f32],
    pub(crate) decays: &'a [f32],
    pub(crate) strengths: &'a [f32],
    pub(crate) rates: &'a [f32],
    pub(crate) shifts: &'a [f32],
}

impl Rule<'_> {
    /// A head's share of its state that is kept, and the strength of its change.
    fn gates(&self, row: usize, head: usize) -> (f32, f32) {
        let at = row * self.heads.values + head;
        let (decay, strength) = (self.decays[at] + self.shifts[head], self.strengths[at]);
        if !(decay.is_finite() && strength.is_finite()) {
            return (f32::NAN, f32::NAN);
        }
        let kept = fade(self.rates[head] * softplus(decay));
        (kept, 1.0 / (1.0 + (-strength).exp()))
    }
}

pub(crate) fn delta_rule(
    executor: &mut Executor,
    rows: &[Row],
    rule: &Rule<'_>,
    cells: &Cells<'_>,
    output: &mut [f32],
) {
    let (kernels, heads, output) = (executor.kernels, rule.heads, Disjoint::new(output));
    let (key_size, size) = (heads.key_size, heads.value_size);
    // An RMS norm with these gains gives a key its unit length, and a query its scale too.
    let count = key_size as f32;
    let gains = [count.recip(), count.sqrt().recip()].map(|gain| [gain; DeltaHeads::MAX_SIZE]);
    executor.pool.run(heads.values, 1, &|tasks, _| {
        let mut units = [[0.0; DeltaHeads::MAX_SIZE]; 2];
        for head in tasks {
            let starts = heads.starts(head);
            for (index, row) in rows.iter().enumerate() {
                let input = &rule.input[index * heads.input_width()..];
                for ((unit, gains), start) in units.iter_mut().zip(&gains).zip(starts) {
                    let epsilon = DeltaHeads::EPSILON / count;
                    kernels.normalise(&input[start..][..key_size], gains, epsilon, unit);
                }
                let (kept, strength) = rule.gates(index, head);
                let token = Delta {
                    query: &units[0][..key_size],
                    key: &units[1][..key_size],
                    value: &input[starts[2]..][..size],
                    kept,
                    strength,
                    corrects: true,
                };
                // SAFETY: this task alone has this head.
                let (state, output) = unsafe {
                    let state = cells.open(row, head * key_size * size, key_size * size);
                    (
                        state,
                        output.part((index * heads.values + head) * size, size),
                    )
                };
                kernels.delta_rule(state, token, output);
            }
        }
    });
}

/// The op comes with its input and steps, and its rates, shifts and skips.
pub(crate) fn scan(
    executor: &mut Executor,
    rows: &[Row],
    (op, [input, steps], [rates, shifts, skips]): (&Scan, [&[f32]; 2], [&[f32]; 3]),
    cells: &Cells<'_>,
    output: &mut [f32],
) {
    let (kernels, heads, output) = (executor.kernels, op.heads, Disjoint::new(output));
    let (key_size, size, [least, most]) = (heads.key_size, heads.value_size, op.limits);
    executor.pool.run(heads.values, 1, &|tasks, _| {
        for head in tasks {
            let [query, key, value] = op.starts(head);
            for (index, row) in rows.iter().enumerate() {
                let (input, at) = (
                    &input[index * heads.input_width()..],
                    index * heads.values + head,
                );
                let step = steps[at] + shifts[head];
                // The product is NaN for what is not finite.
                let delta = softplus(step).max(least).min(most) + step * 0.0;
                let token = Delta {
                    query: &input[query..][..key_size],
                    key: &input[key..][..key_size],
                    value: &input[value..][..size],
                    kept: fade(rates[head] * delta),
                    strength: delta,
                    corrects: false,
                };
                // SAFETY: this task alone has this head.
                let (state, output) = unsafe {
                    let state = cells.open(row, head * key_size * size, key_size * size);
                    (state, output.part(at * size, size))
                };
                kernels.delta_rule(state, token, output);
                for (result, x) in output.iter_mut().zip(token.value) {
                    *result += skips[head] * x;
                }
            }
        }
    });
}
