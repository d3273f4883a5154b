//! Hands each op its storage.

use tokenrail_error::Result;
use tokenrail_plan::{BufferId, Input, Op, Ready, Row, Step, WeightId};

use super::CpuBackend;
use crate::attention::Layer;
use crate::linear::{Source, Target};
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
        let rotates = |op: &Op| matches!(op, Op::Rotate { .. } | Op::RotateAndCache { .. });
        if ops.iter().any(rotates) {
            for (turns, rope) in self.turns.iter_mut().zip(&self.plan.ropes) {
                turns.update(rope, rows);
            }
        }
        let step = Step { rows, ..step };
        let outcome = ops.iter().try_for_each(|op| self.run(op, step));
        self.selected = selected;
        outcome
    }

    fn look_up(
        &mut self,
        table: WeightId,
        scale: f32,
        rows: &[Row],
        output: BufferId,
    ) -> Result<()> {
        let matrix = self.weights.matrix(&self.plan, table.into());
        let mut source = self.sources.iter_mut().find(|(id, _)| *id == table);
        for (values, row) in self.buffers[output.0].chunks_mut(matrix.columns).zip(rows) {
            match &mut source {
                Some((_, source)) => source(row.token as usize, values)?,
                None => matrix.decode_row(row.token as usize, values),
            }
            values.iter_mut().for_each(|x| *x *= scale);
        }
        Ok(())
    }

    fn run(&mut self, op: &Op, step: Step<'_>) -> Result<()> {
        if let Op::Embed {
            table,
            scale,
            output,
        } = *op
        {
            self.look_up(table, scale, step.rows, output)?;
            for Ready { row, values } in step.ready.iter().filter(|_| self.plan.body[0] == *op) {
                let start = *row as usize * values.len();
                self.buffers[output.0][start..][..values.len()].copy_from_slice(values);
            }
            return Ok(());
        }
        // An op's outputs are moved out while it runs, so that its inputs can be borrowed.
        let mut writes = op.writes();
        let written = [(); 3].map(|()| writes.next());
        let mut outputs = written.map(|id| id.map(|id| std::mem::take(&mut self.buffers[id.0])));
        let slices = outputs.each_mut().map(|output| output.as_deref_mut());
        self.compute(op, step, slices.map(Option::unwrap_or_default));
        for (id, output) in written
            .into_iter()
            .flatten()
            .zip(outputs.into_iter().flatten())
        {
            self.buffers[id.0] = output;
        }
        Ok(())
    }

    fn compute(&mut self, op: &Op, step: Step<'_>, outputs: [&mut [f32]; 3]) {
        let rows = step.rows.len();
        let (plan, executor, staging) = (&*self.plan, &mut self.executor, &mut self.staging);
        let matrix = |affine| self.weights.matrix(plan, affine);
        let gains = |norm| self.weights.gains(norm);
        let read = |id: BufferId| &self.buffers[id.0][..rows * plan[id].width];
        let source = |input: Input| Source {
            values: read(input.buffer),
            width: plan[input.buffer].width,
            norm: input.norm.map(gains),
            picks: None,
        };
        let vector = |id| self.weights.vector(id);
        let [output, second, third] = outputs;
        match *op {
            // It can fail, and so has run already.
            Op::Embed { .. } => {}
            Op::AddPosition { table, .. } => {
                rowwise::add_position(executor, matrix(table.into()), step.rows, output);
            }
            Op::Normalise {
                input,
                norm,
                shift,
                adds,
                scale,
                ..
            } => {
                let (norm, ending) = (
                    (gains(norm), shift.map(vector)),
                    scale.map(|id| vector(id)[0]),
                );
                rowwise::normalise(executor, read(input), norm, (adds, ending), output);
            }
            Op::Gate {
                gates,
                gating,
                buffer,
            } => {
                let values = &mut output[..rows * plan[buffer].width];
                rowwise::gate(executor, rows, (read(gates), gating), values);
            }
            Op::Splice {
                groups,
                ref slices,
                output: id,
            } => {
                let mut to = 0;
                for slice in slices {
                    let from = (
                        read(slice.buffer),
                        slice.start,
                        plan[slice.buffer].width / groups,
                    );
                    rowwise::copy_slice(from, slice.len, (output, to, plan[id].width / groups));
                    to += slice.len;
                }
            }
            Op::Route {
                scores, routing, ..
            } => {
                let scores = (read(scores), plan[scores].width);
                experts::route(
                    executor,
                    scores,
                    routing,
                    routing.scales.map(vector),
                    output,
                );
            }
            Op::Experts(ref op) => {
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
            Op::Blend {
                input,
                routes,
                adds,
                ..
            } => {
                let routes = (read(routes), plan[routes].width / 2);
                experts::blend(executor, read(input), routes, adds, output);
            }
            Op::Convolve { taps, state, .. } => {
                let cells = Cells::new(&mut self.states[state.0], plan[state]);
                recurrent::convolve(executor, step.rows, vector(taps), &cells, output);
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
            Op::Rotate {
                head_size,
                rope,
                buffer,
            } => {
                let width = plan[buffer].width;
                rotate(
                    &self.turns[rope.0],
                    &mut output[..rows * width],
                    width,
                    head_size,
                );
            }
            Op::Map { function, buffer } => {
                rowwise::map(executor, function, &mut output[..rows * plan[buffer].width]);
            }
            Op::Linear {
                input,
                ref projections,
            } => {
                let mut matrices = projections.iter().map(|p| matrix(p.affine));
                let inputs = staging.prepare(executor, source(input), matrices.clone());
                if let [only] = projections[..]
                    && only.output == plan.output
                    && !self.wanted.is_empty()
                {
                    let target = Target::new(matrix(only.affine), output);
                    return inputs.project_wanted(executor, &target, &self.wanted);
                }
                let target = |output| Some(Target::new(matrices.next()?, output));
                inputs.project(executor, &[output, second, third].map(target));
            }
            Op::LinearAdd { input, affine, .. } => {
                let inputs = staging.prepare(executor, source(input.into()), [matrix(affine)]);
                inputs.add(executor, &Target::new(matrix(affine), output));
            }
            Op::GatedLinear {
                input,
                gate,
                up,
                activation,
                ..
            } => {
                let (gate, up) = (matrix(gate.into()), matrix(up.into()));
                let inputs = staging.prepare(executor, source(input), [gate, up]);
                inputs.gate(executor, &Target::new(gate, output), up, activation);
            }
            Op::RotateAndCache {
                query,
                key,
                value,
                norms,
                rope,
                cache,
            } => {
                let turns = (norms.map(|norms| norms.map(gains)), &self.turns[rope.0]);
                let pages = &mut self.caches[cache.0];
                let (queries, cached) = (&mut output[..rows * plan[query].width], [key, value]);
                rotate_and_cache(executor, step.rows, turns, queries, cached.map(read), pages);
            }
            Op::Attention {
                query,
                cache,
                scoring,
                ..
            } => {
                let layer = Layer {
                    kernels: executor.kernels,
                    rows: step.rows,
                    queries: read(query),
                    pages: &self.caches[cache.0],
                    scoring,
                    group: plan[query].width / plan[cache].width(),
                };
                self.attention.run(executor, &layer, output);
            }
            Op::Select { input, .. } => {
                let width = plan[input].width;
                for (values, &row) in output.chunks_mut(width).zip(step.outputs) {
                    values.copy_from_slice(&self.buffers[input.0][row as usize * width..][..width]);
                }
            }
        }
    }
}
