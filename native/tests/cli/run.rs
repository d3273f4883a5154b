//! `tokenrail run` and its flags, on the tiny models.

use std::{fs, io};

use serde_json::{Value, json};

use crate::records::{Case, Record};
use crate::support::{
    Program, SHARDED, Scratch, TINY, fixture, gpu, provided, run, saved_forms, script, tokenrail,
};

fn tiny(flags: &str) -> Program {
    run(fixture(TINY)).words(flags)
}

fn text(flags: &str) -> String {
    tiny("--max-tokens 24").words(flags).succeeds().stdout
}

#[test]
fn the_greedy_reply_is_that_of_transformers_on_every_back_end() {
    let on = |backend| tokenrail("run --backend").arg(backend).arg(fixture(TINY));
    Case::tiny().check(on("auto"));
    Case::tiny().check(on("cpu"));
    if gpu().is_some() {
        Case::tiny().check(on("wgpu"));
    }
}

#[test]
fn a_raw_prompt_from_stdin_is_continued_as_it_is() {
    let case = Case::tiny();
    for prompt in saved_forms(&case.chatml()) {
        let run = tokenrail("run --backend cpu --raw --max-tokens 32").arg(fixture(TINY));
        let printed = run.arg("-").stdin(prompt).succeeds();
        assert_eq!(printed.stdout, format!("{}\n", case.greedy_text));
        assert!(printed.stderr.contains("token limit, after 32 tokens"));
    }
}

#[test]
fn a_safetensors_file_stands_for_its_folder() {
    let shard = fixture(SHARDED).join("model-00002-of-00002.safetensors");
    let result = run(shard).words("--json --max-tokens 32").succeeds().json();
    assert_eq!(result["text"], Record::of(SHARDED).cases[0].greedy_text);

    let model = Scratch::with_copy_of(TINY);
    fs::rename(
        model.join("model.safetensors"),
        model.join("tuned.safetensors"),
    )
    .unwrap();
    model.write("model.safetensors", "other weights");
    Case::tiny().check(tokenrail("run --backend cpu").arg(model.join("tuned.safetensors")));
}

#[test]
fn a_seed_repeats_a_reply_and_no_seed_does_not() {
    assert_eq!(
        text("--temperature 2 --seed 7"),
        text("--temperature 2 --seed 7")
    );
    assert_ne!(
        text("--temperature 2 --seed 7"),
        text("--temperature 2 --seed 8")
    );
    // The bias keeps the replies from ending early, and so from being equal by chance.
    let unseeded = || text("--temperature 2 --logit-bias 2=-99 --logit-bias 0=-99");
    assert_ne!(unseeded(), unseeded());
}

#[test]
fn each_sampling_flag_reaches_the_sampler() {
    let greedy = text("");
    for narrowest in ["--top-k 1", "--top-p 0", "--min-p 1"] {
        assert_eq!(text(&format!("--temperature 5 {narrowest}")), greedy);
    }
    assert!(greedy.starts_with("temtem"));
    for penalty in [
        "--repeat-penalty 9",
        "--presence-penalty 9",
        "--frequency-penalty 9",
    ] {
        let reply = text(penalty);
        assert!(
            reply.starts_with("tem") && !reply.starts_with("temtem"),
            "{reply}"
        );
    }
    assert_eq!(text("--presence-penalty -99"), "tem".repeat(24) + "\n");
    assert_eq!(text("--logit-bias 3=99"), "!".repeat(24) + "\n");
    assert_eq!(text("--stop unseen --stop m+"), "tem".repeat(9) + "te\n");
}

#[test]
fn a_schema_file_works_however_it_was_saved() {
    let scratch = Scratch::new();
    let schema = json!({ "const": { "é": [true, null] } });
    for form in saved_forms(&format!("{schema:#}\n")) {
        let schema_file = scratch.write("schema.json", form);
        let printed = tiny("--json --schema").arg(schema_file).succeeds();
        assert_eq!(printed.json()["value"], schema["const"]);
        assert_eq!(printed.json()["finishReason"], "stop");
        assert_eq!(printed.stderr, "");
    }
}

#[test]
fn a_prefill_is_the_start_of_the_reply() {
    assert_eq!(text("--prefill ha --regex cod|hake"), "hake\n");
    assert_eq!(text("--prefill c --regex cod|hake"), "cod\n");
}

#[test]
fn a_regex_shapes_the_reply() {
    let reply = text("--regex -[0-9]{3}é");
    let digits = reply
        .strip_prefix('-')
        .unwrap()
        .strip_suffix("é\n")
        .unwrap();
    assert!(
        digits.len() == 3 && digits.parse::<u32>().is_ok(),
        "{reply}"
    );
}

#[test]
fn a_tool_call_prints_as_a_line_of_json() {
    let (scratch, tools) = (
        Scratch::new(),
        fs::read_to_string(fixture("tools.json")).unwrap(),
    );
    let wrapped = format!(r#"{{"tools": {tools}}}"#).into_bytes();
    for form in saved_forms(&tools).into_iter().chain([wrapped]) {
        let run = tiny("--tool-choice set_lamp --tools").arg(scratch.write("tools.json", form));
        let call: Value = run.succeeds().json();
        assert_eq!(call["name"], "set_lamp");
        assert!(
            call["id"].is_string() && call["arguments"]["on"].is_boolean(),
            "{call}"
        );
    }
    let run = tiny("--json --max-tokens 8 --tool-choice none --tools").arg(fixture("tools.json"));
    assert_eq!(run.succeeds().json()["toolCalls"], json!([]));
}

#[test]
fn a_call_that_the_limit_cut_short_is_printed_only_if_asked_for() {
    // The bias makes the model write exclamation marks for ever.
    let endless = |flags| {
        let run = tiny("--logit-bias 3=99 --max-tokens 90 --tool-choice get_weather --tools");
        run.arg(fixture("tools.json")).words(flags)
    };
    let default = endless("").succeeds();
    assert!(default.stdout.is_empty() && default.stderr.contains("\"get_weather\" was left out"));
    let result = endless("--json").succeeds().json();
    assert_eq!(result["toolCalls"], json!([]));
    assert_eq!(result["forcedCalls"][0]["name"], "get_weather");

    let closed = endless("--on-limit close").succeeds();
    let call = closed.json();
    assert!(
        call["arguments"]["city"].as_str().unwrap().ends_with("!!"),
        "{call}"
    );
    assert_eq!(call["forced"][0], "/arguments/city");
    assert!(closed.stderr.contains("token limit") && closed.stderr.contains("/0/arguments/city"));

    assert_eq!(endless("--on-limit truncate").succeeds().stdout, "");
    endless("--on-limit error").fails("limit_reached", &[]);
}

#[test]
fn each_guard_flag_reaches_the_engine() {
    let endless = |flags| {
        tiny("--json --logit-bias 3=99 --max-tokens 40")
            .words(flags)
            .succeeds()
    };
    let looped = endless("--loop-limit 20");
    assert_eq!(looped.json()["finishReason"], "loop");
    assert!(looped.stderr.contains("repeating itself"));

    assert_eq!(text("--regex 7{1,3}"), "7\n");
    assert_eq!(
        text("--regex 7{1,3} --no-stop-when-done --logit-bias 2=-99"),
        "777\n"
    );
}

#[test]
fn reasoning_goes_to_stderr() {
    let model = Scratch::with_copy_of(TINY);
    let template = "{# </think> #}{{ messages[0].content }}<think>";
    model.write("chat_template.jinja", template);
    let run = run(model.path()).words("--logit-bias 3=99 --reasoning-budget 5 --regex done");
    let printed = run.succeeds();
    assert_eq!((&*printed.stdout, &*printed.stderr), ("done\n", "!!!!!\n"));
}

#[test]
#[cfg(unix)]
fn escape_sequences_reach_a_pipe_but_not_a_terminal() {
    let run = || tiny(r"--regex a\x1b\[2J\x{9b}b");
    assert_eq!(run().succeeds().stdout, "a\x1b[2J\u{9b}b\n");

    let Some(python) = provided("PYTHON") else {
        return;
    };
    let in_terminal = |run| script(&python, "in_terminal.py").around(&run).succeeds();
    assert_eq!(in_terminal(run()).stdout, "a\\u001b[2J\\u009bb\r\n");
    assert_eq!(
        in_terminal(run().arg("--json")).json()["text"],
        "a\x1b[2J\u{9b}b"
    );
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut run = tiny("");
    run.0.stdout(writer);
    assert_eq!(run.exits(141).stderr, "");
}

#[test]
fn a_grammar_file_works_however_it_was_saved() {
    let scratch = Scratch::new();
    for (name, grammar) in [
        ("reply.lark", "start: word \"!\"\nword: \"oué\"\n"),
        ("reply.gbnf", "root ::= word \"!\"\nword ::= \"oué\"\n"),
    ] {
        for form in saved_forms(grammar) {
            let printed = tiny("--grammar").arg(scratch.write(name, form)).succeeds();
            assert_eq!(printed.stdout, "oué!\n");
        }
    }
}

#[test]
fn json_stays_on_one_line_whatever_layout_the_model_chose() {
    let scratch = Scratch::new();
    let newline = tokenrail("tokenize")
        .arg(fixture(TINY))
        .stdin("\n")
        .succeeds()
        .json();
    let run = tiny(&format!("--json --logit-bias {}=100 --schema", newline[0]));
    let printed = run
        .arg(scratch.write("schema.json", r#"{"const": [1]}"#))
        .succeeds();
    assert!(printed.json()["text"].as_str().unwrap().contains('\n'));
    assert_eq!(printed.json()["value"], json!([1]));
    assert_eq!(printed.stdout.lines().count(), 1);
}

#[test]
fn an_output_matrix_in_the_file_is_used_even_if_the_configuration_ties_it() {
    let scratch = Scratch::with_copy_of(SHARDED);
    scratch.edit_json("config.json", |config| {
        config["tie_word_embeddings"] = json!(true)
    });
    Record::of(SHARDED).cases[0].check(tokenrail("run --backend cpu").arg(scratch.path()));
}

#[test]
fn every_end_token_survives_conversion() {
    let scratch = Scratch::with_copy_of(TINY);
    scratch.edit_json("config.json", |config| {
        config["eos_token_id"] = json!([2, 60, 61, 62, 63])
    });
    let run = run(scratch.convert(scratch.path(), "F32")).words("--json --logit-bias 63=100");
    assert_eq!(run.succeeds().json()["usage"]["completionTokens"], 1);
}
