//! Whatever the model wants, constrained output is valid and within its budget.
//!
//! Each model here is a logit bias over logits that are all zero, so any target can play it. The
//! requests and results are written down, and the browser tests replay them in wasm.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Map, Value, json};
use tokenrail_engine::{Checker, Code, Result};
use tokenrail_test_support::{Data, constraint_cases, json_lines, variable};

use crate::harmony::harmony_rig;
use crate::script::{END, Pieces, Rig, calls, forced_calls};
use crate::syntaxes::{FAMILIES, family_rig};

/// Tokens beyond the least that a request is allowed.
const SPARE: [u64; 12] = [0, 1, 2, 3, 5, 9, 17, 40, 70, 30, 50, 90];

/// Runs requests, and keeps a transcript of them if there is a folder for it.
struct Trial {
    rig: Rig,
    transcript: Option<File>,
}

impl Trial {
    fn new(name: &str, rig: Rig) -> Self {
        let transcript = variable("TRANSCRIPTS").map(|folder| {
            let mut file = File::create(Path::new(&folder).join(format!("{name}.jsonl"))).unwrap();
            writeln!(file, "{}", json!(rig.replaced)).unwrap();
            file
        });
        Self { rig, transcript }
    }

    fn run(&mut self, mut request: Value, bias: impl FnMut(&[u8]) -> f32) -> Result<Value> {
        let mut bias: Vec<f32> = self
            .rig
            .pieces()
            .iter()
            .map(Vec::as_slice)
            .map(bias)
            .collect();
        bias[END] = -20.0;
        let biased = bias
            .into_iter()
            .enumerate()
            .filter(|&(_, bias)| bias != 0.0);
        let biased = biased.map(|(id, bias)| (id.to_string(), json!(bias)));
        request["logitBias"] = biased.collect::<Map<_, _>>().into();
        request["messages"] = json!([{ "role": "user", "content": "Go." }]);
        let zeros = |pieces: &Pieces, _: &[u8]| vec![0.0; pieces.len()];
        let outcome = self.rig.try_outcome(&request, zeros)?;
        if let Some(file) = &mut self.transcript {
            // As a string, since a value keeps the line breaks that the model gave it.
            let result = json!(serde_json::to_string(&outcome).unwrap());
            file.write_all(format!("{request}\n{result}\n").as_bytes())
                .unwrap();
        }
        Ok(serde_json::to_value(outcome).unwrap())
    }

    /// Plays a model that never closes anything, always repeats, prefers whitespace, or is random.
    fn run_adversary(&mut self, mut request: Value, seed: usize) -> Result<Value> {
        let mut rng = Rng::with_seed(seed as u64);
        request["seed"] = json!(seed);
        request["temperature"] = json!(if seed % 4 == 1 { 0 } else { 1 });
        self.run(request, |piece| match seed % 4 {
            0 if piece.iter().any(|byte| b"\"]})<".contains(byte)) => -20.0,
            1 => f32::from(rng.u8(..)),
            2 if piece.iter().all(u8::is_ascii_whitespace) => 20.0,
            _ => 0.0,
        })
    }

    /// Runs a request against the adversaries with these seeds, each with its own budget.
    fn for_each_ending(
        &mut self,
        mut request: Value,
        seeds: impl IntoIterator<Item = usize>,
        mut check: impl FnMut(&Value),
    ) {
        request["stopWhenDone"] = json!(false);
        request["maxTokens"] = json!(1);
        let least = match self.run_adversary(request.clone(), 0) {
            Ok(_) => 1,
            Err(error) if error.code() == Code::ContextExceeded => return,
            Err(error) => {
                assert_eq!(error.code(), Code::LimitTooLow, "{error}");
                let message = error.to_string();
                message
                    .split(' ')
                    .find_map(|word| word.parse().ok())
                    .unwrap()
            }
        };
        for seed in seeds {
            // Over many seeds, each adversary meets each budget.
            let budget = least + SPARE[(seed + seed / SPARE.len()) % SPARE.len()];
            request["maxTokens"] = json!(budget);
            let result = self.run_adversary(request.clone(), seed);
            let result = result.unwrap_or_else(|error| panic!("{error} for {request}"));
            assert!(result["usage"]["completionTokens"].as_u64().unwrap() <= budget);
            let own = ["stop", "tool_calls"].contains(&result["finishReason"].as_str().unwrap());
            assert_eq!(own, result["forced"] == json!([]), "{result}");
            check(&result);
        }
    }

    /// Checks that every ending under `schema` is a value that an independent validator accepts.
    fn check_schema(&mut self, schema: &Value, seeds: impl IntoIterator<Item = usize>) -> bool {
        let options = jsonschema::options().should_validate_formats(true);
        let Ok(validator) = options.build(schema) else {
            return false;
        };
        self.for_each_ending(json!({ "schema": schema }), seeds, |result| {
            let value = result.get("value").unwrap();
            assert!(validator.is_valid(value), "{value} under {schema}");
        });
        true
    }
}

#[test]
fn every_constraint_case_ends_validly() {
    let mut trial = Trial::new("cases", Rig::new());
    let checker = Checker::new(None).unwrap();
    for case in constraint_cases() {
        let (kind, source) = (case["kind"].as_str().unwrap(), &case["source"]);
        if kind == "json_schema" {
            assert!(trial.check_schema(source, 0..12), "{source}");
            continue;
        }
        trial.for_each_ending(json!({ kind: source }), 0..12, |result| {
            let line = json!({ "kind": kind, "source": source, "texts": [result["text"]] });
            assert_eq!(
                checker.check_line(&line.to_string()),
                r#"{"matches":[true]}"#
            );
        });
    }
}

#[test]
fn real_schemas_end_validly() {
    let Some(data) = Data::provided() else { return };
    let groups = json_lines(&data.read("schemas.jsonl"));
    let (mut trial, mut checked) = (Trial::new("schemas", Rig::new()), 0);
    for (index, group) in groups.iter().enumerate() {
        let request = json!({ "schema": group["schema"], "prompt": "a", "maxTokens": 1 });
        let started = trial
            .rig
            .try_run(request, |pieces, _| vec![0.0; pieces.len()]);
        if !started.is_err_and(|error| error.code().as_str().starts_with("constraint_")) {
            checked += usize::from(trial.check_schema(&group["schema"], 2 * index..2 * index + 2));
        }
    }
    assert!(
        checked * 100 > groups.len() * 95,
        "only {checked} were checked"
    );
}

#[test]
fn every_syntax_ends_in_valid_calls() {
    let schemas = [
        (
            "save",
            json!({ "type": "object", "required": ["path", "lines", "note"], "properties": {
                "path": { "type": "string", "pattern": "^/[a-z]+\\.txt$" },
                "lines": { "type": "array", "minItems": 2, "uniqueItems": true, "items": { "type": "string" } },
                "note": { "type": ["string", "integer", "null"], "minLength": 3, "maxLength": 9 },
            }}),
        ),
        (
            "save.all",
            json!({ "type": "object", "minProperties": 1, "additionalProperties": { "not": { "type": "number" } } }),
        ),
    ];
    let tools = schemas.iter();
    let tools = tools.map(|(name, schema)| json!({ "name": name, "parameters": schema }));
    let tools: Vec<Value> = tools.collect();
    let rigs = FAMILIES.map(|(evidence, markers, _)| family_rig(evidence, markers));
    for (index, rig) in rigs.into_iter().chain([harmony_rig()]).enumerate() {
        let mut trial = Trial::new(&format!("syntax-{index}"), rig);
        for (choice, seeds) in [("required", 0..24), ("save", 24..48)] {
            let request = json!({ "tools": tools, "toolChoice": choice, "onLimit": "close" });
            trial.for_each_ending(request, seeds, |result| {
                assert_ne!(calls(result), json!([]), "{result}");
                for call in result["toolCalls"].as_array().unwrap() {
                    let (_, schema) = schemas.iter().find(|tool| call["name"] == tool.0).unwrap();
                    assert!(jsonschema::is_valid(schema, &call["arguments"]), "{result}");
                }
            });
        }
    }
}

#[test]
fn an_answer_that_comes_after_headers_ends_validly() {
    let schema = json!({ "type": "array", "minItems": 2, "items": { "type": "string" } });
    assert!(Trial::new("channels", harmony_rig()).check_schema(&schema, 0..48));
}

#[test]
fn a_runaway_argument_gives_a_whole_flagged_call() {
    let parameters = json!({ "type": "dict", "required": ["value"], "properties": {
        "value": { "type": "String" },
    }});
    let tools = json!([{ "name": "Certificate.format", "parameters": parameters }]);
    let request = json!({ "tools": tools, "toolChoice": "Certificate.format" });
    let likes = |piece: &[u8]| match piece {
        b"A" => 9.0,
        _ => -f32::from(piece.iter().any(u8::is_ascii_whitespace)),
    };
    let result = Trial::new("runaway", Rig::new())
        .run(request, likes)
        .unwrap();
    assert_eq!(
        forced_calls(&result),
        json!([["Certificate.format", { "value": "A".repeat(320) }]])
    );
    assert_eq!(result["forced"], json!(["/0/arguments/value"]));
    assert_eq!(result["finishReason"], "loop");
    assert!(result["usage"]["completionTokens"].as_u64().unwrap() < 600);
}

#[test]
fn a_formula_ends_when_the_model_would_rather_explain_it() {
    let is_arithmetic = |case: &Value| case["id"] == "lark-arithmetic";
    let grammar = &constraint_cases().into_iter().find(is_arithmetic).unwrap()["source"];
    let mut trial = Trial::new("formula", Rig::new());
    let mut run = |rule: bool| {
        let request = json!({ "lark": grammar, "stopWhenDone": rule, "maxTokens": 41 });
        let likes = |piece: &[u8]| [b"1", b"+", b"T"].iter().position(|&p| p == piece);
        trial
            .run(request, |piece| {
                likes(piece).map_or(0.0, |rank| 1.0 + rank as f32)
            })
            .unwrap()
    };
    let result = run(true);
    assert_eq!([&result["text"], &result["finishReason"]], ["1", "stop"]);
    let result = run(false);
    assert_eq!(result["text"], format!("1{}", "+1".repeat(20)));
    assert_eq!(result["forced"], json!([""]));
}
