//! Every size limit. All of them apply while a constraint compiles, and none afterwards.

use tokenrail_error::{Code, Error};

/// Edges in one automaton.
pub(crate) const AUTOMATON_EDGES: usize = 2_000_000;
/// Edges in all the automata of one grammar.
pub(crate) const GRAMMAR_EDGES: usize = 8_000_000;
/// Steps spent on building one automaton out of others.
pub(crate) const AUTOMATON_WORK: usize = 8_000_000;
/// Groups inside groups in a regex or grammar, and levels in a `const`.
pub(crate) const NESTING: usize = 64;
/// Combinators and references that apply to one JSON value, each inside the last.
pub(crate) const COMBINATOR_DEPTH: usize = 128;
/// Alternatives that one JSON value's schema may expand to.
pub(crate) const ALTERNATIVES: usize = 20_000;
/// Steps spent on expanding one schema.
pub(crate) const SCHEMA_WORK: usize = 40_000_000;
/// Bytes in the shortest text of any rule.
pub(crate) const SHORTEST_TEXT: u64 = 1 << 24;

/// The error for `what` being past a limit.
pub(crate) fn too_large(what: &str) -> Error {
    Code::ConstraintTooLarge.error(format!("{what}; simplify or split the constraint"))
}

pub(crate) fn shortest_too_long() -> Error {
    too_large(&format!(
        "some part has no text shorter than {SHORTEST_TEXT} bytes"
    ))
}
