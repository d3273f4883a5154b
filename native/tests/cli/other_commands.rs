//! `match`, `tokenize`, `prefixes` and `selftest`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;
use tokenrail_test_support::json_lines;

use crate::records::Case;
use crate::support::{Scratch, TINY, fixture, saved_forms, tokenrail};

const LINES: &str = r#"{"kind": "regex", "source": "é+", "texts": ["éé", "e", ""]}

{"kind": "regex", "source": "(", "texts": []}
not JSON
{"kind": "json_schema", "source": {"type": "integer"}, "texts": ["1.5", "-12"]}
"#;

#[test]
fn match_answers_each_line_with_or_without_a_model() {
    let with_model = tokenrail("match --model").arg(fixture(TINY)).stdin(LINES);
    let without = saved_forms(LINES).map(|lines| tokenrail("match").stdin(lines));
    for command in without.into_iter().chain([with_model]) {
        let printed = command.succeeds().stdout;
        let answers = json_lines(&printed);
        assert_eq!(answers.len(), 4, "{printed}");
        assert_eq!(answers[0], json!({ "matches": [true, false, false] }));
        assert_eq!(answers[1]["error"]["code"], "constraint_invalid");
        assert_eq!(answers[2]["error"]["code"], "invalid_request");
        assert_eq!(answers[3], json!({ "matches": [false, true] }));
    }
}

#[test]
fn match_answers_before_stdin_ends_and_survives_bad_bytes() {
    let mut command = tokenrail("match").0;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    stdin.write_all(b"caf\xe9 noir\n").unwrap();
    assert!(answers.next().unwrap().unwrap().contains("not UTF-8"));
    writeln!(
        stdin,
        r#"{{"kind": "regex", "source": "a", "texts": ["a"]}}"#
    )
    .unwrap();
    assert_eq!(answers.next().unwrap().unwrap(), r#"{"matches":[true]}"#);
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn tokenize_gives_the_ids_of_transformers_and_needs_no_weights() {
    let (case, folder) = (Case::tiny(), Scratch::with_copy_of(TINY));
    let gguf = folder.convert(folder.path(), "Q8_0");
    std::fs::remove_file(folder.join("model.safetensors")).unwrap();
    for model in [folder.path(), &gguf] {
        let ids = |text: &str| {
            tokenrail("tokenize")
                .arg(model)
                .stdin(text)
                .succeeds()
                .json()
        };
        assert_eq!(ids(&case.chatml()), json!(case.prompt));
        assert_eq!(ids(""), json!([]));
        assert_ne!(ids("a\r\nb"), ids("a\nb"));
    }
}

#[test]
fn selftest_reports_each_case() {
    let printed = tokenrail("selftest --backend cpu").succeeds().stdout;
    let passed = printed
        .lines()
        .filter(|line| line.starts_with("ok "))
        .count();
    assert!(
        passed > 10 && printed.ends_with(&format!("All {passed} cases passed\n")),
        "{printed}"
    );
}

#[cfg(unix)]
#[test]
fn a_tilde_in_the_cache_folder_is_the_home_folder() {
    let home = Scratch::new();
    let listing = tokenrail("prefixes").env("HOME", home.path());
    let stderr = listing.env("XDG_CACHE_HOME", "~/caches").succeeds().stderr;
    let folder = home.join("caches/tokenrail").display().to_string();
    assert!(stderr.contains(&folder), "{stderr}");
}
