//! Prepares a template's text for minijinja, keeping its line numbers.

use tokenrail_error::Result;

use super::{failure_at, settle};

/// The largest real templates are about 20 KiB.
const MAX_SOURCE_BYTES: usize = 256 << 10;

/// minijinja compiles a chain of operators, or of `elif`s, by recursion as deep as the chain.
const MAX_CHAIN: usize = 256;

pub(super) fn prepare(source: &str) -> Result<String> {
    if source.len() > MAX_SOURCE_BYTES {
        let message = format!("it is over the limit of {} KiB", MAX_SOURCE_BYTES >> 10);
        return Err(failure_at(None, message));
    }
    // Jinja reads every kind of line break as "\n".
    let source = source.trim_start_matches('\u{feff}');
    let source = source.replace("\r\n", "\n").replace('\r', "\n");

    let mut prepared = String::with_capacity(source.len());
    let mut rest = source.as_str();
    let mut elifs = 0;
    while let Some(start) = rest.find('{') {
        prepared.push_str(&rest[..start]);
        let tag = Tag::read(&rest[start..]);
        rest = &rest[start + tag.text.len()..];
        elifs += usize::from(tag.keyword == "elif");
        if tag.operators.max(elifs) > MAX_CHAIN {
            let line = prepared.matches('\n').count() + 1;
            let message = format!("over {MAX_CHAIN} operators in one tag, or `elif`s in all");
            return Err(failure_at(Some(line), message));
        }
        match tag.keyword {
            "set" => prepared.push_str(settled(tag.text).as_deref().unwrap_or(tag.text)),
            // transformers' `generation` block only marks text for training, and opens a scope.
            "generation" | "endgeneration" => {
                prepared.push_str(&tag.text.replacen("generation", "with", 1));
            }
            _ => prepared.push_str(tag.text),
        }
    }
    Ok(prepared + rest)
}

/// An assignment with its value passed through a [`settle`] filter. `None` for a `set` block.
fn settled(statement: &str) -> Option<String> {
    let (target, rest) = statement
        .split_once('=')
        .filter(|(target, _)| !target.contains('|'))?;
    let value = rest.strip_suffix("%}")?;
    let value = value.strip_suffix(['-', '+']).unwrap_or(value);
    let closer = &rest[value.len()..];
    let filter = if target.contains('.') {
        settle::FIELD_FILTER
    } else {
        settle::VARIABLE_FILTER
    };
    Some(format!("{target}=({value})|{filter} {closer}"))
}

/// A statement, an expression, a comment, a whole `raw` block or just a brace.
#[derive(Default)]
struct Tag<'a> {
    text: &'a str,
    /// A statement's first word.
    keyword: &'a str,
    /// At least the length of the longest chain of operators in it.
    operators: usize,
}

impl<'a> Tag<'a> {
    fn read(source: &'a str) -> Self {
        let verbatim = |length: usize| Self {
            text: &source[..length],
            ..Self::default()
        };
        match source.as_bytes().get(1) {
            Some(b'#') => verbatim(source[2..].find("#}").map_or(source.len(), |end| end + 4)),
            Some(b'{') => Self::code(source, "}}"),
            Some(b'%') if keyword(source) == "raw" => {
                let mut statements = source.match_indices("{%").map(|(start, _)| start);
                let end = statements.find(|&start| keyword(&source[start..]) == "endraw");
                verbatim(end.unwrap_or(source.len()))
            }
            Some(b'%') => Self {
                keyword: keyword(source),
                ..Self::code(source, "%}")
            },
            _ => verbatim(1),
        }
    }

    fn code(source: &'a str, closer: &str) -> Self {
        let bytes = source.as_bytes();
        let (mut at, mut operators, mut brackets) = (2, 0, 0usize);
        while let Some(&byte) = bytes.get(at) {
            if brackets == 0 && bytes[at..].starts_with(closer.as_bytes()) {
                at += closer.len();
                break;
            }
            let start = at;
            at += 1;
            match byte {
                b'"' | b'\'' => {
                    while let Some(&inner) = bytes.get(at).filter(|&&inner| inner != byte) {
                        at += if inner == b'\\' { 2 } else { 1 };
                    }
                    at += 1;
                }
                b'(' | b'[' | b'{' => (brackets, operators) = (brackets + 1, operators + 1),
                b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
                b'a'..=b'z' | b'A'..=b'Z' | b'_' => {
                    at += bytes[at..]
                        .iter()
                        .take_while(|&&next| is_word(next))
                        .count();
                    let word = &source[start..at];
                    operators +=
                        usize::from(["and", "or", "not", "if", "in", "is"].contains(&word));
                }
                _ => operators += usize::from(b"+-*/%~|.<>=".contains(&byte)),
            }
        }
        Self {
            text: &source[..at.min(source.len())],
            keyword: "",
            operators,
        }
    }
}

/// The first word of the statement that `source` starts with.
fn keyword(source: &str) -> &str {
    let inside = source[2..].trim_start_matches(['-', '+']).trim_start();
    &inside[..inside.bytes().take_while(|&byte| is_word(byte)).count()]
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
