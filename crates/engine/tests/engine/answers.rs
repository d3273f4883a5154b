use serde_json::json;
use tokenrail_engine::Code;

use crate::script::{Rig, saying};

#[test]
fn streaming_never_splits_a_character() {
    let result = Rig::new().run(json!({}), "naïve 日本語 🙂");
    assert_eq!(result["text"], "naïve 日本語 🙂");
    assert_eq!(result["finishReason"], "stop");
}

#[test]
fn a_stop_string_is_found_across_tokens_and_left_out() {
    let mut rig = Rig::new();
    let result = rig.run(
        json!({ "stop": ["the end", "never"] }),
        "the en, the end, more",
    );
    assert_eq!(result["text"], "the en, ");
    let result = rig.run(json!({ "stop": ["the end"] }), "up to the en");
    assert_eq!(result["text"], "up to the en");
}

#[test]
fn free_text_ends_at_the_token_limit() {
    let result = Rig::new().try_run(json!({ "maxTokens": 3 }), saying("abcdef", 1));
    let result = result.unwrap();
    assert_eq!(result["text"], "abc");
    assert_eq!(result["finishReason"], "length");
    assert_eq!(result["usage"]["completionTokens"], 3);
}

#[test]
fn a_schema_gives_a_value_and_needs_no_pass_for_the_end_token() {
    let mut rig = Rig::new();
    let properties = json!({ "n": { "type": "integer" } });
    let schema =
        json!({ "properties": properties, "type": "object", "additionalProperties": true });
    let result = rig.try_run(json!({ "schema": schema }), saying(r#"{"n": 12}"#, 1));
    let result = result.unwrap();
    assert_eq!(result["value"], json!({ "n": 12 }));
    assert_eq!(result["usage"]["completionTokens"], 9);
    assert_eq!(rig.rows_run(), rig.prompt_tokens().len() + 8);
}

#[test]
fn a_model_that_wants_prose_is_held_to_the_regex() {
    let result = Rig::new().run(json!({ "regex": "yes|no" }), "not sure");
    assert_eq!(result["text"], "no");
    assert!(result.get("value").is_none());
}

#[test]
fn a_reused_constraint_follows_the_order_of_its_properties() {
    let mut rig = Rig::new();
    for [first, second] in [["a", "b"], ["a", "b"], ["b", "a"]] {
        let schema = json!({
            "type": "object",
            "properties": { first: { "const": 1 }, second: { "const": 1 } },
            "required": ["a", "b"],
        });
        let text = format!(r#"{{"{first}":1,"{second}":1}}"#);
        assert_eq!(rig.run(json!({ "schema": schema }), &text)["text"], text);
    }
}

#[test]
fn a_non_finite_logit_is_an_error_that_leaves_nothing_behind() {
    let mut rig = Rig::new();
    let error = rig.try_run(json!({}), |pieces, _| vec![f32::NAN; pieces.len()]);
    assert_eq!(error.unwrap_err().code(), Code::NonFiniteLogits);
    let result = rig.try_run(json!({}), saying("fine", 1)).unwrap();
    assert_eq!(result["text"], "fine");
    assert_eq!(result["usage"]["cachedTokens"], 0);
}

#[test]
fn each_token_is_noted_with_who_chose_it() {
    use tokenrail_engine::Origin;

    let mut rig = Rig::new();
    // `a` is three times as likely as `b`, and nothing else has a chance.
    let weights = |pieces: &crate::script::Pieces, _: &[u8]| {
        let logit = |piece: &Vec<u8>| match &piece[..] {
            b"a" => 3f32.ln(),
            b"b" => 0.0,
            _ => -100.0,
        };
        pieces.iter().map(logit).collect()
    };
    let request = json!({ "regex": "aba*!", "maxTokens": 4, "topTokens": 2 });
    assert_eq!(rig.try_run(request, weights).unwrap()["text"], "aba!");
    let origins: Vec<_> = rig.notes.iter().map(|note| note.origin).collect();
    assert_eq!(
        origins,
        [Origin::Free, Origin::Forced, Origin::Free, Origin::Guard]
    );
    let forced = &rig.notes[1];
    assert!((forced.token.logprob.unwrap().exp() - 0.25).abs() < 1e-6);
    let top: Vec<_> = forced
        .top
        .iter()
        .map(|c| (&c.bytes[..], c.allowed))
        .collect();
    assert_eq!(top, [(&b"a"[..], false), (&b"b"[..], true)]);
    assert_eq!(rig.notes[3].token.logprob, None);
    assert!(
        rig.refusal(json!({ "topTokens": 21 }))
            .contains("at most 20")
    );
}

#[test]
fn a_stride_only_makes_more_steps_of_the_prompt() {
    let request = json!({ "prompt": "0123456789".repeat(5), "maxTokens": 1 });
    let runs = [usize::MAX, 8].map(|stride| {
        let mut rig = Rig::new();
        rig.engine.set_stride(stride, 0);
        let result = rig
            .try_run(request.clone(), crate::script::saying("x", 1))
            .unwrap();
        (result, rig.rows_run(), rig.steps_run())
    });
    assert_eq!((&runs[0].0, runs[0].1), (&runs[1].0, runs[1].1));
    assert_eq!([runs[0].2, runs[1].2], [1, runs[0].1.div_ceil(8)]);
}
