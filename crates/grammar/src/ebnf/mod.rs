//! Grammars written as rules: Lark and GBNF.
//!
//! Each has a parser and a lowering of its own. They share a syntax tree and a scanner.

pub(crate) mod gbnf;
mod gbnf_syntax;
pub(crate) mod lark;
mod lark_syntax;
mod scanner;

use regex_syntax::hir::ClassUnicode;
use tokenrail_error::{Code, Result};

use crate::ir::{IMPOSSIBLE, Ir, Symbol};
use scanner::Place;

/// The right-hand side of a rule. The parsers limit its depth.
#[derive(Clone)]
enum Expr<'a> {
    Text(String),
    Class(ClassUnicode),
    Pattern(String, Place<'a>),
    /// A rule or terminal, with arguments if it is a template.
    Name(&'a str, Vec<Expr<'a>>, Place<'a>),
    Sequence(Vec<Expr<'a>>),
    Choice(Vec<Expr<'a>>),
    Repeat(Box<Expr<'a>>, Times),
}

#[derive(Clone, Copy)]
struct Times {
    min: u32,
    max: Option<u32>,
}

impl Times {
    const OPTIONAL: Self = Self {
        min: 0,
        max: Some(1),
    };
    const SIGNS: [(&str, Self); 3] = [
        ("?", Self::OPTIONAL),
        ("*", Self { min: 0, max: None }),
        ("+", Self { min: 1, max: None }),
    ];
}

/// Repeats `item` by doubling, so a count of `n` takes about `log n` rules.
fn repeat(ir: &mut Ir, item: Symbol, Times { min, max }: Times) -> Result<Symbol> {
    let spread = max.map_or(0, |max| max - min);
    let mut parts = Vec::new();
    let mut optional = None;
    // `power` is `2^bit` items, and `fewer` is any number below that.
    let (mut power, mut fewer) = (item, Vec::new());
    for bit in 0..u32::BITS - (min | spread).leading_zeros() {
        ir.charge(64)?;
        if bit > 0 {
            let below = ir.add_choice(vec![fewer.clone(), [vec![power], fewer].concat()]);
            (power, fewer) = (ir.add_choice(vec![vec![power, power]]), vec![below]);
        }
        if min >> bit & 1 == 1 {
            parts.push(power);
        }
        if spread >> bit & 1 == 1 {
            let at_least = [power].into_iter().chain(optional).collect();
            optional = Some(ir.add_choice(vec![fewer.clone(), at_least]));
        }
    }
    parts.extend(if max.is_some() {
        optional
    } else {
        Some(ir.add_repeat(item))
    });
    Ok(ir.add_choice(vec![parts]))
}

/// Analyses a finished grammar, and refuses it if `start` has no text.
fn check_start(ir: &mut Ir, start: Symbol, place: Place<'_>) -> Result<Symbol> {
    ir.analyse()?;
    if ir.costs.of(start) == IMPOSSIBLE {
        let message = "no text matches this rule; look for a recursion that has no way out";
        return Err(place.of(Code::ConstraintUnsatisfiable.error(message)));
    }
    Ok(start)
}
