//! Prepares a template's text for minijinja, keeping its line numbers.

use tokenrail_error::Result;

use super::exits::early_exit;
use super::failure_at;
use super::rewrite::rewrite;
use super::tokens::{self, Token, is_word};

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
    let source = source.replace("\r\n", "\n").replace('\r', "\n");

    let (mut tags, mut rest) = (Vec::new(), source.as_str());
    while let Some(start) = rest.find('{') {
        let mut tag = Tag::read(&rest[start..]);
        (tag.before, rest) = (&rest[..start], &rest[start + tag.text.len()..]);
        tags.push(tag);
    }

    let mut prepared = String::with_capacity(source.len());
    let (mut elifs, mut exit) = (0, None);
    for (index, tag) in tags.iter().enumerate() {
        prepared.push_str(tag.before);
        prepared.extend(exit);
        exit = early_exit(&tags[index..]);
        elifs += usize::from(tag.keyword == "elif");
        if tag.operators().max(elifs) > MAX_CHAIN {
            let line = prepared.matches('\n').count() + 1;
            let message = format!("over {MAX_CHAIN} operators in one tag, or `elif`s in all");
            return Err(failure_at(Some(line), message));
        }
        match tag.keyword {
            // transformers' `generation` block only marks text for training, and opens a scope.
            "generation" | "endgeneration" => {
                prepared.push_str(&tag.text.replacen("generation", "with", 1));
            }
            _ => prepared.push_str(&rewrite(tag.text, &tag.tokens)),
        }
    }
    Ok(prepared + rest)
}

/// A statement, an expression, a comment, a whole `raw` block or just a brace.
#[derive(Default)]
pub(super) struct Tag<'a> {
    /// What lies between the last tag and this one.
    pub(super) before: &'a str,
    pub(super) text: &'a str,
    /// A statement's first word.
    pub(super) keyword: &'a str,
    /// Those of a statement or an expression.
    pub(super) tokens: Vec<Token<'a>>,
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
        let (tokens, length) = tokens::read(source, closer);
        Self {
            text: &source[..length],
            tokens,
            ..Self::default()
        }
    }

    /// At least the length of the longest chain of operators in it.
    fn operators(&self) -> usize {
        let is_operator = |token: &&Token| match token.text {
            "and" | "or" | "not" | "if" | "in" | "is" => true,
            ")" | "]" | "}" | "," | ":" => false,
            _ => !token.is_atom(),
        };
        self.tokens.iter().filter(is_operator).count()
    }
}

/// The first word of the statement that `source` starts with.
fn keyword(source: &str) -> &str {
    let inside = source[2..].trim_start_matches(['-', '+']).trim_start();
    &inside[..inside.bytes().take_while(|&byte| is_word(byte)).count()]
}
