use serde_json::{Value, json};
use tokenrail_engine::Code;

use crate::script::{Rig, calls, saying, tools};
use crate::syntaxes::{FAMILIES, family_rig};

/// The result, and how many forward passes it took after the prompt.
fn run(rig: &mut Rig, mut request: Value, drafting: bool, text: &str) -> (Value, usize) {
    request["drafting"] = json!(drafting);
    let mut run = || {
        rig.try_run(request.clone(), saying(text, usize::MAX))
            .unwrap()
    };
    run();
    (run(), rig.steps_run())
}

fn asking(question: &str) -> Value {
    json!([{ "role": "user", "content": question }])
}

#[test]
fn a_call_in_any_syntax_takes_few_passes_and_is_the_same() {
    for (evidence, markers, reply) in FAMILIES {
        let arguments = r#"{"city": "[ARGS] </tool_call>"}"#;
        let reply = reply
            .replace("{ARGS}", arguments)
            .replace(" ARGS", &format!(" {arguments}"));
        let reply = reply.replace("[ARGS] </tool_call>", "Rio De Janeiro");
        let request = json!({ "tools": tools(), "messages": asking("Is Rio De Janeiro hot?") });
        let mut rig = family_rig(evidence, markers);
        let (plain, plain_passes) = run(&mut rig, request.clone(), false, &reply);
        let (drafted, passes) = run(&mut rig, request, true, &reply);
        assert_eq!(calls(&drafted), calls(&plain));
        assert_eq!(
            calls(&plain).as_array().unwrap().last().unwrap()[1]["city"],
            "Rio De Janeiro"
        );
        assert!(
            passes * 3 < plain_passes * 2,
            "{passes} and {plain_passes} for {reply}"
        );
    }
}

#[test]
fn a_wrong_guess_changes_nothing() {
    let passage = "the quick brown fox jumps over the lazy dog and the sleepy cat";
    let reply = "the quick brown fox jumps over the moon, and the quick brown fox jumps off it";
    for temperature in [0, 1] {
        let request =
            json!({ "messages": asking(passage), "temperature": temperature, "maxTokens": 99 });
        let mut rig = Rig::new();
        let (plain, plain_passes) = run(&mut rig, request.clone(), false, reply);
        let rows = rig.rows_run();
        let (drafted, passes) = run(&mut rig, request, true, reply);
        assert_eq!(drafted, plain);
        if temperature == 0 {
            assert_eq!(plain["text"], reply);
            assert!(
                passes < plain_passes && rig.rows_run() > rows,
                "some guesses must fail"
            );
        }
    }
}

#[test]
fn a_wrong_guess_that_is_too_ambiguous_fails_no_request() {
    let splits = Vec::from_iter((2..30).map(|parts| "run ".repeat(parts))).join("| ");
    let grammar = format!("root ::= [0-9]+ (run | \"b\")\nrun ::= {splits}| \"a\"");
    let digits = String::from_iter((100..123).map(|number| number.to_string()));
    let [guessed, reply] = ["a".repeat(60), "b".into()].map(|end| format!("{digits}{end}"));
    let request = json!({ "prompt": guessed, "gbnf": grammar, "stopWhenDone": false });
    let mut rig = Rig::new();
    let refusal = rig.try_run(request.clone(), saying(&guessed, 1));
    assert_eq!(refusal.unwrap_err().code(), Code::ConstraintTooLarge);
    assert_eq!(
        rig.try_run(request, saying(&reply, 1)).unwrap()["text"],
        reply
    );
}

#[test]
fn forced_text_needs_no_pass_and_is_tokenised_as_a_prompt_would_be() {
    let text = "the weather in the city";
    let mut rig = Rig::new();
    let as_prompt = rig.run(json!({ "prompt": text, "maxTokens": 1 }), "");
    let result = rig
        .try_run(json!({ "regex": text }), saying(text, 1))
        .unwrap();
    assert_eq!(rig.steps_run(), 0);
    assert_eq!([&result["text"], &result["finishReason"]], [text, "stop"]);
    assert_eq!(
        result["usage"]["completionTokens"],
        as_prompt["usage"]["promptTokens"]
    );
}

#[test]
fn forced_text_may_be_longer_than_a_batch_and_end_within_a_character() {
    let request = json!({ "regex": "\u{1}{700}(é|è)" });
    let text = format!("{}è", "\u{1}".repeat(700));
    let mut rig = Rig::new();
    assert_eq!(rig.run(request, &text)["text"], text);
    assert!(rig.steps_run() < 12);
}
