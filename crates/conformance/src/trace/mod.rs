//! Runs a real model an op at a time, and checks each op against the reference.
//!
//! The reference gets the back end's own inputs to each op, so errors don't add up from op to op and
//! the first wrong one stands out. It is slow, so a few rows of each op are kept as samples, and all
//! are checked at the end in one pass over the weights.
//!
//! Results are examined here, as the bits that were read back. A shader could not be trusted to: its
//! compiler may assume that floats are finite.

mod check;
mod report;
mod watch;

use std::rc::Rc;
use std::sync::Arc;

use tokenrail_error::Result;
use tokenrail_plan::{Op, Plan, Probe, Reach, Step, Traits, WeightRows};

use check::Finding;
pub use report::{Blame, Fault, OpTrace, Trace};
use watch::{Past, Sample, Watch};

/// Which ops the reference checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scrutiny {
    /// All of them, which reads all the weights.
    Every,
    /// Those whose results are not finite, or large enough to have made a later op's overflow.
    Suspects,
}

/// Gathers a [`Trace`] over any number of steps.
pub struct Tracer {
    plan: Arc<Plan>,
    traits: Traits,
    /// One for each op but those of a draft, which no reply depends on.
    watches: Vec<Watch>,
    steps: usize,
    rows: usize,
}

impl Tracer {
    /// A tracer for back ends of this plan, with these traits.
    pub fn new(plan: Arc<Plan>, traits: Traits) -> Self {
        let ops = plan.body.iter().chain(&plan.head);
        Self {
            watches: ops.map(|_| Watch::default()).collect(),
            plan,
            traits,
            steps: 0,
            rows: 0,
        }
    }

    /// Runs a step, and says whether all was finite. If not it stops at that op, and no more steps
    /// should follow.
    pub async fn run(&mut self, probe: &mut dyn Probe, step: Step<'_>) -> Result<bool> {
        let plan = Arc::clone(&self.plan);
        plan.check_step(step)?;
        (self.steps, self.rows) = (self.steps + 1, self.rows + step.rows.len());
        for (op, watch) in plan.ops().zip(&mut self.watches) {
            let has_window = match op {
                Op::Attention(op) => matches!(op.scoring.reach, Reach::Window(_)),
                _ => false,
            };
            watch.forget_overwritten(step.rows, self.traits.rewind.filter(|_| has_window));
        }
        let body: Vec<u32> = (0..step.rows.len() as u32).collect();
        // What each of the back end's buffers holds.
        let mut buffers = vec![Vec::new(); plan.buffers.len()];
        for (index, (op, watch)) in plan.ops().zip(&mut self.watches).enumerate() {
            let in_body = index < plan.body.len();
            let rows = if in_body { &body } else { step.outputs };
            if rows.is_empty() {
                break;
            }
            let past = read_past(probe, op, step, &buffers).await?.map(Rc::new);
            probe.submit_op(step, index)?;
            let results = read_results(probe, op, step, rows.len()).await?;
            let samples = rows.iter().enumerate().map(|(i, &row)| {
                let (source, span) = match op {
                    Op::Select(op) => (row as usize, op.span(&plan)),
                    _ => (i, 1),
                };
                let inputs = op.reads().into_iter().map(|id| {
                    let width = plan[id].width;
                    buffers[id.0][source * width..][..span * width].to_vec()
                });
                let outputs = results.iter().map(|values| {
                    let width = values.len() / rows.len();
                    values[i * width..][..width].to_vec()
                });
                let ready = step.ready.iter().find(|ready| ready.row == row);
                Sample {
                    ready: ready.map(|ready| Arc::clone(&ready.values)),
                    row: step.rows[row as usize],
                    batch: rows.len(),
                    inputs: inputs.collect(),
                    outputs: outputs.collect(),
                    past: past.clone().map(|past| (past, i)),
                }
            });
            samples.for_each(|sample| watch.add(sample));
            if watch.non_finite > 0 {
                return Ok(false);
            }
            for (id, values) in op.writes().zip(results) {
                buffers[id.0] = values;
            }
        }
        Ok(true)
    }

    /// Asks the reference. If `weights` fails, the trace says so and has what could be had without.
    pub async fn finish(
        self,
        probe: &mut dyn Probe,
        weights: &mut dyn WeightRows,
        scrutiny: Scrutiny,
    ) -> Result<Trace> {
        self.finish_again(probe, weights, scrutiny, None).await
    }

    /// The same, running the only `step` again as it goes. That is for a plan whose layers take turns
    /// with one cache.
    pub async fn finish_again(
        self,
        probe: &mut dyn Probe,
        weights: &mut dyn WeightRows,
        scrutiny: Scrutiny,
        step: Option<Step<'_>>,
    ) -> Result<Trace> {
        let (mut findings, mut unchecked) = (Vec::<Option<Finding>>::new(), None);
        for (index, (op, watch)) in self.plan.ops().zip(&self.watches).enumerate() {
            if let Some(step) = step {
                probe.submit_op(step, index)?;
            }
            let samples = watch.samples();
            let wanted = !samples.is_empty() && (scrutiny == Scrutiny::Every || watch.is_suspect());
            let possible =
                unchecked.is_none() || op.matrices().is_empty() && op.vectors().is_empty();
            let mut finding = None;
            if wanted && possible {
                let runs = check::prepare(&self.plan, op, &samples, probe).await?;
                let tolerance = check::tolerance(&self.plan, op, self.traits.rounding);
                match check::run(runs, op, tolerance, &samples, weights).await {
                    Ok(found) => finding = Some(found),
                    Err(error) => unchecked = Some(error.to_string()),
                }
            }
            findings.push(finding);
        }
        Ok(Trace::new(&self, &findings, unchecked))
    }
}

/// What an op is about to start from, if it has a state.
async fn read_past(
    probe: &mut dyn Probe,
    op: &Op,
    step: Step<'_>,
    buffers: &[Vec<f32>],
) -> Result<Option<Past>> {
    let Some(state) = op.state() else {
        return Ok(None);
    };
    let mut cells = Vec::new();
    for (index, row) in step.rows.iter().enumerate() {
        let is_written = step.rows[..index]
            .iter()
            .any(|earlier| earlier.after == row.before);
        if row.position > 0 && !is_written {
            cells.push((row.before, probe.read_state(state, row.before).await?));
        }
    }
    Ok(Some(Past {
        rows: step.rows.to_vec(),
        inputs: op.reads().iter().map(|id| buffers[id.0].clone()).collect(),
        cells,
    }))
}

/// What an op has just written: its buffers, and then any keys and values, each with all its rows.
async fn read_results(
    probe: &mut dyn Probe,
    op: &Op,
    step: Step<'_>,
    rows: usize,
) -> Result<Vec<Vec<f32>>> {
    let mut results = Vec::new();
    for buffer in op.writes() {
        results.push(probe.read_buffer(buffer, rows).await?);
    }
    if let Some(cache) = op.cache_filled() {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for run in step.rows.chunk_by(|a, b| a.slot() + 1 == b.slot()) {
            let slots = run[0].slot()..run[0].slot() + run.len();
            for slot in probe.read_cache(cache, slots).await? {
                keys.extend(slot.key);
                values.extend(slot.value);
            }
        }
        results.extend([keys, values]);
    }
    Ok(results)
}
