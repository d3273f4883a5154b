//! Pre-tokenizer regexes, run without backtracking.
//!
//! Nearly all of them hold one look-ahead, `\s+(?!\S)`: a run of white space, less its last
//! character if something follows. A backtracking engine needs stack as deep as the run. Here that
//! alternative becomes two plain ones, and a lazy DFA says which alternative matched.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};
use regex_syntax::ast::{self, Ast};
use tokenrail_error::{Code, Result};

use super::description::{quoted, unsupported};

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_NFA_BYTES: usize = 2 << 20;

/// Real patterns read each byte of the text two or three times.
const MAX_READS_PER_BYTE: u64 = 64;

#[derive(Clone, Copy)]
enum Take {
    All,
    AllButLast,
    /// No match can start in this text, so the search goes on after it.
    Nothing,
}

pub(super) struct Pattern {
    dfa: DFA,
    /// Those not in use. A scan takes one, so that a long text holds up no other thread.
    caches: Mutex<Vec<Cache>>,
    /// What to make of each of the DFA's alternatives.
    takes: Vec<Take>,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self> {
        let refuse = |why| unsupported(format!("the split pattern {}, {why},", quoted(source)));
        if source.len() > MAX_PATTERN_BYTES {
            return Err(refuse("which is too long"));
        }
        let (alternatives, takes): (Vec<_>, Vec<_>) = alternatives(source).into_iter().unzip();
        if !alternatives.iter().all(|each| is_plain(each)) {
            return Err(refuse("which is malformed or needs backtracking"));
        }
        let nfa = thompson::Config::new()
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_NFA_BYTES));
        // These patterns are written for Oniguruma, whose `^` and `$` match at every line.
        let dfa = DFA::builder()
            .syntax(syntax::Config::new().multi_line(true))
            .thompson(nfa)
            .build_many(&alternatives)
            .map_err(|_| refuse("which is too large or has an unknown class or boundary"))?;
        if dfa.get_nfa().has_empty() {
            return Err(refuse("which matches empty text"));
        }
        let caches = Mutex::default();
        Ok(Self { dfa, caches, takes })
    }

    /// Visits in order each match (`true`) and each stretch between matches (`false`).
    pub fn scan(
        &self,
        text: &str,
        visit: impl FnMut(Range<usize>, bool) -> Result<()>,
    ) -> Result<()> {
        let caches = || self.caches.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = caches().pop();
        let mut cache = spare.unwrap_or_else(|| self.dfa.create_cache());
        let scanned = self.scan_with(&mut cache, text, visit);
        caches().push(cache);
        scanned
    }

    fn scan_with(
        &self,
        cache: &mut Cache,
        text: &str,
        mut visit: impl FnMut(Range<usize>, bool) -> Result<()>,
    ) -> Result<()> {
        let mut reads_left = (text.len() as u64 + 1024) * MAX_READS_PER_BYTE;
        let (mut visited, mut start) = (0, 0);
        while start < text.len() {
            let found = self.match_at(cache, text, start, &mut reads_left);
            let (take, end) = found.ok_or_else(|| {
                Code::ModelUnsupported.error(
                    "the tokenizer's split pattern takes too long on this text; break up its long \
                     runs of similar characters",
                )
            })?;
            let end = match take {
                Take::All => end,
                Take::AllButLast => text.floor_char_boundary(end - 1),
                Take::Nothing => {
                    start = end;
                    continue;
                }
            };
            if visited < start {
                visit(visited..start, false)?;
            }
            visit(start..end, true)?;
            (visited, start) = (end, end);
        }
        if visited < text.len() {
            visit(visited..text.len(), false)?;
        }
        Ok(())
    }

    /// The preferred match at `start` and its end, or `None` once the reads run out.
    fn match_at(
        &self,
        cache: &mut Cache,
        text: &str,
        start: usize,
        reads_left: &mut u64,
    ) -> Option<(Take, usize)> {
        let input = Input::new(text).range(start..).anchored(Anchored::Yes);
        let mut state = self.dfa.start_state_forward(cache, &input).ok()?;
        let mut found = (Take::Nothing, text.ceil_char_boundary(start + 1));
        // The DFA reports a match one byte after its end.
        for end in start..=text.len() {
            *reads_left = reads_left.checked_sub(1)?;
            state = match text.as_bytes().get(end) {
                Some(&byte) => self.dfa.next_state(cache, state, byte).ok()?,
                None => self.dfa.next_eoi_state(cache, state).ok()?,
            };
            if state.is_match() {
                let alternative = self.dfa.match_pattern(cache, state, 0);
                found = (self.takes[alternative.as_usize()], end);
            } else if state.is_dead() {
                break;
            }
        }
        Some(found)
    }
}

fn alternatives(source: &str) -> Vec<(&str, Take)> {
    if source == r"\s+$" {
        // Trying this again at each character of a run would be quadratic.
        return vec![(source, Take::All), (r"\s+", Take::Nothing)];
    }
    match source.split_once(r"|\s+(?!\S)") {
        Some((before, after)) if after.is_empty() || after.starts_with('|') => {
            let mut all = vec![
                (before, Take::All),
                (r"\s+\z", Take::All),
                (r"\s\s+", Take::AllButLast),
            ];
            all.extend(after.strip_prefix('|').map(|rest| (rest, Take::All)));
            all
        }
        _ => vec![(source, Take::All)],
    }
}

/// Whether a pattern parses and has no possessive repeat, since `a?+` would be read as `(a?)+`.
fn is_plain(pattern: &str) -> bool {
    struct NoPossessive;
    impl ast::Visitor for NoPossessive {
        type Output = ();
        type Err = ();

        fn finish(self) -> std::result::Result<(), ()> {
            Ok(())
        }

        fn visit_pre(&mut self, node: &Ast) -> std::result::Result<(), ()> {
            match node {
                Ast::Repetition(outer) if matches!(*outer.ast, Ast::Repetition(_)) => Err(()),
                _ => Ok(()),
            }
        }
    }
    let parsed = ast::parse::Parser::new().parse(pattern);
    parsed.is_ok_and(|tree| ast::visit(&tree, NoPossessive).is_ok())
}
