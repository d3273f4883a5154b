//! Compiles JSON Schemas, regexes and Lark or GBNF grammars, and says which tokens may come next.
//!
//! Masks are *sound*: whatever they let finish is valid. They are *live*: every token that they
//! allow leaves a way to finish. What can't be enforced in that way is refused when it is compiled,
//! and nothing can fail afterwards, but for a grammar of [rare ambiguity](Matcher::check_ambiguity).
//!
//! ```
//! use std::sync::Arc;
//! use tokenrail_grammar::{Grammar, Matcher, Vocabulary};
//!
//! let schema = serde_json::json!({"type": "array", "items": {"enum": ["up", "down"]}});
//! let grammar = Arc::new(Grammar::json_schema(&schema)?);
//! let mut matcher = Matcher::new(grammar, Arc::new(Vocabulary::bytes()));
//!
//! assert!(matcher.advance_bytes(br#"["up", "d"#));
//! let allowed: u32 = matcher.mask().iter().map(|word| word.count_ones()).sum();
//! assert_eq!(allowed, 1);
//! assert!(matcher.advance(u32::from(b'o')));
//! # Ok::<(), tokenrail_error::Error>(())
//! ```
//!
//! # How it works
//!
//! Each front end lowers to one form (`ir`): rules that read *lexemes*, which are automata over
//! bytes. Lengths, counts and the keys seen so far are kept in counters and sets beside the
//! automata, so a bound of a million costs no more than a bound of ten.
//!
//! The matcher is an Earley parser over lazy DFAs. All that it works out goes into one cache, which
//! is emptied when it is full, so running out costs time and never the request. A mask is mostly
//! put together from what the vocabulary does within each lexeme, which is remembered for each DFA
//! state. The parser sees only the few tokens that cross from one lexeme into the next.

mod automaton;
mod collections;
mod ebnf;
mod grammar;
mod ir;
mod limits;
mod matcher;
mod notation;
mod regex;
mod schema;
mod vocabulary;

pub use grammar::{Grammar, GrammarBuilder, Rule};
pub use matcher::{Matcher, Snapshot};
pub use notation::python::python_arguments;
pub use notation::{Notation, Reader};
pub use schema::{JsonOptions, is_passage};
pub use vocabulary::Vocabulary;
