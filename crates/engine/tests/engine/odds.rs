//! The probabilities of values, calls and labels.

use serde_json::{Value, json};

use crate::script::{Rig, assert_contains, tools, wavering};

#[track_caller]
fn assert_near(actual: &Value, expected: &[(&str, f64)]) {
    let actual = actual.as_object().unwrap();
    let is_near = |((name, p), (own, wanted)): ((&String, &Value), &(&str, f64))| {
        name == own && (p.as_f64().unwrap() - wanted).abs() < 1e-3
    };
    let agree = actual.len() == expected.len() && actual.iter().zip(expected).all(is_near);
    assert!(agree, "{actual:?}");
}

#[test]
fn a_value_has_the_probability_of_its_tokens_among_those_that_were_allowed() {
    let schema = json!({ "type": "object", "required": ["a", "b", "c"], "properties": {
        "a": { "type": "string" },
        "b": { "type": "array", "items": { "type": "integer" } },
        "c": { "enum": ["yes", "no"] },
    }});
    let forks: [(&str, &[(&str, f32)]); 5] = [
        (r#""a": ""#, &[("x", 0.8), ("y", 0.2)]),
        (r#""x"#, &[("\"", 0.6), ("z", 0.4)]),
        // Each of the first three ends the number.
        ("[1", &[(",", 0.4), ("]", 0.3), (" ", 0.2), ("0", 0.1)]),
        // Layout is no part of a value.
        (r#""c":"#, &[(" ", 0.6), ("\n", 0.4)]),
        (r#""c": ""#, &[("m", 0.6), ("n", 0.3), ("y", 0.1)]),
    ];
    for drafting in [true, false] {
        let request = json!({ "schema": schema, "confidence": true, "drafting": drafting, "showSchema": false });
        let policy = wavering(r#"{"a": "x", "b": [1, 2], "c": "no"}"#, &forks);
        let result = Rig::new().try_run(request, policy).unwrap();
        let expected = [("/a", 0.48), ("/b/0", 0.9), ("/b/1", 1.0), ("/c", 0.75)];
        assert_near(&result["confidence"], &expected);
    }
}

#[test]
fn a_call_has_the_probability_of_making_it_and_of_all_its_values() {
    let text = r#"<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>"#;
    let forks: [(&str, &[(&str, f32)]); 3] = [
        ("<", &[("t", 0.9), ("b", 0.1)]),
        (r#""name": ""#, &[("w", 0.8), ("p", 0.2)]),
        (r#""city": ""#, &[("O", 0.75), ("R", 0.25)]),
    ];
    let request = json!({ "tools": tools(), "confidence": true });
    let result = Rig::new().try_run(request, wavering(text, &forks)).unwrap();
    assert_near(
        &result["confidence"],
        &[("/0", 0.54), ("/0/arguments/city", 0.75)],
    );
}

#[test]
fn what_a_guard_wrote_has_none_and_nothing_has_any_unless_it_is_asked_for() {
    let mut request = json!({ "schema": { "type": "string" }, "maxTokens": 4 });
    let run = |request: &Value| Rig::new().try_run(request.clone(), wavering(r#""123456""#, &[]));
    assert_eq!(run(&request).unwrap().get("confidence"), None);
    request["confidence"] = json!(true);
    assert_near(&run(&request).unwrap()["confidence"], &[("", 0.0)]);
}

#[test]
fn every_label_gets_the_probability_of_the_turns_that_lead_to_it() {
    let forks: [(&str, &[(&str, f32)]); 4] = [
        ("1", &[("2", 0.25), ("<|im_end|>", 0.25), ("x", 0.5)]),
        ("77", &[("3", 0.1), ("4", 0.9)]),
        ("7", &[("7", 0.001), ("x", 0.999)]),
        // The model's first choice is no label.
        (
            "",
            &[("x", 0.5), ("1", 0.1), ("7", 0.25), ("q", 0.05), ("Q", 0.1)],
        ),
    ];
    let mut rig = Rig::new();
    let request = json!({ "labels": ["12", "773", "q", "1", "774"] });
    let result = rig.try_run(request, wavering("", &forks)).unwrap();
    let expected = [
        ("12", 0.1),
        ("773", 0.05),
        ("q", 0.3),
        ("1", 0.1),
        ("774", 0.45),
    ];
    assert_near(&result["probabilities"], &expected);
    assert_eq!(result["text"], "774");
    assert_contains(&rig.prompt(), "12\n773\nq\n1\n774");
    // The prompt, and then each fork's own tokens.
    assert_eq!(rig.rows_run(), rig.prompt_tokens().len() + 3);
}

#[test]
fn labels_that_cannot_be_weighed_are_refused() {
    let mut rig = Rig::new();
    for labels in [json!([]), json!(["a", "a"]), json!([""])] {
        assert_contains(&rig.refusal(json!({ "labels": labels })), "different texts");
    }
    let both = json!({ "labels": ["a"], "regex": "a" });
    assert_contains(&rig.refusal(both), "writes nothing");
    let long =
        json!({ "labels": ["7".repeat(1000)], "prompt": "7".repeat(rig.engine.context() - 9) });
    assert_contains(&rig.refusal(long), "context_exceeded");
}
