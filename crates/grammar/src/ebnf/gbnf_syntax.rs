//! Parses GBNF, llama.cpp's notation.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};
use tokenrail_error::Result;

use super::scanner::{Place, Scanner};
use super::{Expr, Times};

/// Repetition signs that may follow one item, as in `x{2}?`.
const STACKED_REPETITIONS: usize = 3;

pub(super) fn parse(source: &str) -> Result<Vec<(&str, Expr<'_>, Place<'_>)>> {
    let scanner = &mut Scanner::new(source);
    let mut rules = Vec::new();
    skip(scanner);
    while !scanner.rest.is_empty() {
        let place = scanner.place();
        let name = name(scanner);
        if name.is_empty() {
            return Err(scanner.unexpected("the name of a rule"));
        }
        scanner.expect("::=")?;
        rules.push((name, choice(scanner)?, place));
    }
    Ok(rules)
}

fn skip(scanner: &mut Scanner<'_>) {
    scanner.take_while(char::is_whitespace);
    while scanner.eat("#") {
        scanner.skip_line();
        scanner.take_while(char::is_whitespace);
    }
}

fn name<'a>(scanner: &mut Scanner<'a>) -> &'a str {
    let name =
        scanner.take_while(|next| next.is_ascii_alphanumeric() || next == '-' || next == '_');
    skip(scanner);
    name
}

fn choice<'a>(scanner: &mut Scanner<'a>) -> Result<Expr<'a>> {
    let mut options = Vec::new();
    while options.is_empty() || scanner.eat("|") {
        let mut parts = Vec::new();
        while let Some(mut item) = item(scanner)? {
            for _ in 0..STACKED_REPETITIONS {
                let Some(times) = repetition(scanner)? else {
                    break;
                };
                item = Expr::Repeat(Box::new(item), times);
            }
            parts.push(item);
        }
        options.push(Expr::Sequence(parts));
    }
    Ok(Expr::Choice(options))
}

fn repetition(scanner: &mut Scanner<'_>) -> Result<Option<Times>> {
    skip(scanner);
    if !scanner.eat("{") {
        return Ok(scanner.repetition_sign());
    }
    skip(scanner);
    let min = scanner.count()?;
    skip(scanner);
    let mut max = Some(min);
    if scanner.eat(",") {
        skip(scanner);
        max = (!scanner.rest.starts_with('}'))
            .then(|| scanner.count())
            .transpose()?;
        skip(scanner);
    }
    scanner.expect("}")?;
    scanner.times(min, max).map(Some)
}

/// The next item of a sequence, if it has one.
fn item<'a>(scanner: &mut Scanner<'a>) -> Result<Option<Expr<'a>>> {
    skip(scanner);
    let place = scanner.place();
    if scanner.eat("\"") {
        let mut text = String::new();
        while !scanner.eat("\"") {
            text.push(character(scanner, "\"")?);
        }
        return Ok(Some(Expr::Text(text)));
    }
    if scanner.eat("[") {
        return class(scanner).map(Some);
    }
    if scanner.eat(".") {
        return Ok(Some(Expr::Class(ClassUnicode::new([
            ClassUnicodeRange::new('\0', char::MAX),
        ]))));
    }
    if scanner.eat("(") {
        let inner = scanner.nested(choice)?;
        return scanner.expect(")").map(|()| Some(inner));
    }
    if scanner.rest.starts_with(['<', '!']) {
        return Err(
            place.unsupported("tokens can't be named in a grammar; write their text in quotes")
        );
    }
    // A rule ends where the next begins.
    let mut ahead = scanner.clone();
    let name = name(&mut ahead);
    if name.is_empty() || ahead.rest.starts_with("::=") {
        return Ok(None);
    }
    *scanner = ahead;
    Ok(Some(Expr::Name(name, Vec::new(), place)))
}

fn class<'a>(scanner: &mut Scanner<'a>) -> Result<Expr<'a>> {
    let negated = scanner.eat("^");
    let mut ranges = Vec::new();
    while !scanner.eat("]") {
        let place = scanner.place();
        let first = character(scanner, "]")?;
        let is_range = !scanner.rest.starts_with("-]") && scanner.eat("-");
        let last = if is_range {
            character(scanner, "]")?
        } else {
            first
        };
        if last < first {
            return Err(place.invalid("this range runs backwards; write `\\-` for a hyphen"));
        }
        ranges.push(ClassUnicodeRange::new(first, last));
    }
    let mut class = ClassUnicode::new(ranges);
    if negated {
        class.negate();
    }
    Ok(Expr::Class(class))
}

fn character(scanner: &mut Scanner<'_>, closer: &str) -> Result<char> {
    let place = scanner.place();
    if !scanner.eat("\\") {
        return scanner.next_before(closer);
    }
    if let Some(escaped) = scanner.common_escape()? {
        return Ok(escaped);
    }
    match scanner.next_before(closer)? {
        sign if sign.is_ascii_punctuation() => Ok(sign),
        _ => Err(place.invalid("unknown escape; GBNF has \\n, \\r, \\t, \\x, \\u and \\U")),
    }
}
