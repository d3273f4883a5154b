//! The structure of a pattern: alternatives, groups, repetitions and assertions.

use regex_syntax::hir::{Capture, Class, ClassUnicode, Hir, HirKind, Repetition};
use tokenrail_error::{Code, Error, Result};

use super::escapes::{class_of, single};
use super::{Assertion, Usage};
use crate::limits::{AUTOMATON_EDGES, NESTING, too_large};

pub(super) struct Pattern {
    pub hir: Hir,
    pub assertions: Vec<Assertion>,
    pub has_lazy_repeat: bool,
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    multi_line: bool,
    dot_all: bool,
    verbose: bool,
}

pub(super) struct Parser<'a> {
    source: &'a str,
    pub rest: &'a str,
    pub usage: Usage,
    flags: Flags,
    depth: usize,
    /// Character ranges in the classes so far. One `\p{L}` is hundreds.
    ranges: usize,
    assertions: Vec<Assertion>,
    has_lazy_repeat: bool,
}

pub(super) fn parse(source: &str, usage: Usage) -> Result<Pattern> {
    let mut parser = Parser {
        source,
        rest: source,
        usage,
        flags: Flags::default(),
        depth: 0,
        ranges: 0,
        assertions: Vec::new(),
        has_lazy_repeat: false,
    };
    let parsed = parser.alternatives().and_then(|hir| match parser.rest {
        "" => Ok(hir),
        _ => Err(invalid(
            "this `)` closes nothing; write `\\)` for the character",
        )),
    });
    let hir = parsed.map_err(|error| error.at(parser.place()))?;
    Ok(Pattern {
        hir,
        assertions: parser.assertions,
        has_lazy_repeat: parser.has_lazy_repeat,
    })
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Code::ConstraintInvalid.error(message)
}

pub(super) fn unsupported(what: &str) -> Error {
    Code::ConstraintUnsupported.error(format!(
        "{what} can't be enforced; rewrite the pattern without it"
    ))
}

impl Parser<'_> {
    fn place(&self) -> String {
        let read = &self.source[..self.source.len() - self.rest.len()];
        format!("character {} of the pattern", read.chars().count().max(1))
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    pub fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn skip_comments(&mut self) {
        while self.flags.verbose {
            self.rest = self.rest.trim_ascii_start();
            if !self.eat("#") {
                break;
            }
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
        }
    }

    fn alternatives(&mut self) -> Result<Hir> {
        let (mut options, mut parts) = (Vec::new(), Vec::new());
        loop {
            self.skip_comments();
            if self.rest.is_empty() || self.rest.starts_with(')') {
                options.push(Hir::concat(parts));
                return Ok(Hir::alternation(options));
            }
            if self.eat("|") {
                options.push(Hir::concat(std::mem::take(&mut parts)));
            } else {
                let atom = self.atom()?;
                parts.push(self.repeated(atom)?);
            }
        }
    }

    fn repeated(&mut self, atom: Hir) -> Result<Hir> {
        self.skip_comments();
        let Some((min, max)) = self.quantifier()? else {
            return Ok(atom);
        };
        let greedy = !self.eat("?");
        if greedy && self.eat("+") {
            return Err(unsupported("a possessive quantifier"));
        }
        self.has_lazy_repeat |= !greedy;
        Ok(Hir::repetition(Repetition {
            min,
            max,
            greedy,
            sub: Box::new(atom),
        }))
    }

    fn quantifier(&mut self) -> Result<Option<(u32, Option<u32>)>> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(bounds));
            }
        }
        // A brace that doesn't start a count is an ordinary character.
        let Some(inside) = self.rest.strip_prefix('{') else {
            return Ok(None);
        };
        let after = inside.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
        let counts = &inside[..inside.len() - after.len()];
        let (min, max) = counts.split_once(',').unwrap_or((counts, counts));
        let lacks_min = min.is_empty() && (max.is_empty() || self.usage == Usage::Search);
        if !after.starts_with('}') || lacks_min || max.contains(',') {
            return Ok(None);
        }
        self.rest = &after[1..];
        let count = |digits: &str| match digits {
            "" => Ok(None),
            _ => digits
                .parse::<u32>()
                .map(Some)
                .map_err(|_| too_large("the repetition count is too large")),
        };
        let (min, max) = (count(min)?.unwrap_or(0), count(max)?);
        if max.is_some_and(|max| max < min) {
            return Err(invalid("the repetition's minimum is above its maximum"));
        }
        Ok(Some((min, max)))
    }

    fn atom(&mut self) -> Result<Hir> {
        if self.quantifier()?.is_some() {
            return Err(invalid(
                "there is nothing to repeat; put `\\` before the sign to match it",
            ));
        }
        let class = match self.next() {
            Some('(') => return self.group(),
            Some('^') => return Ok(self.anchor(Assertion::Start)),
            Some('$') => return Ok(self.anchor(Assertion::End)),
            Some('[') => self.class(self.flags.ignore_case)?,
            Some('.') => self.dot(),
            Some('\\') if self.eat("A") => return Ok(self.assert(Assertion::Start)),
            Some('\\') if self.eat("z") || self.eat("Z") => return Ok(self.assert(Assertion::End)),
            Some('\\') if self.eat("b") => return self.word_boundary(true),
            Some('\\') if self.eat("B") => return self.word_boundary(false),
            Some('\\') => self.escape()?.into_class(self.flags.ignore_case),
            Some(other) if self.flags.ignore_case => {
                let mut class = single(other);
                class.case_fold_simple();
                class
            }
            Some(other) => return Ok(Hir::literal(other.to_string().into_bytes())),
            None => return Err(invalid("the pattern ends too soon")),
        };
        self.ranges += class.ranges().len();
        if self.ranges > AUTOMATON_EDGES {
            return Err(too_large("the pattern has too many character classes"));
        }
        Ok(Hir::class(Class::Unicode(class)))
    }

    fn dot(&self) -> ClassUnicode {
        let mut class = match self.usage {
            _ if self.flags.dot_all => ClassUnicode::empty(),
            Usage::Terminal => single('\n'),
            _ => class_of(&[('\n', '\n'), ('\r', '\r'), ('\u{2028}', '\u{2029}')]),
        };
        class.negate();
        class
    }

    fn assert(&mut self, assertion: Assertion) -> Hir {
        self.assertions.push(assertion);
        Hir::capture(Capture {
            index: self.assertions.len() as u32,
            name: None,
            sub: Box::new(Hir::empty()),
        })
    }

    fn anchor(&mut self, anchor: Assertion) -> Hir {
        if !self.flags.multi_line {
            return self.assert(anchor);
        }
        let at_line_break = match anchor {
            Assertion::Start => Assertion::Behind {
                ascii: 1 << b'\n',
                beyond: false,
                negated: false,
            },
            _ => Assertion::Ahead {
                body: Hir::literal(*b"\n"),
                negated: false,
            },
        };
        Hir::alternation(vec![self.assert(anchor), self.assert(at_line_break)])
    }

    fn word_boundary(&mut self, wanted: bool) -> Result<Hir> {
        let word = Hir::class(Class::Unicode(self.shorthand('w')?));
        let mut options = Vec::new();
        for after_word in [true, false] {
            let behind = self.assert(behind(&word, !after_word)?);
            let ahead = self.assert(Assertion::Ahead {
                body: word.clone(),
                negated: after_word == wanted,
            });
            options.push(Hir::concat(vec![behind, ahead]));
        }
        Ok(Hir::alternation(options))
    }

    fn group(&mut self) -> Result<Hir> {
        let outer = self.flags;
        let look = ["?=", "?!", "?<=", "?<!"]
            .into_iter()
            .find(|opener| self.eat(opener));
        if look.is_none() && self.eat("?") && !self.group_header()? {
            return Ok(Hir::empty());
        }
        self.depth += 1;
        if self.depth > NESTING {
            return Err(too_large(&format!("groups nest more than {NESTING} deep")));
        }
        let body = self.alternatives()?;
        if !self.eat(")") {
            return Err(invalid("a `(` is never closed"));
        }
        self.depth -= 1;
        self.flags = outer;
        Ok(match look {
            None => body,
            Some(opener @ ("?=" | "?!")) => self.assert(Assertion::Ahead {
                body,
                negated: opener == "?!",
            }),
            Some(opener) => self.assert(behind(&body, opener == "?<!")?),
        })
    }

    /// Reads a name, a comment or flags after `(?`, and says whether a body follows.
    fn group_header(&mut self) -> Result<bool> {
        for (opener, closer) in [("<", '>'), ("P<", '>'), ("#", ')')] {
            if self.eat(opener) {
                let split = self.rest.split_once(closer);
                self.rest = split
                    .ok_or_else(|| invalid(format!("`{closer}` is missing")))?
                    .1;
                return Ok(closer == '>');
            }
        }
        let mut on = true;
        loop {
            match self.next() {
                Some(':') => return Ok(true),
                Some(')') => return Ok(false),
                Some('-') => on = false,
                Some('i') => self.flags.ignore_case = on,
                Some('m') => self.flags.multi_line = on,
                Some('s') => self.flags.dot_all = on,
                Some('x') => self.flags.verbose = on,
                Some('u') => {}
                Some('P') => return Err(unsupported("a backreference")),
                Some('>') => return Err(unsupported("an atomic group")),
                Some('(') => return Err(unsupported("a conditional group")),
                _ => {
                    return Err(invalid(
                        "unknown kind of group; the flags are i, m, s, u and x",
                    ));
                }
            }
        }
    }
}

/// A lookbehind for one character, which must not tell apart characters beyond ASCII.
fn behind(body: &Hir, negated: bool) -> Result<Assertion> {
    let refusal = || unsupported("a lookbehind or `\\b` that needs more than one ASCII character");
    let class = match body.kind() {
        HirKind::Class(Class::Unicode(class)) => class.clone(),
        HirKind::Literal(literal) if literal.0.len() == 1 => single(literal.0[0].into()),
        _ => return Err(refusal()),
    };
    let mut ascii = 0;
    let mut beyond = false;
    for range in class.ranges() {
        for byte in range.start() as u32..=(range.end() as u32).min(0x7f) {
            ascii |= 1 << byte;
        }
        beyond = !range.end().is_ascii();
        if beyond && (range.start() > '\u{80}' || range.end() != char::MAX) {
            return Err(refusal());
        }
    }
    Ok(Assertion::Behind {
        ascii,
        beyond,
        negated,
    })
}
