//! The ops that change each value by itself, and their functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::{List, Operand::*, Operation, Run, combine, ids_mut};
use crate::builder::padded;
use crate::{BufferId, Op, PlanBuilder, Weight, WeightId};

/// The non-linearity of an [`Op::GatedLinear`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Activation {
    /// `x / (1 + exp(-x))`.
    Silu,
    /// GELU's approximation, `x/2 × (1 + tanh(sqrt(2/π) × (x + 0.044715 x³)))`.
    GeluTanh,
}

/// What an [`Op::Map`] computes. None makes a value finite that was not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Function {
    /// `x/2 × (1 + erf(x / sqrt 2))`.
    Gelu,
    /// `limit × tanh(x / limit)`.
    Cap(f32),
    /// [`Activation::GeluTanh`].
    GeluTanh,
    /// `x`, held between the first values of two vectors.
    Clamp([WeightId; 2]),
    /// `max(x, 0)`.
    Relu,
}

impl Function {
    /// Those of a clamp.
    pub fn bounds(self) -> [Option<WeightId>; 2] {
        match self {
            Self::Clamp(bounds) => bounds.map(Some),
            _ => [None; 2],
        }
    }
}

/// What an [`Op::Gate`] passes its gates through. None makes a value finite that was not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Gating {
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// That of a gated product.
    Activation(Activation),
    /// `x`.
    Plain,
}

/// Passes each value of a buffer through a function, in place.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Map {
    /// The function.
    pub function: Function,
    /// Read and overwritten.
    pub buffer: BufferId,
}

impl Operation for Map {
    const NAME: &str = "map";
    ids_mut!(buffer);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.buffer), Writes(self.buffer)]);
        list(&self.function.bounds().map(Vector));
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let bounds = self.function.bounds();
        let [least, most] = bounds.map(|id| id.map_or(0.0, |id| run.vector(id)[0]));
        for x in run[self.buffer].iter_mut().flatten() {
            *x = match self.function {
                _ if !x.is_finite() => f32::NAN,
                Function::Gelu => gelu((*x).into()) as f32,
                Function::Cap(limit) => cap((*x).into(), limit) as f32,
                Function::GeluTanh => activate(Activation::GeluTanh, *x),
                Function::Clamp(_) => x.max(least).min(most),
                Function::Relu => x.max(0.0),
            };
        }
        Ok(())
    }
}

/// `buffer ×= gating(gates)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// As wide as the buffer, or with one value for the whole row.
    pub gates: BufferId,
    /// What they pass through.
    pub gating: Gating,
    /// Read and overwritten.
    pub buffer: BufferId,
}

impl Operation for Gate {
    const NAME: &str = "gate";
    ids_mut!(gates, buffer);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.gates), Reads(self.buffer), Writes(self.buffer)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let gates = run[self.gates].clone();
        for (row, gates) in run[self.buffer].iter_mut().zip(gates) {
            let pairs = row.iter_mut().zip(gates.iter().cycle());
            pairs.for_each(|(x, &gate)| *x *= open(self.gating, gate));
        }
        Ok(())
    }
}

/// The constants of an [`Op::ClampedGate`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClampedGating {
    /// Multiplies a gate within its sigmoid.
    pub slope: f32,
    /// It is positive.
    pub limit: f32,
}

/// With `g = min(gates, limit)`, `buffer = (clamp(buffer, ±limit) + 1) × g × sigmoid(slope × g)`.
/// It is NaN if either is not finite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClampedGate {
    /// As wide as the buffer.
    pub gates: BufferId,
    /// Its constants.
    pub gating: ClampedGating,
    /// Read and overwritten.
    pub buffer: BufferId,
}

impl Operation for ClampedGate {
    const NAME: &str = "clamped_gate";
    ids_mut!(gates, buffer);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.gates), Reads(self.buffer), Writes(self.buffer)]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (gates, ClampedGating { slope, limit }) = (run[self.gates].clone(), self.gating);
        combine(&mut run[self.buffer], &gates, |x, gate| {
            let [held, own] = [gate.min(limit), x.max(-limit).min(limit)].map(f64::from);
            match x.is_finite() && gate.is_finite() {
                true => ((own + 1.0) * held * sigmoid(f64::from(slope) * held)) as f32,
                false => f32::NAN,
            }
        });
        Ok(())
    }
}

/// Sets each value to zero, whatever it was, unless its column belongs to the [row's
/// adapter](crate::Row::adapter). So one pair of products serves all of a step's low-rank adapters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeepAdapter {
    /// A vector with the number of each column's adapter.
    pub owners: WeightId,
    /// Read and overwritten.
    pub buffer: BufferId,
}

impl Operation for KeepAdapter {
    const NAME: &str = "keep_adapter";
    ids_mut!(buffer);

    fn operands(&self, list: List<'_>) {
        list(&[Reads(self.buffer), Writes(self.buffer)]);
        list(&[Vector(Some(self.owners))]);
    }

    async fn run(&self, run: &mut Run<'_>) -> Result<()> {
        let (owners, rows) = (run.vector(self.owners), run.step.rows);
        for (values, row) in run[self.buffer].iter_mut().zip(rows) {
            for (x, &owner) in values.iter_mut().zip(owners) {
                if owner != row.adapter as f32 {
                    *x = 0.0;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn open(gating: Gating, gate: f32) -> f32 {
    match gating {
        _ if !gate.is_finite() => f32::NAN,
        Gating::Sigmoid => sigmoid(gate.into()) as f32,
        Gating::Activation(activation) => activate(activation, gate),
        Gating::Plain => gate,
    }
}

pub(super) fn activate(activation: Activation, x: f32) -> f32 {
    let x = f64::from(x);
    let share = match activation {
        Activation::Silu => sigmoid(x),
        Activation::GeluTanh => {
            0.5 + 0.5 * libm::tanh(FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x))
        }
    };
    (x * share) as f32
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2))
}

pub(super) fn cap(x: f64, limit: f32) -> f64 {
    match x.is_finite() {
        true => f64::from(limit) * libm::tanh(x / f64::from(limit)),
        false => f64::NAN,
    }
}

impl PlanBuilder {
    /// Adds an [`Op::Map`].
    pub fn map(&mut self, function: Function, buffer: BufferId) {
        self.width(buffer);
        let bounds = function.bounds().into_iter().flatten();
        self.require_vectors(bounds, Weight::COLUMN_MULTIPLE);
        self.push(Op::Map(Map { function, buffer }));
    }

    /// Adds an [`Op::Gate`].
    pub fn gate(&mut self, gates: BufferId, gating: Gating, buffer: BufferId) {
        let fits = [1, self.width(buffer)].contains(&self.width(gates)) && gates != buffer;
        self.require(fits, "gates don't fit what they gate");
        self.push(Op::Gate(Gate {
            gates,
            gating,
            buffer,
        }));
    }

    /// Adds an [`Op::ClampedGate`].
    pub fn clamped_gate(&mut self, gates: BufferId, gating: ClampedGating, buffer: BufferId) {
        let fits = self.width(gates) == self.width(buffer) && gates != buffer;
        self.require(fits, "gates don't fit what they gate");
        let is_sound = gating.limit > 0.0 && (gating.slope * gating.limit).is_finite();
        self.require(is_sound, "a gate needs a positive limit and a finite slope");
        self.push(Op::ClampedGate(ClampedGate {
            gates,
            gating,
            buffer,
        }));
    }

    /// Adds an [`Op::KeepAdapter`].
    pub fn keep_adapter(&mut self, buffer: BufferId, owners: WeightId) {
        let width = self.width(buffer);
        self.require_vectors([owners], padded(width));
        self.push(Op::KeepAdapter(KeepAdapter { owners, buffer }));
    }
}
