//! The characters of a pattern: escapes and bracketed classes.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};
use tokenrail_error::Result;

use super::Usage;
use super::parser::{Parser, invalid, unsupported};

const ECMA_SPACE: &[(char, char)] = &[
    ('\t', '\r'),
    (' ', ' '),
    ('\u{a0}', '\u{a0}'),
    ('\u{1680}', '\u{1680}'),
    ('\u{2000}', '\u{200a}'),
    ('\u{2028}', '\u{2029}'),
    ('\u{202f}', '\u{202f}'),
    ('\u{205f}', '\u{205f}'),
    ('\u{3000}', '\u{3000}'),
    ('\u{feff}', '\u{feff}'),
];

pub(super) enum Member {
    /// A code point, which may be a surrogate and then matches nothing.
    Point(u32),
    Class(ClassUnicode),
}

impl Member {
    pub fn into_class(self, ignore_case: bool) -> ClassUnicode {
        match self {
            Self::Point(point) => between(point, point, ignore_case),
            Self::Class(class) => class,
        }
    }
}

pub(super) fn class_of(ranges: &[(char, char)]) -> ClassUnicode {
    ClassUnicode::new(
        ranges
            .iter()
            .map(|&(first, last)| ClassUnicodeRange::new(first, last)),
    )
}

pub(super) fn single(character: char) -> ClassUnicode {
    class_of(&[(character, character)])
}

/// The characters of `first..=last`, leaving out surrogates.
fn between(first: u32, last: u32, ignore_case: bool) -> ClassUnicode {
    let first = char::from_u32(first).unwrap_or('\u{e000}');
    let last = char::from_u32(last).unwrap_or('\u{d7ff}');
    let mut class = if first <= last {
        class_of(&[(first, last)])
    } else {
        ClassUnicode::empty()
    };
    if ignore_case {
        class.case_fold_simple();
    }
    class
}

/// A class from `regex-syntax`'s tables.
fn named_class(source: &str) -> Result<ClassUnicode> {
    match regex_syntax::parse(source).map(|hir| hir.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => Ok(class),
        Ok(HirKind::Literal(literal)) => {
            let text = String::from_utf8_lossy(&literal.0);
            Ok(ClassUnicode::new(
                text.chars().map(|only| ClassUnicodeRange::new(only, only)),
            ))
        }
        _ => Err(invalid(format!(
            "{source:?} names no known class of characters"
        ))),
    }
}

impl<'a> Parser<'a> {
    /// The class of `\d`, `\s` or `\w`.
    pub fn shorthand(&self, letter: char) -> Result<ClassUnicode> {
        match (self.usage, letter) {
            (Usage::Terminal, 'd') => named_class(r"\d"),
            (Usage::Terminal, 's') => named_class(r"[\s\x1c-\x1f]"),
            (Usage::Terminal, _) => named_class(r"[\p{L}\p{N}_]"),
            (_, 'd') => Ok(class_of(&[('0', '9')])),
            (_, 's') => Ok(class_of(ECMA_SPACE)),
            _ => Ok(class_of(&[('0', '9'), ('A', 'Z'), ('_', '_'), ('a', 'z')])),
        }
    }

    /// Reads what follows a backslash.
    pub fn escape(&mut self) -> Result<Member> {
        let letter = self
            .next()
            .ok_or_else(|| invalid("the pattern ends with a lone `\\`"))?;
        let signed = |mut class: ClassUnicode| {
            if letter.is_ascii_uppercase() {
                class.negate();
            }
            Ok(Member::Class(class))
        };
        Ok(Member::Point(match letter {
            'd' | 's' | 'w' | 'D' | 'S' | 'W' => {
                return signed(self.shorthand(letter.to_ascii_lowercase())?);
            }
            'p' | 'P' => {
                let name = match self.braced() {
                    Some(name) => name.to_owned(),
                    None => self.next().map(String::from).unwrap_or_default(),
                };
                return signed(named_class(&format!(r"\p{{{name}}}"))?);
            }
            'a' if self.usage != Usage::Search => 0x07,
            'b' => 0x08,
            't' => 0x09,
            'n' => 0x0a,
            'v' => 0x0b,
            'f' => 0x0c,
            'r' => 0x0d,
            '0' => {
                let octal = self
                    .rest
                    .bytes()
                    .take(2)
                    .take_while(|digit| (b'0'..=b'7').contains(digit));
                let (digits, rest) = self.rest.split_at(octal.count());
                self.rest = rest;
                u32::from_str_radix(digits, 8).unwrap_or(0)
            }
            'c' => match self.next() {
                Some(control) if control.is_ascii_alphabetic() => control as u32 % 32,
                _ => return Err(invalid("`\\c` needs a letter after it")),
            },
            'x' => self.hex(2)?,
            'u' => self.utf16()?,
            'U' => self.hex(8)?,
            '1'..='9' | 'k' => return Err(unsupported("a backreference")),
            _ if letter.is_ascii_alphabetic() => {
                return Err(invalid(format!(
                    "`\\{letter}` is no known escape; drop the `\\` to match the letter"
                )));
            }
            _ => letter as u32,
        }))
    }

    fn braced(&mut self) -> Option<&'a str> {
        let (inside, rest) = self.rest.strip_prefix('{')?.split_once('}')?;
        self.rest = rest;
        Some(inside)
    }

    fn hex(&mut self, length: usize) -> Result<u32> {
        let digits = self.braced().or_else(|| {
            let (digits, rest) = self.rest.split_at_checked(length)?;
            self.rest = rest;
            Some(digits)
        });
        digits
            .filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
            .and_then(|digits| u32::from_str_radix(digits, 16).ok())
            .filter(|&point| point <= char::MAX as u32)
            .ok_or_else(|| {
                invalid(format!(
                    "this escape needs a code point in {length} hexadecimal digits"
                ))
            })
    }

    /// Reads a `\u` escape, and a second one if the two are a surrogate pair.
    fn utf16(&mut self) -> Result<u32> {
        let (first, after_first) = (self.hex(4)?, self.rest);
        if (0xd800..0xdc00).contains(&first) && self.eat("\\u") {
            match self.hex(4)? {
                second @ 0xdc00..0xe000 => {
                    return Ok(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00));
                }
                _ => self.rest = after_first,
            }
        }
        Ok(first)
    }

    /// Reads what follows `[`.
    pub fn class(&mut self, ignore_case: bool) -> Result<ClassUnicode> {
        let negated = self.eat("^");
        let mut ranges = Vec::new();
        // Python reads a leading `]` as a member. In ECMA-262 it closes an empty class.
        let mut must_read = self.usage == Usage::Terminal;
        while std::mem::take(&mut must_read) || !self.eat("]") {
            let first = self.member()?;
            let is_range =
                matches!(first, Member::Point(_)) && !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { Some(self.member()?) } else { None };
            match (first, last) {
                (Member::Point(first), Some(Member::Point(last))) if first > last => {
                    return Err(invalid(
                        "this range runs backwards; write `\\-` for a hyphen",
                    ));
                }
                (Member::Point(first), Some(Member::Point(last))) => {
                    ranges.extend(between(first, last, ignore_case).iter())
                }
                (first, last) => {
                    let hyphen = last.as_ref().map(|_| Member::Point('-' as u32));
                    for member in [Some(first), hyphen, last].into_iter().flatten() {
                        ranges.extend(member.into_class(ignore_case).iter());
                    }
                }
            }
            if ranges.len() > crate::limits::AUTOMATON_EDGES {
                return Err(crate::limits::too_large("the character class is too large"));
            }
        }
        let mut class = ClassUnicode::new(ranges);
        if negated {
            class.negate();
        }
        Ok(class)
    }

    fn member(&mut self) -> Result<Member> {
        // Only a bare regex takes `[:alpha:]` as a class: the other dialects define it otherwise.
        if self.usage == Usage::Whole
            && let Some(inside) = self.rest.strip_prefix("[:")
            && let after = inside.trim_start_matches(|c: char| c.is_ascii_lowercase())
            && let Some(rest) = after.strip_prefix(":]")
        {
            let name = &inside[..inside.len() - after.len()];
            self.rest = rest;
            return named_class(&format!("[[:{name}:]]")).map(Member::Class);
        }
        match self.next() {
            Some('\\') => self.escape(),
            Some(other) => Ok(Member::Point(other as u32)),
            None => Err(invalid("a `[` is never closed")),
        }
    }
}
