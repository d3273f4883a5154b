//! The parts of `cargo xtask bench` that time whole replies: what the guards cost, and what
//! drafting saves.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Contest, speed};
use crate::setup;
use crate::shell::{Run, command, root, step, target};

const CALLS: usize = 30;

/// Runs requests in turn, and gives `tokenrail bench`'s report on each.
fn run(model: &Path, flags: &str, requests: &[Value]) -> Result<Vec<Value>> {
    let file = target("bench/requests.jsonl");
    fs::create_dir_all(target("bench"))?;
    let lines: Vec<String> = requests.iter().map(Value::to_string).collect();
    fs::write(&file, lines.join("\n"))?;
    let mut bench = command(setup::binary()?, &format!("bench --backend cpu {flags}"));
    json_lines(&bench.arg(model).arg("--requests").arg(file).read()?)
}

fn json_lines(text: &str) -> Result<Vec<Value>> {
    Ok(text
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?)
}

fn total<'a>(reports: impl IntoIterator<Item = &'a Value>, pointer: &str) -> f64 {
    let numbers = reports
        .into_iter()
        .map(|report| report.pointer(pointer)?.as_f64());
    numbers.map(|number| number.unwrap_or(f64::NAN)).sum()
}

pub(super) fn guards(threads: u32) -> Result<()> {
    let (model, flags) = (
        setup::test_model()?,
        format!("--quantize Q8_0 --threads {threads}"),
    );
    let fixture = |name: &str| -> Result<Value> {
        let text = fs::read_to_string(root().join("tests/fixtures").join(name))?;
        Ok(serde_json::from_str(&text)?)
    };
    let seeded = |request: &Value, count: u32| -> Vec<Value> {
        let with_seed = |seed| {
            let mut request = request.clone();
            (request["seed"], request["drafting"]) = (json!(seed), json!(false));
            request
        };
        (0..count).map(with_seed).collect()
    };

    step("timing all that the engine adds to a forward pass: guards, masks and sampler");
    let asking = |text: &str| json!([{ "role": "user", "content": text }]);
    let people = json!({ "type": "array", "minItems": 3, "items": {
        "type": "object", "required": ["name", "born", "knownFor"], "additionalProperties": false,
        "properties": {
            "name": { "type": "string", "maxLength": 40 },
            "born": { "type": "integer" },
            "knownFor": { "type": "array", "items": { "type": "string" } },
        },
    }});
    let (tools, formula) = (fixture("tools.json")?, fixture("formula.json")?);
    let mut greedy_formula = formula.clone();
    (
        greedy_formula["temperature"],
        greedy_formula["stopWhenDone"],
    ) = (json!(0), json!(false));
    let kinds = [
        (
            "free text",
            json!({ "messages": asking("Tell a long story."), "tools": tools, "stop": ["THE END"] }),
        ),
        (
            "schema",
            json!({ "messages": asking("List famous scientists as JSON."), "schema": people }),
        ),
        (
            "call",
            json!({ "messages": asking("Is it raining in Oslo?"), "tools": tools, "toolChoice": "required" }),
        ),
        ("grammar", greedy_formula),
    ];
    println!("reply      passes  added to decode time");
    for (name, mut request) in kinds {
        request["maxTokens"] = json!(200);
        let reports = run(&model, &flags, &seeded(&request, 1))?;
        let passes = total(&reports, "/decode/passes");
        let added = total(&reports, "/decode/seconds") / total(&reports, "/decode/backendSeconds");
        println!("{name:<11}{passes:>6}  {:.2}%", 100.0 * (added - 1.0));
    }

    step("asking for a formula with 20 seeds");
    for rule in [true, false] {
        let mut request = formula.clone();
        request["stopWhenDone"] = json!(rule);
        let reports = run(&model, &flags, &seeded(&request, 20))?;
        let own = reports
            .iter()
            .filter(|r| r["result"]["forced"] == json!([]));
        let tokens = total(&reports, "/result/usage/completionTokens") / 20.0;
        println!(
            "stop rule {rule}: {} ended unforced; {tokens:.0} tokens on average",
            own.count()
        );
    }

    step("timing the engine alone over a million tokens");
    command(
        "cargo",
        "run --quiet --release --package tokenrail-engine --example long_text",
    )
    .run()
}

/// Runs on the last of the contest's files, which by default is the largest.
pub(super) fn calls(contest: &Contest, data: &Path) -> Result<()> {
    let subject = contest.subjects.last().context("there is no model")?;
    let (model, threads) = (subject.file.as_path(), contest.threads);
    let their_rate = || speed::their_decode_rate(contest, model);
    step(&format!(
        "timing tool calls on {}, with drafting off and on",
        subject.name
    ));
    let cases = fs::read_to_string(data.join("bfcl.jsonl")).context("there is no bfcl.jsonl")?;
    let mut cases = json_lines(&cases)?;
    cases.retain(|case| {
        case["ground_truth"]
            .as_array()
            .is_some_and(|calls| !calls.is_empty())
    });
    // Each second run finds its prompt cached, so all its time comes after the prefill.
    let both = |case: &Value| {
        [false, true].map(|drafting| {
            json!({
                "messages": case["messages"], "tools": case["functions"],
                "toolChoice": "required", "maxTokens": 400, "drafting": drafting,
            })
        })
    };
    let spread = (0..CALLS).filter_map(|index| cases.get(index * cases.len() / CALLS));
    let requests: Vec<Value> = spread.flat_map(both).collect();
    let before = their_rate()?;
    let reports = run(model, &format!("--threads {threads}"), &requests)?;
    let rate = f64::midpoint(before, their_rate()?);

    let pairs = reports.as_chunks::<2>().0;
    let calls = |report: &Value| report["result"]["toolCalls"].to_string();
    let same = pairs
        .iter()
        .filter(|[off, on]| calls(off) == calls(on))
        .count();
    let on = |what: &str| {
        let of = |phase| total(pairs.iter().map(|[_, on]| on), &format!("/{phase}/{what}"));
        of("prefill") + of("decode")
    };
    let tokens = total(
        pairs.iter().map(|[_, on]| on),
        "/result/usage/completionTokens",
    );
    println!("{same} of {} replies are the same either way", pairs.len());
    println!(
        "{tokens} tokens took {} passes of {} rows in all",
        on("passes"),
        on("rows")
    );
    let (ours, theirs) = (on("seconds"), tokens / rate);
    println!("{ours:.1} s, and {theirs:.1} s at llama.cpp's {rate:.1} tokens a second");
    println!("ratio {:.2}", ours / theirs);
    Ok(())
}
