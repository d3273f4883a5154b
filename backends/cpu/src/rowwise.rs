//! The ops that only pass along rows of activations.

use tokenrail_error::Result;
use tokenrail_plan::{Activation, ClampedGating, Function, Gating, Op, Plan, Row};

use crate::backend::Executor;
use crate::memory::{Aligned, Disjoint};
use crate::weights::{Gains, Matrix};

/// Values in a task of [`map`], which is about as much work as a row is for the others.
const MAP_LEN: usize = 2048;

/// A thread's room for two rows.
pub(crate) struct Rows([Aligned<f32>; 2]);

impl Rows {
    pub(crate) fn new(plan: &Plan) -> Result<Self> {
        let widths = plan.ops().map(|op| match op {
            Op::AddPosition(op) => plan[op.output].width,
            Op::Normalise(op) => plan[op.output].width,
            Op::Gate(op) => plan[op.buffer].width,
            Op::ClampedGate(op) => plan[op.buffer].width,
            _ => 0,
        });
        let width = widths.max().unwrap_or(0);
        let row = || Aligned::new(width, "the activations");
        Ok(Self([row()?, row()?]))
    }
}

fn add(sums: &mut [f32], values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, x)| *sum += x);
}

/// In four sums, so that no addition waits for the one before it. Rows are whole quads.
fn mean(values: &[f32]) -> f64 {
    let add = |sums: [f64; 4], quad: &[f32; 4]| [0, 1, 2, 3].map(|i| sums[i] + f64::from(quad[i]));
    let sums = values.as_chunks().0.iter().fold([0.0; 4], add);
    sums.iter().sum::<f64>() / values.len() as f64
}

pub(crate) fn add_position(
    executor: &mut Executor,
    table: Matrix<'_>,
    rows: &[Row],
    output: &mut [f32],
) {
    let (width, output) = (table.columns, Disjoint::new(output));
    executor.run_light(rows.len(), rows.len(), &|tasks, scratch| {
        let values = &mut scratch.rows.0[0][..width];
        for index in tasks {
            table.decode_row((rows[index].position as usize).min(table.rows - 1), values);
            // SAFETY: this task alone has this row.
            add(unsafe { output.part(index * width, width) }, values);
        }
    });
}

/// `input` holds exactly the op's rows. Each stretch of them, of this `width`, counts as a row here.
pub(crate) fn normalise(
    executor: &mut Executor,
    (input, width): (&[f32], usize),
    ((gains, epsilon), shift): (Gains<'_>, Option<&[f32]>),
    (adds, scale): (bool, Option<f32>),
    output: &mut [f32],
) {
    let (kernels, output) = (executor.kernels, Disjoint::new(output));
    let rows = input.len() / width;
    executor.run_light(rows, rows, &|tasks, scratch| {
        let [centred, result] = scratch.rows.0.each_mut().map(|row| &mut row[..width]);
        for index in tasks {
            let values = &input[index * width..][..width];
            let gains = &gains[index * width % gains.len()..][..width];
            match shift {
                Some(shift) => {
                    let mean = mean(values);
                    for (centred, &x) in centred.iter_mut().zip(values) {
                        *centred = (f64::from(x) - mean) as f32;
                    }
                    kernels.normalise(centred, gains, epsilon, result);
                    add(result, shift);
                }
                None => kernels.normalise(values, gains, epsilon, result),
            }
            // SAFETY: this task alone has this row.
            let output = unsafe { output.part(index * width, width) };
            match adds {
                true => add(output, result),
                false => output.copy_from_slice(result),
            }
            if let Some(scale) = scale {
                output.iter_mut().for_each(|x| *x *= scale);
            }
        }
    });
}

/// The bounds are those of a clamp, or else zero.
pub(crate) fn map(
    executor: &mut Executor,
    function: Function,
    [least, most]: [f32; 2],
    values: &mut [f32],
) {
    let (kernels, len) = (executor.kernels, values.len());
    let (values, tasks) = (Disjoint::new(values), len.div_ceil(MAP_LEN));
    executor.run_light(tasks, tasks, &|tasks, _| {
        let (start, end) = (tasks.start * MAP_LEN, len.min(tasks.end * MAP_LEN));
        // SAFETY: these tasks alone have these values.
        let values = unsafe { values.part(start, end - start) };
        match function {
            Function::Gelu => kernels.gelu(values),
            Function::Cap(limit) => kernels.cap(values, limit),
            Function::GeluTanh => kernels.gelu_tanh(values),
            // The product is NaN for what is not finite.
            Function::Clamp(_) | Function::Relu => {
                let most = if function == Function::Relu {
                    f32::MAX
                } else {
                    most
                };
                (values.iter_mut()).for_each(|x| *x = x.max(least).min(most) + *x * 0.0)
            }
        }
    });
}

/// `gates` and `values` hold exactly so many rows.
pub(crate) fn gate(
    executor: &mut Executor,
    rows: usize,
    (gates, gating): (&[f32], Gating),
    values: &mut [f32],
) {
    let (kernels, count, width) = (executor.kernels, gates.len() / rows, values.len() / rows);
    let values = Disjoint::new(values);
    executor.run_light(rows, rows, &|tasks, scratch| {
        let factors = &mut scratch.rows.0[0][..width];
        for row in tasks {
            let own = &mut factors[..count];
            own.copy_from_slice(&gates[row * count..][..count]);
            match gating {
                Gating::Sigmoid => kernels.sigmoid(own),
                Gating::Activation(Activation::Silu) => kernels.silu(own),
                Gating::Activation(Activation::GeluTanh) => kernels.gelu_tanh(own),
                // The product is NaN for what is not finite.
                Gating::Plain => own.iter_mut().for_each(|x| *x += *x * 0.0),
            }
            let first = factors[0];
            factors[count..].fill(first);
            // SAFETY: this task alone has this row.
            let values = unsafe { values.part(row * width, width) };
            values
                .iter_mut()
                .zip(&*factors)
                .for_each(|(x, factor)| *x *= factor);
        }
    });
}

/// `gates` holds exactly so many rows.
pub(crate) fn clamped_gate(
    executor: &mut Executor,
    rows: usize,
    (gates, ClampedGating { slope, limit }): (&[f32], ClampedGating),
    values: &mut [f32],
) {
    let (kernels, width, values) = (executor.kernels, gates.len() / rows, Disjoint::new(values));
    executor.run_light(rows, rows, &|tasks, scratch| {
        let shares = &mut scratch.rows.0[0][..width];
        for row in tasks {
            let gates = &gates[row * width..][..width];
            for (share, &gate) in shares.iter_mut().zip(gates) {
                // The product is NaN for what is not finite.
                *share = slope * gate.min(limit) + gate * 0.0;
            }
            kernels.sigmoid(shares);
            // SAFETY: this task alone has this row.
            let values = unsafe { values.part(row * width, width) };
            for ((x, gate), share) in values.iter_mut().zip(gates).zip(&*shares) {
                *x = (x.max(-limit).min(limit) + 1.0 + *x * 0.0) * (gate.min(limit) * share);
            }
        }
    });
}

/// `owners` is as wide as a row of `values`.
pub(crate) fn keep_adapter(rows: &[Row], owners: &[f32], values: &mut [f32]) {
    for (values, row) in values.chunks_exact_mut(owners.len()).zip(rows) {
        for (x, &owner) in values.iter_mut().zip(owners) {
            if owner != row.adapter as f32 {
                *x = 0.0;
            }
        }
    }
}

/// Copies `len` values from each chunk of `input`, both given with their start and stride.
pub(crate) fn copy_slice(
    (input, from, input_stride): (&[f32], usize, usize),
    len: usize,
    (output, to, output_stride): (&mut [f32], usize, usize),
) {
    let outputs = output.chunks_exact_mut(output_stride);
    for (output, input) in outputs.zip(input.chunks_exact(input_stride)) {
        output[to..][..len].copy_from_slice(&input[from..][..len]);
    }
}

/// The mean of so many stretches of `input`, which start `stride` apart.
pub(crate) fn average(input: &[f32], stride: usize, count: usize, output: &mut [f32]) {
    output.copy_from_slice(&input[..output.len()]);
    for row in 1..count {
        let pairs = output.iter_mut().zip(&input[row * stride..]);
        pairs.for_each(|(sum, x)| *sum += x);
    }
    output.iter_mut().for_each(|sum| *sum /= count as f32);
}
