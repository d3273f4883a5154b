//! Every size limit. All but those on ambiguity and on a way out apply while a constraint compiles.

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
/// The least number of items or keys, where they must all differ.
pub(crate) const DISTINCT_TEXTS: u32 = 50_000;
/// Names in an `enum` of keys that a negated schema bears on.
pub(crate) const LISTED_KEYS: usize = 100;
/// The places that are tried for a way to make an item differ from those before it.
pub(crate) const WAY_OUT_STEPS: usize = 1 << 12;
/// The parser's steps for one byte under a Lark or GBNF grammar, beyond [`STEPS_PER_SYMBOL`] for
/// each of its symbols. Only a text with hundreds of readings at once takes so many.
pub(crate) const STEPS_PER_BYTE: usize = 1 << 15;
pub(crate) const STEPS_PER_SYMBOL: usize = 64;
/// How many times as many steps one mask may take, for all the tokens that it tries.
pub(crate) const BYTES_PER_MASK: usize = 256;
/// What a reading counts for if it is kept, since it then takes memory and a part in each mask.
pub(crate) const STEPS_PER_READING: usize = 8;

/// The error for `what` being past a limit.
pub(crate) fn too_large(what: &str) -> Error {
    Code::ConstraintTooLarge.error(format!("{what}; simplify or split the constraint"))
}

pub(crate) fn shortest_too_long() -> Error {
    too_large(&format!(
        "some part has no text shorter than {SHORTEST_TEXT} bytes"
    ))
}
