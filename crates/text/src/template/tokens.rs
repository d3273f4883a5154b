//! Splits the inside of a tag into tokens, as far as [`rewrite`](super::rewrite) needs.

/// A word, a number, a string or an operator.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    /// Where it starts in the tag.
    pub(super) start: usize,
}

impl Token<'_> {
    pub(super) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether it is a word, a number or a string.
    pub(super) fn is_atom(&self) -> bool {
        let starts_atom = |first: char| first.is_alphanumeric() || "_'\"".contains(first);
        self.text.starts_with(starts_atom)
    }
}

/// The tokens of the tag that `source` starts with, and the tag's length.
pub(super) fn read<'a>(source: &'a str, closer: &str) -> (Vec<Token<'a>>, usize) {
    const TRIMMERS: [char; 2] = ['-', '+'];
    let mut start = 2 + usize::from(source[2..].starts_with(TRIMMERS));
    let (mut tokens, mut brackets) = (Vec::new(), 0usize);
    loop {
        let rest = source[start..].trim_start();
        start = source.len() - rest.len();
        let untrimmed = rest.strip_prefix(TRIMMERS).unwrap_or(rest);
        match untrimmed.strip_prefix(closer) {
            Some(after) if brackets == 0 => return (tokens, source.len() - after.len()),
            _ if rest.is_empty() => return (tokens, source.len()),
            _ => {}
        }
        let text = &rest[..rest.ceil_char_boundary(length(rest.as_bytes()))];
        match text {
            "(" | "[" | "{" => brackets += 1,
            ")" | "]" | "}" => brackets = brackets.saturating_sub(1),
            _ => {}
        }
        tokens.push(Token { text, start });
        start += text.len();
    }
}

/// Of the first token.
fn length(bytes: &[u8]) -> usize {
    let word = |from: usize| {
        let rest = bytes.iter().skip(from);
        from + rest.take_while(|&&byte| is_word(byte)).count()
    };
    match *bytes {
        [quote @ (b'"' | b'\''), ..] => {
            let mut at = 1;
            while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != quote) {
                at += if byte == b'\\' { 2 } else { 1 };
            }
            at + 1
        }
        [b'0'..=b'9', ..] => {
            let digits = bytes
                .iter()
                .take_while(|&&b| b.is_ascii_digit() || b == b'_');
            let digits = digits.count();
            match bytes[digits..] {
                [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => word(digits + 2),
                [b'e' | b'E', b'0'..=b'9', ..] => word(digits),
                [b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..] => word(digits),
                _ => digits,
            }
        }
        [b'*', b'*', ..] | [b'/', b'/', ..] | [b'=' | b'!' | b'<' | b'>', b'=', ..] => 2,
        _ => word(0).max(1),
    }
}

pub(super) fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
