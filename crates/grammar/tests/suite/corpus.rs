//! Real schemas and the official test suite, from the folder that `TOKENRAIL_TEST_DATA` names.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;
use tokenrail_grammar::{Grammar, JsonOptions, Matcher};
use tokenrail_test_support::{Data, json_lines};

use crate::spacing::spaced;
use crate::support::{BYTES, accepts, parse_strictly, random_text, validator};

pub fn load(name: &str) -> Option<Vec<Value>> {
    Some(json_lines(&Data::provided()?.read(name)))
}

/// The share of `groups` whose instances all get their labels. No invalid one may be accepted.
fn pass_rate(groups: &[Value], options: &JsonOptions) -> f64 {
    let (mut passed, mut unsound) = (0, Vec::new());
    for group in groups {
        let (id, tests) = (&group["id"], group["tests"].as_array().unwrap());
        let mut matcher = match Grammar::json_schema_with(&group["schema"], options) {
            Ok(grammar) => Matcher::new(Arc::new(grammar), BYTES.clone()),
            Err(error) => {
                println!("{id} is refused: {error}");
                continue;
            }
        };
        let mut all_right = true;
        for test in tests {
            let text = spaced(&test["data"]);
            match (accepts(&mut matcher, &text), test["valid"] == true) {
                (true, false) => unsound.push(format!("{id}: {text}")),
                (false, true) if all_right => {
                    matcher.reset();
                    let read = text
                        .bytes()
                        .take_while(|&byte| matcher.advance(byte.into()))
                        .count();
                    let end = &text.as_bytes()[read.saturating_sub(70)..text.len().min(read + 1)];
                    println!(
                        "{id} rejects a valid instance at: {}",
                        String::from_utf8_lossy(end)
                    );
                    all_right = false;
                }
                _ => {}
            }
        }
        passed += usize::from(all_right);
    }
    assert!(
        unsound.is_empty(),
        "invalid instances were accepted: {unsound:#?}"
    );
    println!("{passed} of {} pass with {options:?}", groups.len());
    passed as f64 / groups.len() as f64
}

#[test]
fn nearly_all_real_schemas_pass() {
    let Some(groups) = load("schemas.jsonl") else {
        return;
    };
    assert!(pass_rate(&groups, &JsonOptions::default()) >= 0.98);
}

#[test]
fn more_real_schemas_pass_in_any_order() {
    let Some(groups) = load("schemas.jsonl") else {
        return;
    };
    let mut options = JsonOptions::default();
    options.any_order = true;
    assert!(pass_rate(&groups, &options) >= 0.996);
}

#[test]
fn most_of_the_official_suite_passes() {
    let Some(groups) = load("json-schema-suite.jsonl") else {
        return;
    };
    let (optional, required): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|group| group["id"].as_str().unwrap().starts_with("optional/"));
    assert!(pass_rate(&required, &JsonOptions::default()) >= 0.75);
    pass_rate(&optional, &JsonOptions::default());
}

#[test]
fn random_walks_through_real_schemas_end_valid() {
    let Some(groups) = load("schemas.jsonl").zip(load("json-schema-suite.jsonl")) else {
        return;
    };
    let mut rng = Rng::with_seed(4);
    let (mut checked, mut invalid) = (0, Vec::new());
    for group in groups.0.iter().chain(&groups.1) {
        let Ok(grammar) = Grammar::json_schema(&group["schema"]) else {
            continue;
        };
        let validator = validator(&group["schema"]);
        let mut matcher = Matcher::new(Arc::new(grammar), BYTES.clone());
        for steps in [0, 10, 40, 100, 200, 400, 800] {
            let text = random_text(&mut matcher, &BYTES, &mut rng, steps, |_, _| {});
            let value = parse_strictly(&text);
            if let Some(Err(error)) = validator
                .as_ref()
                .map(|validator| validator.validate(&value))
            {
                invalid.push(format!("{}: {:.300}", group["id"], error.to_string()));
            }
        }
        checked += usize::from(validator.is_some());
    }
    println!("the validator took {checked} of the schemas");
    assert!(invalid.is_empty(), "{invalid:#?}");
}
