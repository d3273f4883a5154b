//! Parses Lark's notation. What only shapes Lark's parse tree is read and dropped.

use tokenrail_error::Result;

use super::scanner::{Place, Scanner};
use super::{Expr, Times};
use crate::collections::IndexMap;

pub(super) struct Definition<'a> {
    pub parameters: Vec<&'a str>,
    pub options: Vec<Expr<'a>>,
    pub place: Place<'a>,
}

#[derive(Default)]
pub(super) struct Source<'a> {
    pub definitions: IndexMap<&'a str, Definition<'a>>,
    pub ignored: Vec<Expr<'a>>,
}

/// The terminals of Lark's `common` library.
fn common(name: &str) -> Option<String> {
    const DECIMAL: &str = r"[0-9]+\.[0-9]*|\.[0-9]+";
    const EXPONENT: &str = "[eE][+-]?[0-9]+";
    if let Some(unsigned @ ("INT" | "FLOAT" | "NUMBER")) = name.strip_prefix("SIGNED_") {
        return Some(format!("[+-]?(?:{})", common(unsigned)?));
    }
    let pattern = match name {
        "FLOAT" => return Some(format!("(?:{DECIMAL})(?:{EXPONENT})?|[0-9]+{EXPONENT}")),
        "NUMBER" => return Some(format!("(?:{DECIMAL}|[0-9]+)(?:{EXPONENT})?")),
        "DIGIT" => "[0-9]",
        "HEXDIGIT" => "[0-9a-fA-F]",
        "INT" => "[0-9]+",
        "DECIMAL" => DECIMAL,
        "ESCAPED_STRING" => r#""(?:[^"\\\n]|\\.)*""#,
        "LCASE_LETTER" => "[a-z]",
        "UCASE_LETTER" => "[A-Z]",
        "LETTER" => "[A-Za-z]",
        "WORD" => "[A-Za-z]+",
        "CNAME" => "[A-Za-z_][A-Za-z0-9_]*",
        "WS_INLINE" => r"[ \t]+",
        "WS" => r"[ \t\f\r\n]+",
        "CR" => r"\r",
        "LF" => r"\n",
        "NEWLINE" => r"(?:\r?\n)+",
        "SH_COMMENT" => "#.*",
        "CPP_COMMENT" => "//.*",
        "C_COMMENT" => r"/\*(?:[^*]|\*+[^*/])*\*+/",
        "SQL_COMMENT" => "--.*",
        _ => return None,
    };
    Some(pattern.into())
}

pub(super) fn parse(text: &str) -> Result<Source<'_>> {
    let scanner = &mut Scanner::new(text);
    let mut source = Source::default();
    loop {
        skip_lines(scanner);
        if scanner.rest.is_empty() {
            return Ok(source);
        }
        source.statement(scanner)?;
        skip(scanner);
        if !scanner.rest.is_empty() && !scanner.rest.starts_with(['\r', '\n']) {
            return Err(scanner.unexpected("the end of the line"));
        }
    }
}

impl<'a> Source<'a> {
    fn statement(&mut self, scanner: &mut Scanner<'a>) -> Result<()> {
        let place = scanner.place();
        let directive = if scanner.eat("%") { name(scanner)? } else { "" };
        match directive {
            "ignore" => self.ignored.extend(options(scanner)?),
            "import" => self.import(scanner)?,
            "" | "override" | "extend" => {
                let (name, definition) = definition(scanner)?;
                match (directive, self.definitions.get_mut(name)) {
                    ("", _) => self.define(name, definition)?,
                    ("override", Some(old)) => *old = definition,
                    (_, Some(old)) => old.options.extend(definition.options),
                    (_, None) => return Err(place.invalid(format!("`{name}` must be defined before `%{directive}` changes it"))),
                }
            }
            _ => return Err(place.unsupported(format!("`%{directive}` isn't supported; the directives are %import, %ignore, %override and %extend"))),
        }
        Ok(())
    }

    fn define(&mut self, name: &'a str, definition: Definition<'a>) -> Result<()> {
        let place = definition.place;
        self.definitions
            .insert(name, definition)
            .map_or(Ok(()), |_| {
                Err(place.invalid(format!("`{name}` is defined twice; join the two with `|`")))
            })
    }

    fn import(&mut self, scanner: &mut Scanner<'a>) -> Result<()> {
        skip(scanner);
        let place = scanner.place();
        if scanner.rest.starts_with('.') || name(scanner)? != "common" {
            return Err(place.unsupported(
                "only `common` can be imported; copy other definitions into the grammar",
            ));
        }
        let imports = if eat(scanner, "(") {
            separated(scanner, ")", name)?
                .into_iter()
                .map(|name| (name, name))
                .collect()
        } else {
            scanner.expect(".")?;
            let original = name(scanner)?;
            vec![(
                original,
                if eat(scanner, "->") {
                    name(scanner)?
                } else {
                    original
                },
            )]
        };
        for (original, alias) in imports {
            let pattern = common(original)
                .ok_or_else(|| place.invalid(format!("`common` has no terminal `{original}`")))?;
            let repeats = |old: &Definition<'_>| matches!(&old.options[..], [Expr::Pattern(same, _)] if *same == pattern);
            if !self.definitions.get(alias).is_some_and(repeats) {
                self.define(
                    alias,
                    Definition {
                        parameters: Vec::new(),
                        options: vec![Expr::Pattern(pattern, place)],
                        place,
                    },
                )?;
            }
        }
        Ok(())
    }
}

/// Skips spaces and comments, but not the end of the line.
fn skip(scanner: &mut Scanner<'_>) {
    loop {
        scanner.take_while(|next| next.is_whitespace() && next != '\n' && next != '\r');
        if scanner.eat("//") || scanner.eat("#") {
            scanner.skip_line();
        } else if !scanner.eat("\\\n") && !scanner.eat("\\\r\n") {
            return;
        }
    }
}

fn skip_lines(scanner: &mut Scanner<'_>) {
    skip(scanner);
    while scanner.eat("\n") || scanner.eat("\r") {
        skip(scanner);
    }
}

fn eat(scanner: &mut Scanner<'_>, sign: &str) -> bool {
    skip(scanner);
    scanner.eat(sign)
}

fn name<'a>(scanner: &mut Scanner<'a>) -> Result<&'a str> {
    skip(scanner);
    match scanner.take_while(|next| next.is_ascii_alphanumeric() || next == '_') {
        "" => Err(scanner.unexpected("a name")),
        name => Ok(name),
    }
}

/// A list with commas, up to and including `closer`.
fn separated<'a, T>(
    scanner: &mut Scanner<'a>,
    closer: &str,
    member: fn(&mut Scanner<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut members = vec![member(scanner)?];
    while eat(scanner, ",") {
        members.push(member(scanner)?);
    }
    scanner.expect(closer).map(|()| members)
}

fn definition<'a>(scanner: &mut Scanner<'a>) -> Result<(&'a str, Definition<'a>)> {
    skip(scanner);
    let place = scanner.place();
    scanner.take_while(|next| next == '?' || next == '!');
    let defined = name(scanner)?;
    let parameters = if eat(scanner, "{") {
        separated(scanner, "}", name)?
    } else {
        Vec::new()
    };
    // A priority only chooses among parses of one text.
    if eat(scanner, ".") {
        scanner.take_while(|next| next == '-' || next == '+' || next.is_ascii_digit());
    }
    skip(scanner);
    scanner.expect(":")?;
    Ok((
        defined,
        Definition {
            parameters,
            options: options(scanner)?,
            place,
        },
    ))
}

fn options<'a>(scanner: &mut Scanner<'a>) -> Result<Vec<Expr<'a>>> {
    let mut options = Vec::new();
    loop {
        let mut parts = Vec::new();
        skip(scanner);
        while !scanner.rest.is_empty()
            && !scanner.rest.starts_with(['|', ')', ']', '-', '\r', '\n'])
        {
            let item = item(scanner)?;
            parts.push(repeated(scanner, item)?);
            skip(scanner);
        }
        if scanner.eat("->") {
            name(scanner)?;
        }
        options.push(if parts.len() == 1 {
            parts.swap_remove(0)
        } else {
            Expr::Sequence(parts)
        });
        let mut ahead = scanner.clone();
        skip_lines(&mut ahead);
        if !ahead.eat("|") {
            return Ok(options);
        }
        *scanner = ahead;
    }
}

fn repeated<'a>(scanner: &mut Scanner<'a>, item: Expr<'a>) -> Result<Expr<'a>> {
    let count = |scanner: &mut Scanner<'_>| {
        skip(scanner);
        scanner.count()
    };
    let times = if eat(scanner, "~") {
        let min = count(scanner)?;
        let max = if eat(scanner, "..") {
            count(scanner)?
        } else {
            min
        };
        Some(scanner.times(min, Some(max))?)
    } else {
        scanner.repetition_sign()
    };
    Ok(match times {
        Some(times) => Expr::Repeat(Box::new(item), times),
        None => item,
    })
}

fn item<'a>(scanner: &mut Scanner<'a>) -> Result<Expr<'a>> {
    skip(scanner);
    let place = scanner.place();
    for (opener, closer) in [("(", ")"), ("[", "]")] {
        if scanner.eat(opener) {
            let inner = Expr::Choice(scanner.nested(options)?);
            skip_lines(scanner);
            scanner.expect(closer)?;
            return Ok(if opener == "(" {
                inner
            } else {
                Expr::Repeat(Box::new(inner), Times::OPTIONAL)
            });
        }
    }
    if scanner.rest.starts_with('"') {
        return text_or_range(scanner);
    }
    if scanner.eat("/") {
        return pattern(scanner, place);
    }
    let used = name(scanner).map_err(|_| {
        scanner.unexpected("a name, a string in double quotes, a /regex/ or a bracket")
    })?;
    let arguments = if eat(scanner, "{") {
        scanner.nested(|scanner| separated(scanner, "}", item))?
    } else {
        Vec::new()
    };
    Ok(Expr::Name(used, arguments, place))
}

fn pattern<'a>(scanner: &mut Scanner<'a>, place: Place<'a>) -> Result<Expr<'a>> {
    let mut pattern = String::new();
    while !scanner.eat("/") {
        let next = scanner.next_before("/")?;
        pattern.push(next);
        if next == '\\' {
            pattern.push(scanner.next_before("/")?);
        }
    }
    // The line break ends any comment in a verbose pattern.
    let pattern = match scanner.take_while(|flag| "imsux".contains(flag)) {
        "" => pattern,
        flags => format!(
            "(?{flags}){pattern}{}",
            if flags.contains('x') { "\n" } else { "" }
        ),
    };
    Ok(Expr::Pattern(pattern, place))
}

fn text_or_range<'a>(scanner: &mut Scanner<'a>) -> Result<Expr<'a>> {
    let place = scanner.place();
    let first = text(scanner)?;
    if scanner.eat("i") {
        return Ok(Expr::Pattern(
            format!("(?i){}", regex_syntax::escape(&first)),
            place,
        ));
    }
    if !eat(scanner, "..") {
        return Ok(Expr::Text(first));
    }
    skip(scanner);
    let ends = [first, text(scanner)?];
    if ends.iter().any(|end| end.chars().count() != 1) {
        return Err(place.invalid("each end of a range must be one character"));
    }
    let [first, last] = ends.map(|end| regex_syntax::escape(&end));
    Ok(Expr::Pattern(format!("[{first}-{last}]"), place))
}

fn text(scanner: &mut Scanner<'_>) -> Result<String> {
    scanner.expect("\"")?;
    let mut text = String::new();
    while !scanner.eat("\"") {
        if scanner.rest.starts_with(['\r', '\n']) {
            return Err(scanner.unexpected("a closing `\"`"));
        }
        text.push(match scanner.next_before("\"")? {
            '\\' if scanner.eat("f") => '\x0c',
            // Before any other character, a backslash stands for itself.
            '\\' => scanner.common_escape()?.unwrap_or('\\'),
            other => other,
        });
    }
    Ok(text)
}
