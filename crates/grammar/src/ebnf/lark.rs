//! Lowers Lark.
//!
//! There is no separate lexing pass, so terminals may overlap: a text matches if any way of
//! splitting it does. Whatever `%ignore` names is folded into the front of each terminal.

use std::rc::Rc;

use tokenrail_error::{Code, Result};

use super::lark_syntax::{self, Definition, Source};
use super::scanner::Place;
use super::{Expr, Times, check_start, repeat};
use crate::automaton::{Nfa, NfaBuilder};
use crate::collections::{IndexMap, Map};
use crate::ir::{Ir, RuleId, Symbol};
use crate::limits::{NESTING, too_large};
use crate::regex::{RegexCompiler, Usage};

/// Turns a terminal's characters into what is written for them.
type Spell<'a> = &'a dyn Fn(Nfa) -> Result<Nfa>;

struct Lowering<'a> {
    ir: &'a mut Ir,
    regexes: &'a RegexCompiler,
    source: &'a Source<'a>,
    spell: Spell<'a>,
    /// Any run of ignored terminals.
    ignored: Option<Nfa>,
    patterns: Map<&'a str, Rc<str>>,
    lexemes: Map<String, Symbol>,
    /// Each rule in use, with its arguments if it is a template.
    rules: IndexMap<(&'a str, Vec<Symbol>), RuleId>,
    /// The parameters of the rule being lowered.
    bindings: Map<&'a str, Symbol>,
    /// The place of the last pattern or terminal, for errors.
    place: Place<'a>,
}

fn is_terminal(name: &str) -> bool {
    name.trim_start_matches('_')
        .starts_with(|first: char| first.is_ascii_uppercase())
}

/// Adds the grammar to `ir`, and returns its rule `start`.
pub(crate) fn compile(ir: &mut Ir, regexes: &RegexCompiler, source: &str) -> Result<Symbol> {
    let source = &lark_syntax::parse(source)?;
    let (whole, place) = lower_source(ir, regexes, source, &Ok)?;
    check_start(ir, whole, place)
}

/// As [`compile`], for a part of a larger constraint, which is analysed once it is whole. The rule
/// that it returns is the last.
pub(crate) fn lower(
    ir: &mut Ir,
    regexes: &RegexCompiler,
    source: &str,
    spell: Spell<'_>,
) -> Result<Symbol> {
    Ok(lower_source(ir, regexes, &lark_syntax::parse(source)?, spell)?.0)
}

fn lower_source<'a>(
    ir: &mut Ir,
    regexes: &RegexCompiler,
    source: &Source<'a>,
    spell: Spell<'_>,
) -> Result<(Symbol, Place<'a>)> {
    let Some(&Definition { place, .. }) = source.definitions.get("start") else {
        return Err(
            Code::ConstraintInvalid.error("the grammar has no rule `start`; add `start: ...`")
        );
    };
    let mut lowering = Lowering {
        ir,
        regexes,
        source,
        spell,
        ignored: None,
        patterns: Map::default(),
        lexemes: Map::default(),
        rules: IndexMap::default(),
        bindings: Map::default(),
        place,
    };
    let whole = lowering
        .lower_all(place)
        .map_err(|error| match error.place() {
            Some(known) if known.starts_with("line") => error,
            _ => lowering.place.of(error),
        })?;
    Ok((whole, place))
}

impl<'a> Lowering<'a> {
    fn lower_all(&mut self, place: Place<'a>) -> Result<Symbol> {
        if !self.source.ignored.is_empty() {
            let mut run = NfaBuilder::new();
            run.accept(0, 0);
            for ignored in &self.source.ignored {
                let nfa = self
                    .regexes
                    .compile(&self.pattern(ignored, 0)?, Usage::Terminal)?;
                self.ir.charge(nfa.size())?;
                run.embed(0, &nfa, 0);
            }
            self.ignored = Some(run.finish());
        }
        let whole = vec![
            self.rule("start", Vec::new(), place)?,
            self.lexeme(String::new())?,
        ];
        let mut next = 0;
        while let Some(((name, arguments), &rule)) = self.rules.get_index(next) {
            next += 1;
            let definition = &self.source.definitions[name];
            self.bindings = definition
                .parameters
                .iter()
                .copied()
                .zip(arguments.iter().copied())
                .collect();
            self.place = definition.place;
            self.ir.names.push((rule, (*name).into()));
            let productions = self.productions(&definition.options)?;
            self.ir.define(rule, productions);
        }
        Ok(self.ir.add_choice(vec![whole]))
    }

    fn definition(
        &self,
        name: &str,
        arguments: usize,
        place: Place<'_>,
    ) -> Result<&'a Definition<'a>> {
        let definition = self
            .source
            .definitions
            .get(name)
            .ok_or_else(|| place.invalid(format!("`{name}` is never defined or imported")))?;
        match definition.parameters.len() {
            wanted if wanted == arguments => Ok(definition),
            wanted => Err(place.invalid(format!(
                "`{name}` takes {wanted} arguments, not {arguments}"
            ))),
        }
    }

    fn rule(&mut self, name: &'a str, arguments: Vec<Symbol>, place: Place<'_>) -> Result<Symbol> {
        self.definition(name, arguments.len(), place)?;
        Ok(Symbol::Rule(
            *self
                .rules
                .entry((name, arguments))
                .or_insert_with(|| self.ir.declare()),
        ))
    }

    fn productions(&mut self, options: &'a [Expr<'a>]) -> Result<Vec<Vec<Symbol>>> {
        let (mut productions, mut words) = (Vec::new(), Vec::new());
        for option in options {
            match option {
                Expr::Text(text) => words.push(regex_syntax::escape(text)),
                Expr::Sequence(parts) => productions.push(self.symbols(parts)?),
                other => productions.push(vec![self.symbol(other)?]),
            }
        }
        // A long list of words is one lexeme, not one for each.
        if !words.is_empty() {
            productions.push(vec![self.lexeme(words.join("|"))?]);
        }
        self.ir.charge(32 * productions.len())?;
        Ok(productions)
    }

    fn symbols(&mut self, exprs: &'a [Expr<'a>]) -> Result<Vec<Symbol>> {
        self.ir.charge(4 * exprs.len())?;
        exprs.iter().map(|expr| self.symbol(expr)).collect()
    }

    fn symbol(&mut self, expr: &'a Expr<'a>) -> Result<Symbol> {
        let productions = match expr {
            Expr::Name(name, ..) if self.bindings.contains_key(name) => {
                return Ok(self.bindings[name]);
            }
            Expr::Name(name, arguments, place) if !is_terminal(name) => {
                let arguments = self.symbols(arguments)?;
                return self.rule(name, arguments, *place);
            }
            Expr::Repeat(item, times) => {
                let item = self.symbol(item)?;
                return repeat(self.ir, item, *times);
            }
            Expr::Sequence(parts) => vec![self.symbols(parts)?],
            Expr::Choice(options) => self.productions(options)?,
            terminal => {
                let pattern = self.pattern(terminal, 0)?;
                return self.lexeme(pattern);
            }
        };
        Ok(self.ir.add_choice(productions))
    }

    fn lexeme(&mut self, pattern: String) -> Result<Symbol> {
        if let Some(&known) = self.lexemes.get(&pattern) {
            return Ok(known);
        }
        let mut nfa = self.regexes.compile(&pattern, Usage::Terminal)?;
        if let Some(ignored) = &self.ignored {
            let mut both = NfaBuilder::with_states(3);
            both.embed(0, ignored, 1);
            both.embed(1, &nfa, 2);
            both.accept(2, 0);
            nfa = both.finish();
        }
        let symbol = Symbol::Lexeme(self.ir.add_lexeme((self.spell)(nfa)?)?);
        self.lexemes.insert(pattern, symbol);
        Ok(symbol)
    }

    /// Writes a terminal as one regex, which is how Lark gives it meaning.
    fn pattern(&mut self, expr: &'a Expr<'a>, depth: usize) -> Result<String> {
        if depth > NESTING {
            return Err(too_large(&format!(
                "a terminal refers to itself, or nests more than {NESTING} deep"
            )));
        }
        let pattern = match expr {
            Expr::Text(text) => regex_syntax::escape(text),
            Expr::Class(_) => {
                return Err(Code::Internal.error("Lark has no bare character classes"));
            }
            Expr::Pattern(pattern, place) => {
                self.place = *place;
                // Alone first, so that a stray bracket can't pair up with one that is added here.
                crate::regex::check(pattern, Usage::Terminal)?;
                pattern.clone()
            }
            Expr::Name(name, _, place) if !is_terminal(name) => {
                return Err(place.invalid(format!(
                    "the rule `{name}` can't be used in a terminal or in `%ignore`"
                )));
            }
            Expr::Name(name, arguments, place) => {
                let definition = self.definition(name, arguments.len(), *place)?;
                if !self.patterns.contains_key(name) {
                    let pattern = self.patterns_joined(&definition.options, "|", depth)?;
                    self.patterns.insert(name, pattern.into());
                }
                self.place = definition.place;
                self.patterns[name].to_string()
            }
            Expr::Sequence(parts) => self.patterns_joined(parts, "", depth)?,
            Expr::Choice(options) => self.patterns_joined(options, "|", depth)?,
            Expr::Repeat(item, Times { min, max }) => {
                let max = max.map_or(String::new(), |max| max.to_string());
                format!("(?:{}){{{min},{max}}}", self.pattern(item, depth + 1)?)
            }
        };
        self.ir.charge(pattern.len())?;
        Ok(pattern)
    }

    fn patterns_joined(
        &mut self,
        exprs: &'a [Expr<'a>],
        separator: &str,
        depth: usize,
    ) -> Result<String> {
        let mut patterns = Vec::new();
        for expr in exprs {
            let pattern = self.pattern(expr, depth + 1)?;
            patterns.push(if exprs.len() > 1 {
                format!("(?:{pattern})")
            } else {
                pattern
            });
        }
        Ok(patterns.join(separator))
    }
}
