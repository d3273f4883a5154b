//! `chat`, shell completions and Ctrl-C.

use serde_json::json;
use tokenrail_cpu::CpuBackend;

use crate::engines::{load, reply};
use crate::support::{Program, TINY, fixture, tokenrail};

fn chat(lines: &str) -> Program {
    let chat = tokenrail("chat --backend cpu --threads 1 --max-tokens 6");
    chat.arg(fixture(TINY)).stdin(lines)
}

#[test]
fn a_chat_remembers_its_turns_until_told_not_to() {
    let mut engine = load(&fixture(TINY), |plan| {
        Box::new(CpuBackend::new(plan, 1).unwrap())
    });
    let mut answer = |said: &[&str]| {
        let turns = ["user", "assistant"].iter().cycle().zip(said);
        let messages: Vec<_> = turns
            .map(|(role, text)| json!({ "role": role, "content": text }))
            .collect();
        let result = reply(
            &mut engine,
            &json!({ "messages": messages, "maxTokens": 6 }),
        )
        .unwrap();
        result["text"].as_str().unwrap().to_owned()
    };
    let first = answer(&["Hello"]);
    let (second, alone) = (answer(&["Hello", &first, "Why?"]), answer(&["Why?"]));
    assert_ne!(second, alone);
    let printed =
        chat("\u{feff}Hello\r\n\nWhy?\n/undo\nWhy?\n/clear\nWhy?\n/exit\nHello\n").succeeds();
    let line = |text: &String| format!("{}\n", text.strip_suffix('\n').unwrap_or(text));
    assert_eq!(
        printed.stdout,
        [&first, &second, &second, &alone].map(line).concat()
    );
}

#[test]
fn a_chat_outlives_its_context() {
    let lines = format!("{}{}\nHello\n", "Hello there\n".repeat(12), "1".repeat(300));
    let stderr = chat(&lines).words("--context 200").succeeds().stderr;
    assert!(stderr.contains("oldest turns are forgotten") && stderr.contains("context_exceeded"));
    assert_eq!(stderr.matches("ended at the token limit").count(), 13);
    let strict = chat(&lines).words("--context 200 --on-overflow error");
    let stderr = strict.succeeds().stderr;
    assert!(!stderr.contains("forgotten") && stderr.matches("context_exceeded").count() > 2);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = tokenrail("completions").arg(shell).succeeds().stdout;
        assert!(
            script.contains("serve") && script.contains("allow-origin"),
            "{shell}"
        );
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_a_reply_with_its_line() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let mut run = crate::support::run(fixture(TINY)).words("--loop-limit 0 --logit-bias 2=-100");
    let mut child = run.0.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let id = child.id().to_string();
    Command::new("kill").args(["-INT", &id]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), output.stdout.last()),
        (Some(130), Some(&b'\n'))
    );
}
