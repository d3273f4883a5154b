//! Reads a grammar's source from left to right, and knows its place for errors.

use std::fmt;

use tokenrail_error::{Code, Error, Result};

use super::Times;
use crate::limits::{NESTING, too_large};

/// A place in a source, as the text before it. Lines are counted only if it is shown.
#[derive(Clone, Copy)]
pub(super) struct Place<'a>(&'a str);

impl Place<'_> {
    pub fn invalid(self, message: impl Into<String>) -> Error {
        self.of(Code::ConstraintInvalid.error(message))
    }

    pub fn unsupported(self, message: impl Into<String>) -> Error {
        self.of(Code::ConstraintUnsupported.error(message))
    }

    /// Makes this the place of an error.
    pub fn of(self, error: Error) -> Error {
        let (line, column) = self.line_and_column();
        error.at_line(line, column)
    }

    fn line_and_column(self) -> (usize, usize) {
        let line = self.0.rsplit('\n').next().unwrap_or_default();
        (self.0.split('\n').count(), line.chars().count() + 1)
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, column) = self.line_and_column();
        write!(f, "line {line}, column {column}")
    }
}

#[derive(Clone)]
pub(super) struct Scanner<'a> {
    source: &'a str,
    pub rest: &'a str,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a str) -> Self {
        let source = source.trim_start_matches('\u{feff}');
        Self {
            source,
            rest: source,
            depth: 0,
        }
    }

    pub fn place(&self) -> Place<'a> {
        Place(&self.source[..self.source.len() - self.rest.len()])
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    pub fn expect(&mut self, prefix: &str) -> Result<()> {
        if self.eat(prefix) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{prefix}`")))
        }
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        self.place().invalid(match self.rest.chars().next() {
            Some(found) => format!("expected {wanted}, found {found:?}"),
            None => format!("expected {wanted}, but the grammar ends"),
        })
    }

    /// The next character of something that `closer` must end.
    pub fn next_before(&mut self, closer: &str) -> Result<char> {
        let next = self
            .rest
            .chars()
            .next()
            .ok_or_else(|| self.unexpected(&format!("a closing `{closer}`")))?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(
            self.rest
                .find(|next| !wanted(next))
                .unwrap_or(self.rest.len()),
        );
        self.rest = rest;
        taken
    }

    pub fn skip_line(&mut self) {
        self.take_while(|next| next != '\n' && next != '\r');
    }

    pub fn count(&mut self) -> Result<u32> {
        match self.take_while(|next| next.is_ascii_digit()) {
            "" => Err(self.unexpected("a count")),
            digits => digits
                .parse()
                .map_err(|_| self.place().of(too_large("the count is too large"))),
        }
    }

    pub fn times(&self, min: u32, max: Option<u32>) -> Result<Times> {
        match max.is_some_and(|max| max < min) {
            true => Err(self
                .place()
                .invalid("the repetition's minimum is above its maximum")),
            false => Ok(Times { min, max }),
        }
    }

    pub fn repetition_sign(&mut self) -> Option<Times> {
        Times::SIGNS
            .into_iter()
            .find(|(sign, _)| self.eat(sign))
            .map(|(_, times)| times)
    }

    /// Reads the escapes that both notations have, after the backslash.
    pub fn common_escape(&mut self) -> Result<Option<char>> {
        for (letter, length) in [("x", 2), ("u", 4), ("U", 8)] {
            if self.eat(letter) {
                let digits = self
                    .rest
                    .get(..length)
                    .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
                let character =
                    digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
                let character = character.ok_or_else(|| {
                    self.unexpected(&format!("a character in {length} hexadecimal digits"))
                })?;
                self.rest = &self.rest[length..];
                return Ok(Some(character));
            }
        }
        let escapes = [
            ("n", '\n'),
            ("r", '\r'),
            ("t", '\t'),
            ("\\", '\\'),
            ("\"", '"'),
        ];
        Ok(escapes
            .into_iter()
            .find(|(letter, _)| self.eat(letter))
            .map(|(_, character)| character))
    }

    /// Parses something one level deeper.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= NESTING {
            return Err((self.place()).of(too_large(&format!(
                "brackets nest more than {NESTING} deep"
            ))));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }
}
