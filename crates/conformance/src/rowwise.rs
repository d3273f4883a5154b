//! Cases for the ops that only pass along rows.

use std::num::NonZeroU32;

use tokenrail_plan::{Activation, ClampedGating, Function, Gating, Growth, Pairing};
use tokenrail_quant::Format;

use crate::attention::rope;
use crate::case::{Case, CaseBuilder, POISONED_TOKEN, TOKENS, Values};
use crate::tolerance::FLOAT_TOLERANCE;

/// All that a back end could choose such an op's kernel by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// From a table of this format.
    Positions(Format),
    Normalise {
        is_layer_norm: bool,
        adds: bool,
    },
    /// In stretches of a fifth of a row, and then scaled.
    NormaliseStretches,
    /// The same stretches, each with gains of its own.
    NormaliseGroups,
    Map(Function),
    Clamp,
    /// Several rows to an output.
    Merge {
        averages: bool,
    },
    Gate {
        gating: Gating,
        /// Whether one gate serves a whole row.
        is_shared: bool,
    },
    ClampedGate,
    KeepAdapter {
        in_head: bool,
    },
    Splice,
    Rotate(Pairing),
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let norm = |is_layer_norm, adds| Kind::Normalise {
        is_layer_norm,
        adds,
    };
    let (gelu, cap) = (Kind::Map(Function::Gelu), Kind::Map(Function::Cap(0.7)));
    let gate = |gating, is_shared| Kind::Gate { gating, is_shared };
    let cases = [
        (Kind::Positions(Format::F16), 100, Values::Ordinary),
        (Kind::Positions(Format::Q8_0), 288, Values::Ordinary),
        (norm(false, false), 4, Values::Ordinary),
        (norm(false, true), 1100, Values::Ordinary),
        (norm(false, true), 100, Values::Outliers),
        (norm(false, true), 100, Values::Poisoned),
        (norm(true, false), 1100, Values::Ordinary),
        (norm(true, false), 100, Values::Outliers),
        (gelu, 1100, Values::Ordinary),
        (gelu, 100, Values::Outliers),
        (gelu, 100, Values::Poisoned),
        (Kind::Map(Function::GeluTanh), 1100, Values::Ordinary),
        (Kind::Map(Function::GeluTanh), 100, Values::Poisoned),
        (Kind::Clamp, 1100, Values::Ordinary),
        (Kind::Clamp, 100, Values::Poisoned),
        (Kind::Merge { averages: false }, 100, Values::Poisoned),
        (Kind::Merge { averages: true }, 1100, Values::Poisoned),
        (cap, 1100, Values::Ordinary),
        (cap, 100, Values::Poisoned),
        (Kind::NormaliseStretches, 100, Values::Ordinary),
        (gate(Gating::Sigmoid, false), 100, Values::Poisoned),
        (gate(Gating::Sigmoid, true), 1100, Values::Ordinary),
        (
            gate(Gating::Activation(Activation::Silu), false),
            100,
            Values::Outliers,
        ),
        (
            gate(Gating::Activation(Activation::GeluTanh), false),
            1100,
            Values::Ordinary,
        ),
        (gate(Gating::Plain, false), 100, Values::Poisoned),
        (Kind::Map(Function::Relu), 1100, Values::Poisoned),
        (Kind::NormaliseGroups, 1100, Values::Poisoned),
        (Kind::ClampedGate, 1100, Values::Poisoned),
        (Kind::ClampedGate, 100, Values::Ordinary),
        (Kind::KeepAdapter { in_head: false }, 100, Values::Poisoned),
        (Kind::KeepAdapter { in_head: true }, 100, Values::Poisoned),
        (Kind::Splice, 100, Values::Outliers),
        (Kind::Rotate(Pairing::Adjacent), 100, Values::Ordinary),
        (Kind::Rotate(Pairing::Halves), 1100, Values::Ordinary),
    ];
    (cases.into_iter()).map(|(kind, width, values)| case(kind, width, values))
}

pub(crate) fn case(kind: Kind, width: usize, values: Values) -> Case {
    let mut case = CaseBuilder::new(19, 40);
    let span = if matches!(kind, Kind::Merge { .. }) {
        3
    } else {
        1
    };
    for positions in [0..span, span..20, 20..23] {
        let mut rows = case.rows(0, positions);
        rows[0].token = POISONED_TOKEN;
        rows.iter_mut()
            .for_each(|row| row.adapter = row.position % 4);
        // Mostly backwards, so that the head's rows are not the body's.
        let last = rows.len() as u32 - span;
        let outputs = (0..last).rev().chain([last]);
        case.step(rows, outputs);
    }
    let x = case.input(width, values);
    let (about, result) = match kind {
        Kind::Positions(format) => {
            // The last positions are past the end of the table.
            let table = case.matrix(format, TOKENS / 3, width);
            case.plan.add_position(table, x);
            (format!("add_position {format}"), x)
        }
        Kind::Normalise {
            is_layer_norm,
            adds,
        } => {
            let norm = case.norm(width, values);
            let shift = is_layer_norm.then(|| case.bias(width));
            let sum = adds.then(|| case.input(width, Values::Ordinary));
            let norm_name = if is_layer_norm { "layer" } else { "rms" };
            let about = format!(
                "normalise {norm_name}{}",
                if adds { " and add" } else { "" }
            );
            (about, case.plan.normalise(x, norm, shift, sum))
        }
        Kind::NormaliseStretches => {
            let (norm, sum) = (case.norm(width / 5, values), case.input(width, values));
            let scale = Some(case.vector(1, 0.3..0.6));
            case.plan.normalise_scaled(x, norm, None, Some(sum), scale);
            ("normalise in stretches and scale".to_owned(), sum)
        }
        Kind::Gate { gating, is_shared } => {
            let gates = case
                .plan
                .splice(1, &[(x, 0..if is_shared { 1 } else { width })]);
            let gated = case.input(width, Values::Ordinary);
            case.plan.gate(gates, gating, gated);
            let shared = if is_shared { " by one value" } else { "" };
            (format!("gate {gating:?}{shared}").to_lowercase(), gated)
        }
        Kind::NormaliseGroups => {
            let norm = case.norm(width, values);
            (
                "normalise in groups".to_owned(),
                case.plan.normalise_groups(x, norm, 5),
            )
        }
        Kind::ClampedGate => {
            let (gated, slope, limit) = (case.input(width, Values::Outliers), 1.702, 1.2);
            case.plan
                .clamped_gate(x, ClampedGating { slope, limit }, gated);
            ("clamped_gate".to_owned(), gated)
        }
        Kind::KeepAdapter { in_head } => {
            // The NaN is in a column of the first adapter's.
            let owners = Vec::from_iter((0..width).map(|column| (1 + (column / 6 + 1) % 3) as f32));
            let owners = case.weight(Format::F32, width, &owners);
            if in_head {
                let output = case.plan.select(x);
                case.plan.keep_adapter(output, owners);
                let name = format!("keep_adapter in the head {width}{}", values.label());
                return case.finish_head(name, output, FLOAT_TOLERANCE);
            }
            case.plan.keep_adapter(x, owners);
            ("keep_adapter".to_owned(), x)
        }
        Kind::Splice => {
            let other = case.input(24, values);
            let slices = [(other, 1..4), (x, width / 8..width / 4)];
            ("splice".to_owned(), case.plan.splice(4, &slices))
        }
        Kind::Rotate(pairing) => {
            let mut rope = rope(7, pairing);
            rope.growth = NonZeroU32::new(6).map(|period| Growth { rate: 0.3, period });
            let rope = case.plan.rope(rope);
            case.plan.rotate(x, width / 5, rope);
            (format!("rotate {pairing:?}").to_lowercase(), x)
        }
        Kind::Clamp => {
            let bounds = [case.vector(1, -1.0..-0.5), case.vector(1, 0.2..0.4)];
            case.plan.map(Function::Clamp(bounds), x);
            ("map clamp".to_owned(), x)
        }
        Kind::Merge { averages } => {
            let (about, joined, averaged) = match averages {
                true => ("average", 1, span as usize),
                false => ("join", span as usize, 1),
            };
            let output = case.plan.select_merged(x, joined, averaged);
            let name = format!("select and {about} {width}{}", values.label());
            return case.finish_head(name, output, FLOAT_TOLERANCE);
        }
        Kind::Map(function) => {
            case.plan.map(function, x);
            (format!("map {function:?}").to_lowercase(), x)
        }
    };
    let name = format!("{about} {width}{}", values.label());
    case.finish(name, result, FLOAT_TOLERANCE)
}
