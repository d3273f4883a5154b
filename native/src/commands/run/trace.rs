//! `tokenrail trace`, which takes the arguments of `run`.

use std::fmt::Write;

use tokenrail_engine::{OpTrace, Trace};

use super::Args;
use crate::output::{self, CommandResult};

pub(crate) async fn execute(args: Args) -> CommandResult {
    let (mut engine, request) = args.prepare().await?;
    let trace = engine.trace(request).await;
    let trace = trace.map_err(|error| args.constraint.name_file(error))?;
    match args.json {
        true => output::print_json(&trace),
        false => output::print(&table(&trace)),
    }
}

fn table(trace: &Trace) -> String {
    let heading = [
        "layer",
        "op",
        "min",
        "max",
        "rms",
        "NaN/inf",
        "vs reference",
    ];
    let rows = trace.ops.iter().map(cells);
    let mut text = String::new();
    for [layer, op, min, max, rms, bad, error] in
        [heading.map(String::from)].into_iter().chain(rows)
    {
        let _ = writeln!(
            text,
            "{layer:>5}  {op:<16} {min:>9} {max:>9} {rms:>9} {bad:>8}  {error}"
        );
    }
    let _ = writeln!(text, "\nTokens: {}. Steps: {}.", trace.tokens, trace.steps);
    let _ = match (&trace.fault, &trace.unchecked) {
        (Some(fault), _) => writeln!(text, "Fault in {}: {}", fault.place, fault.message),
        (None, Some(cause)) => writeln!(text, "All is finite, but some ops are unchecked: {cause}"),
        (None, None) => writeln!(text, "All is finite, and the CPU reference agrees."),
    };
    text
}

fn cells(op: &OpTrace) -> [String; 7] {
    let [min, max, rms] = [op.min, op.max, op.rms].map(|x| format!("{x:.2e}"));
    let verdict = match (op.agrees, op.error) {
        (None, _) => "unchecked".to_owned(),
        (Some(false), _) => "WRONG".to_owned(),
        (Some(true), Some(error)) if op.non_finite == 0 => format!("{error:.1e}"),
        (Some(true), _) => "agrees".to_owned(),
    };
    let layer = op.layer.map_or("-".to_owned(), |layer| layer.to_string());
    [
        layer,
        op.op.to_owned(),
        min,
        max,
        rms,
        op.non_finite.to_string(),
        verdict,
    ]
}
