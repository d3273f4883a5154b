//! Hands each op its storage.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Embed, Input, Op, Ready, Step};

use super::CpuBackend;
use crate::attention::Layer;
use crate::linear::{MOST_ROWS, Source, Target};
use crate::recurrent::{self, Cells, Rule};
use crate::rotate::{rotate, rotate_and_cache};
use crate::{experts, rowwise};

impl CpuBackend {
    /// Runs ops of the body, or of the head, which takes only the rows that are selected.
    pub(super) fn run_stage(&mut self, ops: &[Op], step: Step<'_>, is_head: bool) -> Result<()> {
        let mut selected = std::mem::take(&mut self.selected);
        selected.clear();
        selected.extend(step.output_rows());
        let rows = if is_head { &selected } else { step.rows };
        let rotates = |op: &Op| matches!(op, Op::Rotate(_) | Op::RotateAndCache(_));
        // A step that comes an op at a time has the same angles in each layer.
        if ops.iter().any(rotates) && self.turned != rows {
            rows.clone_into(&mut self.turned);
            for (turns, rope) in self.turns.iter_mut().zip(&self.plan.ropes) {
                turns.update(rope, rows);
            }
        }
        let step = Step { rows, ..step };
        let outcome = ops.iter().try_for_each(|op| self.run(op, step));
        self.selected = selected;
        outcome
    }

    fn embed(&mut self, op: &Embed, step: Step<'_>) -> Result<()> {
        let matrix = self.weights.matrix(&self.plan, op.table.into());
        let mut source = self.sources.iter_mut().find(|(id, _)| *id == op.table);
        let output = &mut self.buffers[op.output.0];
        for (values, row) in output.chunks_mut(matrix.columns).zip(step.rows) {
            match &mut source {
                Some((_, source)) => source(row.token as usize, values)?,
                None => matrix.decode_row(row.token as usize, values),
            }
            values.iter_mut().for_each(|x| *x *= op.scale);
        }
        for Ready { row, values } in step.ready.iter().filter(|_| op.takes_ready(&self.plan)) {
            output[*row as usize * values.len()..][..values.len()].copy_from_slice(values);
        }
        Ok(())
    }

    fn run(&mut self, op: &Op, step: Step<'_>) -> Result<()> {
        if let Op::Embed(op) = op {
            return self.embed(op, step);
        }
        // An op's outputs are moved out while it runs, so that its inputs can be borrowed.
        let mut writes = op.writes();
        let written = [(); 3].map(|()| writes.next());
        let mut outputs = written.map(|id| id.map(|id| std::mem::take(&mut self.buffers[id.0])));
        let is_blocked = match op {
            Op::Linear(_) => self.wanted.is_empty(),
            _ => matches!(op, Op::LinearAdd(_) | Op::GatedLinear(_)),
        };
        let count = step.rows.len();
        let blocks = if is_blocked {
            count.div_ceil(MOST_ROWS)
        } else {
            1
        };
        for block in 0..blocks {
            let [first, end] = [block, block + 1].map(|at| at * count / blocks);
            let mut widths = written.into_iter().flatten().map(|id| self.plan[id].width);
            let slices = outputs
                .each_mut()
                .map(|output| match (output, widths.next()) {
                    (Some(output), Some(width)) => &mut output[first * width..],
                    _ => &mut [][..],
                });
            let rows = &step.rows[first..end];
            self.compute(op, (first, Step { rows, ..step }), slices);
        }
        for (id, output) in written
            .into_iter()
            .flatten()
            .zip(outputs.into_iter().flatten())
        {
            self.buffers[id.0] = output;
        }
        Ok(())
    }

    /// The step's rows, and the outputs, start at row `first` of the buffers.
    fn compute(&mut self, op: &Op, (first, step): (usize, Step<'_>), outputs: [&mut [f32]; 3]) {
        let rows = step.rows.len();
        let (plan, executor, staging) = (&*self.plan, &mut self.executor, &mut self.staging);
        let matrix = |affine| self.weights.matrix(plan, affine);
        let gains = |norm| self.weights.gains(norm);
        let read =
            |id: BufferId| &self.buffers[id.0][first * plan[id].width..][..rows * plan[id].width];
        let source = |input: Input| Source {
            values: read(input.buffer),
            width: plan[input.buffer].width,
            norm: input.norm.map(gains),
            picks: None,
        };
        let vector = |id| self.weights.vector(id);
        let [output, second, third] = outputs;
        match op {
            // It can fail, and so has run already.
            Op::Embed(_) => {}
            Op::AddPosition(op) => {
                rowwise::add_position(executor, matrix(op.table.into()), step.rows, output);
            }
            Op::Normalise(op) => {
                let norm = (gains(op.norm), op.shift.map(vector));
                let ending = (op.adds, op.scale.map(|id| vector(id)[0]));
                rowwise::normalise(executor, (read(op.input), op.stretch), norm, ending, output);
            }
            Op::Gate(op) => {
                let values = &mut output[..rows * plan[op.buffer].width];
                rowwise::gate(executor, rows, (read(op.gates), op.gating), values);
            }
            Op::ClampedGate(op) => {
                rowwise::clamped_gate(executor, rows, (read(op.gates), op.gating), output);
            }
            Op::KeepAdapter(op) => {
                let owners = &vector(op.owners)[..plan[op.buffer].width];
                rowwise::keep_adapter(step.rows, owners, output);
            }
            Op::Splice(op) => {
                let stride = |id: BufferId| plan[id].width / op.groups;
                let mut to = 0;
                for slice in &op.slices {
                    let from = (read(slice.buffer), slice.start, stride(slice.buffer));
                    rowwise::copy_slice(from, slice.len, (output, to, stride(op.output)));
                    to += slice.len;
                }
            }
            Op::Route(op) => {
                let scores = (read(op.scores), plan[op.scores].width);
                let vectors = [op.routing.scales, op.weighing.biases()].map(|id| id.map(vector));
                experts::route(executor, scores, op, vectors, output);
            }
            Op::Experts(op) => {
                self.picks.sort(plan, op, op.routes.map(read), rows);
                let (all, width) = (source(op.input), plan[op.bank[0]].columns);
                let sharing = op.picks(plan) * width / all.width;
                let picks = Some((&self.picks.order[..], sharing));
                let matrices = op.banks().map(|bank| matrix(bank[0].into()));
                let inputs = staging.prepare(
                    executor,
                    Source {
                        width,
                        picks,
                        ..all
                    },
                    matrices,
                );
                (self.picks).multiply(executor, (plan, &self.weights), op, &inputs, output);
            }
            Op::AddExpertBiases(op) => {
                let routes = (read(op.routes), plan[op.routes].width / 2);
                let results = &mut output[..rows * plan[op.output].width];
                experts::add_biases(routes, vector(op.biases), results);
            }
            Op::Blend(op) => {
                let routes = (read(op.routes), plan[op.routes].width / 2);
                experts::blend(executor, read(op.input), routes, op.adds, output);
            }
            Op::Convolve(op) => {
                let cells = Cells::new(&mut self.states[op.state.0], plan[op.state]);
                let (taps, ending) = (vector(op.taps), (op.bias.map(vector), op.silu));
                recurrent::convolve(executor, step.rows, taps, ending, &cells, output);
            }
            Op::DeltaRule(op) => {
                let rule = Rule {
                    heads: op.heads,
                    input: read(op.input),
                    decays: read(op.decays),
                    strengths: read(op.strengths),
                    rates: vector(op.rates),
                    shifts: vector(op.shifts),
                };
                let cells = Cells::new(&mut self.states[op.state.0], plan[op.state]);
                recurrent::delta_rule(executor, step.rows, &rule, &cells, output);
            }
            Op::Scan(op) => {
                let inputs = [read(op.input), read(op.steps)];
                let vectors = [op.rates, op.shifts, op.skips].map(vector);
                let cells = Cells::new(&mut self.states[op.state.0], plan[op.state]);
                recurrent::scan(executor, step.rows, (op, inputs, vectors), &cells, output);
            }
            Op::Rotate(op) => {
                let (turns, width) = (&self.turns[op.rope.0], plan[op.buffer].width);
                rotate(turns, &mut output[..rows * width], width, op.head_size);
            }
            Op::Map(op) => {
                let values = &mut output[..rows * plan[op.buffer].width];
                let bounds = op
                    .function
                    .bounds()
                    .map(|id| id.map_or(0.0, |id| vector(id)[0]));
                rowwise::map(executor, op.function, bounds, values);
            }
            Op::Linear(op) => {
                let mut matrices = op.projections.iter().map(|p| matrix(p.affine));
                let inputs = staging.prepare(executor, source(op.input), matrices.clone());
                if let [only] = op.projections[..]
                    && only.output == plan.output
                    && !self.wanted.is_empty()
                {
                    let target = Target::new(matrix(only.affine), output);
                    return inputs.project_wanted(executor, &target, &self.wanted);
                }
                let target = |output| Some(Target::new(matrices.next()?, output));
                inputs.project(executor, &[output, second, third].map(target));
            }
            Op::LinearAdd(op) => {
                let weight = matrix(op.affine);
                let inputs = staging.prepare(executor, source(op.input.into()), [weight]);
                inputs.add(executor, &Target::new(weight, output));
            }
            Op::GatedLinear(op) => {
                let (gate, up) = (matrix(op.gate.into()), matrix(op.up.into()));
                let inputs = staging.prepare(executor, source(op.input), [gate, up]);
                inputs.gate(executor, &Target::new(gate, output), up, op.activation);
            }
            Op::RotateAndCache(op) => {
                let norms = op.norms.map(|norms| norms.map(gains));
                let turns = (norms, &self.turns[op.rope.0]);
                let queries = &mut output[..rows * plan[op.query].width];
                let (cached, pages) = ([op.key, op.value].map(read), &mut self.caches[op.cache.0]);
                rotate_and_cache(executor, step.rows, turns, queries, cached, pages);
            }
            Op::Attention(op) => {
                let [biases, sinks] = op.scoring.vectors().map(|id| id.map(vector));
                let layer = Layer {
                    kernels: executor.kernels,
                    rows: step.rows,
                    queries: read(op.query),
                    pages: &self.caches[op.cache.0],
                    scoring: op.scoring,
                    biases,
                    sinks,
                    group: plan[op.query].width / plan[op.cache].width(),
                };
                self.attention.run(executor, &layer, output);
            }
            Op::Select(op) => {
                let (input, stride) = (&self.buffers[op.input.0], plan[op.input].width);
                for (values, &row) in output.chunks_mut(plan[op.output].width).zip(step.outputs) {
                    rowwise::average(&input[row as usize * stride..], stride, op.averaged, values);
                }
            }
        }
    }
}
