//! Each type of field that Zod and Pydantic have, as the library itself writes and checks it.

use std::sync::Arc;

use serde_json::json;
use tokenrail_grammar::{Grammar, Matcher};
use tokenrail_test_support::{json_lines, run_script};

use crate::generated::seeds;
use crate::support::{BYTES, parse_strictly, random_text};

fn sweep(interpreter: &str, script: &str) {
    let Some(listed) = run_script(interpreter, &[script, "list"], String::new()) else {
        return;
    };
    let (types, mut samples, mut refused) = (json_lines(&listed), String::new(), Vec::new());
    assert!(types.len() > 60);
    for line in types {
        let (name, schema) = (&line[0], &line[1]);
        let mut matcher = match Grammar::json_schema(schema) {
            Ok(grammar) => Matcher::new(Arc::new(grammar), BYTES.clone()),
            Err(error) => {
                refused.push(format!("{name}: {error}"));
                continue;
            }
        };
        for (mut rng, steps) in seeds(24).zip([0, 12, 16, 24, 40, 80].iter().cycle()) {
            let text = random_text(&mut matcher, &BYTES, &mut rng, *steps, |_, _| {});
            parse_strictly(&text);
            samples += &format!("{}\n", json!([name, text]));
        }
    }
    let rejected = run_script(interpreter, &[script, "check"], samples).unwrap();
    assert!(
        refused.is_empty() && rejected.is_empty(),
        "{refused:#?}\n{rejected}"
    );
}

#[test]
fn zod_takes_what_is_written_for_each_of_its_types() {
    sweep("NODE", "field_types.js");
}

#[test]
fn pydantic_takes_what_is_written_for_each_of_its_types() {
    sweep("PYTHON", "field_types.py");
}
