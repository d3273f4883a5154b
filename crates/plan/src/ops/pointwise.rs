//! The ops that change each value by itself, and their functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use serde::{Deserialize, Serialize};
use tokenrail_error::Result;

use super::{List, Operand::*, Operation, Run, ids_mut};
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

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn open(gating: Gating, gate: f32) -> f32 {
    match gating {
        _ if !gate.is_finite() => f32::NAN,
        Gating::Sigmoid => sigmoid(gate.into()) as f32,
        Gating::Activation(activation) => activate(activation, gate),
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
}
