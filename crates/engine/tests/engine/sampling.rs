//! What a request leaves to the model's own settings.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::script::{Pieces, Rig};

const THINKS: &str = "{{ messages[-1].content }}<think>\n";

fn rig(generation: &Value) -> Rig {
    Rig::with_files([
        ("chat_template.jinja", THINKS.to_owned()),
        ("generation_config.json", generation.to_string()),
    ])
}

/// A model that always likes `a` a little more than `b`, and that a little more than `c`.
fn wavering(pieces: &Pieces, _: &[u8]) -> Vec<f32> {
    let logit = |piece: &Vec<u8>| match piece.as_slice() {
        b"a" => 0.2,
        b"b" => 0.1,
        b"c" => 0.0,
        _ => -99.0,
    };
    pieces.iter().map(logit).collect()
}

/// The reasoning and the answer.
fn reply(rig: &mut Rig, mut request: Value) -> [String; 2] {
    (request["reasoningBudget"], request["maxTokens"]) = (json!(40), json!(90));
    let result = rig.try_run(request, wavering).unwrap();
    ["reasoning", "text"].map(|part| result[part].as_str().unwrap().to_owned())
}

/// The letters that each part uses.
fn letters(rig: &mut Rig, request: Value) -> [String; 2] {
    reply(rig, request).map(|text| BTreeSet::from_iter(text.chars()).into_iter().collect())
}

#[test]
fn reasoning_is_sampled_as_the_model_says_and_the_answer_is_greedy() {
    let mut own = rig(&json!({ "do_sample": true, "temperature": 0.6, "top_k": 2 }));
    assert_eq!(letters(&mut own, json!({})), ["ab", "a"]);
    assert_eq!(
        letters(&mut own, json!({ "regex": "[abc]{30}" })),
        ["ab", "a"]
    );
    assert_eq!(letters(&mut own, json!({ "topK": 3 })), ["abc", "a"]);
    assert_eq!(letters(&mut own, json!({ "temperature": 0 })), ["a", "a"]);
    assert_eq!(letters(&mut rig(&json!({})), json!({})), ["a", "a"]);
}

#[test]
fn a_temperature_brings_the_models_other_settings() {
    for narrowing in [
        json!({ "top_k": 2 }),
        json!({ "top_p": 0.6 }),
        json!({ "min_p": 0.85 }),
    ] {
        let mut own = rig(&narrowing);
        assert_eq!(letters(&mut own, json!({ "temperature": 1 })), ["ab", "ab"]);
        let wide = json!({ "temperature": 1, "topK": 0, "topP": 1, "minP": 0 });
        assert_eq!(letters(&mut own, wide), ["abc", "abc"]);
    }
}

#[test]
fn a_reply_repeats_unless_a_temperature_or_another_seed_is_given() {
    let mut own = rig(&json!({ "temperature": 0.6 }));
    let mut varies = |field: &str, request: Value| {
        let [first, second] = [1, 2].map(|number| {
            let mut request = request.clone();
            request[field] = json!(number);
            reply(&mut own, request)
        });
        first != second
    };
    assert!(!varies("entropy", json!({})));
    assert!(varies("seed", json!({})));
    assert!(varies("entropy", json!({ "temperature": 1 })));
    assert!(!varies("entropy", json!({ "temperature": 1, "seed": 7 })));
}
