//! Keeps the codes of Rust, of TypeScript and of the manual in step.
#![cfg(test)]

use std::collections::BTreeSet;

const RUST: &str = include_str!("../src/lib.rs");
const TYPESCRIPT: &str = include_str!("../../../web/ts/error.ts");
const MANUAL: &str = include_str!("../../../docs/errors.md");
/// These never pass through Rust.
const ONLY_IN_JAVASCRIPT: [&str; 4] = [
    "disposed",
    "server_failed",
    "validation_failed",
    "worker_failed",
];

/// The quoted words between two marks.
fn quoted<'a>(source: &'a str, from: &str, to: &str) -> BTreeSet<&'a str> {
    let (_, rest) = source.split_once(from).unwrap();
    let (part, _) = rest.split_once(to).unwrap();
    part.split('"').skip(1).step_by(2).collect()
}

#[test]
fn every_code_has_a_type_and_a_row_that_says_what_to_do() {
    // The compiler holds this match to the enum.
    let mut codes = quoted(RUST, "pub fn as_str", "}");
    assert!(codes.contains("internal"));
    codes.extend(ONLY_IN_JAVASCRIPT);
    assert_eq!(quoted(TYPESCRIPT, "type ErrorCode", ";"), codes);

    let rows = MANUAL.lines().filter_map(|line| line.strip_prefix("| `"));
    let documented = rows.map(|row| {
        let cells: Vec<_> = row.split_terminator('|').map(str::trim).collect();
        assert!(cells.len() == 3 && !cells.contains(&""), "{row}");
        cells[0].trim_end_matches('`')
    });
    assert_eq!(documented.collect::<BTreeSet<_>>(), codes);
}
