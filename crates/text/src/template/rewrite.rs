//! Passes through a [`settle`](super::settle) filter whatever in a tag can make a larger value:
//!
//! | what | is written |
//! | --- | --- |
//! | an assigned value, an argument, an item of a list, tuple or map | `(a)|settle` |
//! | a filter's result | `a|f|settle` |
//! | the left of a sum or a comparison | `a|settle + b` |
//! | a product | `(a|settle * b)|settle` |
//!
//! The filter inside a product also keeps minijinja from computing it as it compiles, when there is
//! no fuel to run out of. A malformed tag stays malformed, and minijinja reports it.

use std::ops::Range;

use super::settle::{PASSED, STORED};
use super::tokens::Token;
use tokenrail_order::Order;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The tag itself, where nothing is assigned.
    Plain,
    /// The tag of a `set`, or of a `with`, where a comma starts another assignment.
    Assignment { repeats: bool },
    /// A macro's parameters, or names that are unpacked into.
    Names,
    /// A call's arguments.
    Arguments { of_filter: bool },
    /// A tuple, if it has a comma.
    Parentheses,
    /// A list, a map or a subscript.
    Collection,
}

/// The tag, or one pair of brackets in it.
struct Level {
    kind: Kind,
    /// Whether the tokens now are names that get values, and so no expression.
    naming: bool,
    /// Whether what is named is a namespace's field.
    names_field: bool,
    has_comma: bool,
    items: Vec<Range<usize>>,
    item_start: Option<usize>,
    /// The start of the operators that bind at least as tightly as `*`, and whether that is one.
    term: Option<(usize, bool)>,
}

impl Level {
    fn new(kind: Kind, naming: bool) -> Self {
        Self {
            kind,
            naming,
            names_field: false,
            has_comma: false,
            items: Vec::new(),
            item_start: None,
            term: None,
        }
    }
}

struct Rewriter {
    level: Level,
    outer: Vec<Level>,
    /// Text to insert at offsets. At one offset, what comes earlier goes first.
    insertions: Vec<(usize, &'static str)>,
    /// The end of the last token.
    end: usize,
    /// Whether the last token ended an operand, so that an operator may follow.
    after_operand: bool,
}

/// The tag `text`, which has these tokens, with the filters in place.
pub(super) fn rewrite(text: &str, tokens: &[Token]) -> String {
    let is_statement = text.starts_with("{%");
    let keyword = tokens.first().filter(|_| is_statement).map(|it| it.text);
    let level = match keyword {
        Some("set") => Level::new(Kind::Assignment { repeats: false }, true),
        Some("with") => Level::new(Kind::Assignment { repeats: true }, true),
        Some("for" | "macro") => Level::new(Kind::Plain, true),
        Some("call") => Level::new(Kind::Plain, tokens.get(1).is_some_and(|it| it.text == "(")),
        _ => Level::new(Kind::Plain, false),
    };
    let mut rewriter = Rewriter {
        level,
        outer: Vec::new(),
        insertions: Vec::new(),
        end: 0,
        after_operand: false,
    };
    let text_at = |index: usize| tokens.get(index).map_or("", |token| token.text);
    for (index, token) in tokens.iter().enumerate().skip(usize::from(is_statement)) {
        let before = |back: usize| match index.checked_sub(back) {
            Some(0) if keyword == Some("filter") => "|",
            index => index.map_or("", text_at),
        };
        rewriter.take(token, [before(2), before(1)], text_at(index + 1));
        rewriter.end = token.end();
        if keyword == Some("call") && rewriter.outer.is_empty() {
            rewriter.level.naming = false;
        }
    }
    rewriter.end_level();

    rewriter.insertions.order_by_key(|&(offset, _)| offset);
    let (mut rewritten, mut done) = (String::new(), 0);
    for (offset, insertion) in rewriter.insertions {
        rewritten.extend([&text[done..offset], insertion]);
        // A filter's name must not run into a word that follows it.
        rewritten.extend(insertion.starts_with('|').then_some(' '));
        done = offset;
    }
    rewritten + &text[done..]
}

impl Rewriter {
    fn take(&mut self, token: &Token, before: [&str; 2], next: &str) {
        let after_operand = std::mem::take(&mut self.after_operand);
        let (level, [_, last]) = (&mut self.level, before);
        match token.text {
            "(" | "[" | "{" => self.open(token, after_operand, before),
            ")" | "]" | "}" => self.close(token),
            "," if level.kind == (Kind::Assignment { repeats: false }) => self.end_term(),
            "," | ":" => {
                self.end_item();
                let level = &mut self.level;
                level.has_comma = true;
                level.naming |= matches!(level.kind, Kind::Names | Kind::Assignment { .. });
            }
            "=" => (level.naming, level.item_start, level.term) = (false, None, None),
            "in" if level.naming && after_operand => level.naming = false,
            // A `set` block's filters.
            "|" if level.naming => (level.naming, level.kind) = (false, Kind::Plain),
            _ if level.naming => {
                level.names_field |= token.text == ".";
                self.after_operand = token.is_atom();
            }
            "*" if after_operand => {
                level.term = level.term.map(|(start, _)| (start, true));
                self.insert(self.end, PASSED);
            }
            // Arguments that are spread.
            "*" | "**" if !after_operand => {}
            "+" | "==" | "!=" | "<" | "<=" | ">" | ">=" if after_operand => {
                self.end_term();
                self.insert(self.end, PASSED);
            }
            "-" | "~" | "and" | "or" | "not" | "if" | "else" | "in" | "recursive"
                if after_operand =>
            {
                self.end_term();
                self.after_operand = token.text == "not";
            }
            "not" if last == "is" => {}
            "not" if level.term.is_none() => drop(level.item_start.get_or_insert(token.start)),
            "is" if after_operand => {}
            _ => {
                self.extend(token);
                self.after_operand = token.is_atom();
                if self.after_operand && last == "|" && next != "(" {
                    self.insert(token.end(), PASSED);
                }
            }
        }
    }

    fn extend(&mut self, token: &Token) {
        self.level.item_start.get_or_insert(token.start);
        self.level.term.get_or_insert((token.start, false));
    }

    fn open(&mut self, token: &Token, after_operand: bool, before: [&str; 2]) {
        let naming = self.level.naming;
        let kind = match token.text {
            _ if naming => Kind::Names,
            "(" if after_operand => Kind::Arguments {
                of_filter: before[0] == "|",
            },
            "(" => Kind::Parentheses,
            _ => Kind::Collection,
        };
        if !naming {
            self.extend(token);
        }
        let outer = std::mem::replace(&mut self.level, Level::new(kind, naming));
        self.outer.push(outer);
    }

    fn close(&mut self, token: &Token) {
        let Some(mut outer) = self.outer.pop() else {
            return;
        };
        self.end_level();
        if self.level.kind == (Kind::Arguments { of_filter: true }) {
            self.insert(token.end(), PASSED);
        }
        outer.names_field |= self.level.names_field;
        (self.level, self.after_operand) = (outer, true);
    }

    fn end_term(&mut self) {
        if let Some((start, true)) = self.level.term.take() {
            self.wrap(start..self.end, PASSED);
        }
    }

    fn end_item(&mut self) {
        self.end_term();
        let item = self.level.item_start.take().map(|start| start..self.end);
        self.level.items.extend(item);
    }

    fn end_level(&mut self) {
        self.end_item();
        let level = &mut self.level;
        let filter = match level.kind {
            Kind::Plain => return,
            Kind::Parentheses if !level.has_comma => return,
            Kind::Parentheses | Kind::Collection => STORED,
            _ if level.names_field => STORED,
            Kind::Assignment { .. } | Kind::Names | Kind::Arguments { .. } => PASSED,
        };
        for item in std::mem::take(&mut level.items) {
            self.wrap(item, filter);
        }
    }

    fn wrap(&mut self, span: Range<usize>, filter: &'static str) {
        self.insert(span.start, "(");
        self.insert(span.end, ")");
        self.insert(span.end, filter);
    }

    fn insert(&mut self, offset: usize, text: &'static str) {
        self.insertions.push((offset, text));
    }
}
