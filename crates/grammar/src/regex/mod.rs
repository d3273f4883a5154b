//! Regular expressions: source, then `regex-syntax`'s HIR, then `regex-automata`'s Thompson NFA,
//! then an [`Nfa`] from which the assertions have been compiled away.
//!
//! The parser is ours because the patterns that people bring are ECMA-262's or Python's, with
//! lookarounds that `regex-syntax` refuses and classes that it would read differently.

mod assertions;
mod escapes;
mod parser;

use std::cell::OnceCell;

use regex_automata::nfa::thompson;
use regex_syntax::hir::{Dot, Hir, Repetition};
use tokenrail_error::Result;

use crate::automaton::Nfa;
use crate::limits::too_large;

/// The most memory that one Thompson NFA may take.
const THOMPSON_BYTES: usize = 32 << 20;

/// How a pattern is read and matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    /// ECMA-262, matching the whole text.
    Whole,
    /// ECMA-262, matching anywhere in the text.
    Search,
    /// Python's dialect, matching one terminal among others, whose text it may not look at.
    Terminal,
}

/// A test that reads nothing. In HIR it stands as an empty capture group, numbered one more than
/// its index.
enum Assertion {
    Start,
    End,
    Ahead {
        body: Hir,
        negated: bool,
    },
    /// Tests the byte before: bit `n` of `ascii` for byte `n`, and `beyond` for all the others.
    Behind {
        ascii: u128,
        beyond: bool,
        negated: bool,
    },
}

/// Compiles patterns, keeping the Thompson compiler's large tables from one to the next.
#[derive(Default)]
pub(crate) struct RegexCompiler(OnceCell<thompson::Compiler>);

impl RegexCompiler {
    pub fn compile(&self, source: &str, usage: Usage) -> Result<Nfa> {
        let pattern = parser::parse(source, usage)?;
        let hir = match usage {
            Usage::Search => Hir::concat(vec![any_text(), pattern.hir, any_text()]),
            _ => pattern.hir,
        };
        let nfa = assertions::compile(self, &hir, &pattern.assertions, usage)?;
        if usage == Usage::Terminal && pattern.has_lazy_repeat {
            nfa.preferred_matches()
        } else {
            Ok(nfa)
        }
    }

    /// Compiles HIR that holds no captures or assertions.
    pub fn compile_hir(&self, hir: &Hir) -> Result<Nfa> {
        assertions::compile(self, hir, &[], Usage::Whole)
    }

    fn thompson(&self, hir: &Hir) -> Result<thompson::NFA> {
        let compiler = self.0.get_or_init(|| {
            let mut compiler = thompson::Compiler::new();
            compiler.configure(thompson::Config::new().nfa_size_limit(Some(THOMPSON_BYTES)));
            compiler
        });
        compiler
            .build_from_hir(hir)
            .map_err(|_| too_large("the pattern's repetitions unroll to too large an automaton"))
    }
}

/// Fails if `source` isn't a pattern that could be compiled, given room.
pub(crate) fn check(source: &str, usage: Usage) -> Result<()> {
    parser::parse(source, usage).map(drop)
}

pub(crate) fn repeat(sub: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition {
        min,
        max,
        greedy: true,
        sub: Box::new(sub),
    })
}

fn any_text() -> Hir {
    repeat(Hir::dot(Dot::AnyChar), 0, None)
}
