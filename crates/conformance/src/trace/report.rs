//! What a trace says, as data and in words.

use serde::Serialize;
use tokenrail_plan::Op;

use super::Tracer;
use super::check::{Finding, Mismatch};
use super::watch::{Sample, peak};

/// What each op of a model computed, and the first that went wrong.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    /// Steps that were run.
    pub steps: usize,
    /// Their rows.
    pub tokens: usize,
    /// Each op that ran, in order.
    pub ops: Vec<OpTrace>,
    /// The first op that disagrees with the reference, or else the first that is not finite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// Why the weights could not be read again, if that kept the reference from checking some ops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
}

/// One op, over all the rows that it ran on.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OpTrace {
    /// The kind of op.
    pub op: &'static str,
    /// Counted from 0. The embedding and the output head are in none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layer: Option<usize>,
    /// The tensors that it reads. The first expert's stand for all.
    pub weights: Vec<String>,
    /// The least finite result, or 0 if there is none.
    pub min: f32,
    /// The greatest.
    pub max: f32,
    /// The root mean square of the finite results.
    pub rms: f32,
    /// How many results are NaN or infinite.
    pub non_finite: u64,
    /// The largest relative distance of a sampled row from the reference's, if both are finite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<f32>,
    /// Whether the reference agrees, if it was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agrees: Option<bool>,
}

/// The op at which things went wrong.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    /// Its place in [`Trace::ops`].
    pub index: usize,
    /// The position of the token whose row is wrong.
    pub position: u32,
    /// Whose fault it is.
    pub blame: Blame,
    /// The layer and the op, in words.
    pub place: String,
    /// What happened, and what to do.
    pub message: String,
}

/// Who is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Blame {
    /// The reference gives NaN or infinity too, so no back end would do better.
    Model,
    /// The reference gives something else: a kernel, the driver or the device is wrong.
    Backend,
    /// The reference could not be asked.
    Unknown,
}

impl Trace {
    /// With the ops of an image encoder, which were all sound, before its own.
    #[must_use]
    pub fn after(mut self, encoder: Self) -> Self {
        if let Some(fault) = &mut self.fault {
            fault.index += encoder.ops.len();
        }
        self.ops.splice(0..0, encoder.ops);
        self.unchecked = self.unchecked.or(encoder.unchecked);
        self
    }

    pub(super) fn new(
        tracer: &Tracer,
        findings: &[Option<Finding>],
        unchecked: Option<String>,
    ) -> Self {
        let plan = &tracer.plan;
        let ops = plan.ops().zip(&tracer.watches).zip(findings).enumerate();
        let ops = ops.map_while(|(index, ((op, watch), finding))| {
            let [min, max] = watch.range.or((watch.non_finite > 0).then_some([0.0; 2]))?;
            let matrices = match op {
                // A file may have a tensor for each of hundreds of experts.
                Op::Experts(experts) => experts.banks().map(|bank| bank[0]).collect(),
                _ => op.matrices(),
            };
            let weights = op.vectors().into_iter().chain(matrices);
            Some(OpTrace {
                op: op.name(),
                layer: plan.layer_of(index),
                weights: weights.map(|id| plan[id].name.clone()).collect(),
                min,
                max,
                rms: watch.rms(),
                non_finite: watch.non_finite,
                error: finding.as_ref().and_then(|finding| finding.error),
                agrees: finding.as_ref().map(|finding| finding.mismatch.is_none()),
            })
        });
        let mut trace = Self {
            steps: tracer.steps,
            tokens: tracer.rows,
            ops: ops.collect(),
            fault: None,
            unchecked,
        };
        trace.fault = trace.first_fault(tracer, findings);
        trace
    }

    fn first_fault(&self, tracer: &Tracer, findings: &[Option<Finding>]) -> Option<Fault> {
        let mismatch = |(index, finding): (usize, &Option<Finding>)| {
            let (sample, mismatch) = finding.as_ref()?.mismatch?;
            Some((
                index,
                tracer.watches[index].samples()[sample],
                Some(mismatch),
            ))
        };
        let first_non_finite = || {
            let index = self.ops.iter().position(|op| op.non_finite > 0)?;
            Some((index, tracer.watches[index].extreme()?, None))
        };
        let first_mismatch = findings.iter().enumerate().find_map(mismatch);
        let (index, sample, mismatch) = first_mismatch.or_else(first_non_finite)?;

        let (blame, verdict) = match (mismatch, &self.unchecked) {
            (Some(mismatch), _) => (Blame::Backend, blame_backend(mismatch)),
            (None, None) => (Blame::Model, BLAME_MODEL.to_owned()),
            (None, Some(cause)) => (Blame::Unknown, format!("{BLAME_UNKNOWN} ({cause})")),
        };
        let op = tracer.plan.ops().nth(index)?;
        Some(Fault {
            index,
            position: sample.row.position,
            blame,
            place: self.ops[index].place(),
            message: format!("{}. {verdict}", describe(op, sample)),
        })
    }
}

impl OpTrace {
    fn place(&self) -> String {
        let layer = self.layer.map(|layer| format!("layer {layer}, "));
        let (layer, op) = (layer.unwrap_or_default(), self.op);
        match self.weights.is_empty() {
            true => format!("{layer}op {op}"),
            false => format!("{layer}op {op} (`{}`)", self.weights.join("`, `")),
        }
    }
}

const BLAME_MODEL: &str = "The CPU reference agrees, so the model is at fault: its weights are \
    damaged or overflow. Use another file";
const BLAME_UNKNOWN: &str = "Try another back end, and then another file: the CPU reference could \
    not check it, for want of the weights";

fn blame_backend(mismatch: Mismatch) -> String {
    let evidence = match mismatch {
        Mismatch::Off(error) => format!("the two differ by {:.0}%", 100.0 * error),
        Mismatch::NotFinite(largest) => format!("it gives finite values up to {largest:.1e}"),
        Mismatch::Hidden => "it gives NaN or infinity".to_owned(),
        Mismatch::SpoiltCache => "the cache has changed since it was written".to_owned(),
    };
    format!(
        "The CPU reference disagrees ({evidence}), so a kernel or the driver is at fault. Use \
         another back end, and report this"
    )
}

fn describe(op: &Op, sample: &Sample) -> String {
    let result = match peak(&sample.outputs) {
        largest if largest.is_nan() => "NaN",
        largest if largest.is_infinite() => "infinity",
        _ => "a wrong result",
    };
    let inputs = match op {
        Op::Embed(_) => format!("token {}", sample.row.token),
        _ => format!("inputs up to {:.1e}", peak(&sample.inputs)),
    };
    let (position, batch) = (sample.row.position, sample.batch);
    format!(
        "this op is the first to give {result}, at position {position} in a batch of \
         {batch}, from {inputs}"
    )
}
