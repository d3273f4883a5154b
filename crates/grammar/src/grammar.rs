//! Compiled constraints, and the builder that composes them.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use tokenrail_error::{Code, Result};

use crate::ebnf::{gbnf, lark};
use crate::ir::{IMPOSSIBLE, Ir, RuleId, RuleKind, Symbol};
use crate::regex::{RegexCompiler, Usage};
use crate::{JsonOptions, Notation, Reader, Vocabulary, schema};

/// A compiled constraint. It never changes, and serves any number of matchers and vocabularies.
pub struct Grammar {
    pub(crate) ir: Arc<Ir>,
    pub(crate) start: RuleId,
    warnings: Vec<String>,
}

impl Grammar {
    /// One JSON value that is valid under `schema`, with no whitespace around it.
    pub fn json_schema(schema: &Value) -> Result<Self> {
        Self::json_schema_with(schema, &JsonOptions::default())
    }

    /// As [`Self::json_schema`], with a choice of layout.
    pub fn json_schema_with(schema: &Value, options: &JsonOptions) -> Result<Self> {
        Self::build(|builder| builder.json_schema_with(schema, options))
    }

    /// A text that `pattern`, in ECMA-262's syntax, matches from start to end.
    pub fn regex(pattern: &str) -> Result<Self> {
        Self::build(|builder| builder.regex(pattern))
    }

    /// A text of the rule `start` of a Lark grammar.
    pub fn lark(source: &str) -> Result<Self> {
        Self::build(|builder| builder.lark(source))
    }

    /// A text of the rule `root` of a GBNF grammar.
    pub fn gbnf(source: &str) -> Result<Self> {
        Self::build(|builder| builder.gbnf(source))
    }

    fn build(start: impl FnOnce(&mut GrammarBuilder) -> Result<Rule>) -> Result<Self> {
        let mut builder = GrammarBuilder::new();
        let start = start(&mut builder)?;
        builder.finish(start)
    }

    /// What was read but asserts nothing, such as an unknown `format`, each with its place.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Fails if some text could come to need a byte that `vocabulary` has no token for. A few
    /// vocabularies lack the control characters that their training text never had.
    pub fn check_vocabulary(&self, vocabulary: &Vocabulary) -> Result<()> {
        let has_token = |byte| vocabulary.has_token_for(byte);
        let spelled: Vec<bool> = (0..=u8::MAX).map(has_token).collect();
        for automaton in &self.ir.automata {
            if let Some(byte) = automaton.needed_byte(&spelled) {
                return Err(Code::ConstraintUnsupported.error(format!(
                    "the constraint needs the byte 0x{byte:02x}, and the model has no token for it"
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grammar")
            .field("warnings", &self.warnings)
            .finish_non_exhaustive()
    }
}

/// A part of a grammar, good only in the [`GrammarBuilder`] that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule(Symbol);

/// Composes a grammar from literals, regexes, schemas and other grammars.
#[derive(Default)]
pub struct GrammarBuilder {
    ir: Ir,
    regexes: RegexCompiler,
    warnings: Vec<String>,
    has_foreign_rule: bool,
}

impl GrammarBuilder {
    /// An empty builder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Exactly `text`.
    pub fn literal(&mut self, text: &str) -> Rule {
        Rule(Symbol::Lexeme(self.ir.add_literal(text)))
    }

    /// As [`Grammar::regex`].
    pub fn regex(&mut self, pattern: &str) -> Result<Rule> {
        let nfa = self.regexes.compile(pattern, Usage::Whole)?;
        if nfa.is_empty() {
            return Err(Code::ConstraintUnsatisfiable.error("no text matches the pattern"));
        }
        Ok(Rule(Symbol::Lexeme(self.ir.add_lexeme(nfa)?)))
    }

    /// As [`Grammar::json_schema`]. References resolve against `schema`.
    pub fn json_schema(&mut self, schema: &Value) -> Result<Rule> {
        self.json_schema_with(schema, &JsonOptions::default())
    }

    /// As [`Grammar::json_schema_with`].
    pub fn json_schema_with(&mut self, schema: &Value, options: &JsonOptions) -> Result<Rule> {
        Ok(self.notated(schema, options, Notation::Json)?.0)
    }

    /// A value of `schema` in `notation`, and what turns its text into JSON. In any notation but
    /// JSON the value is an object.
    pub fn notated(
        &mut self,
        schema: &Value,
        options: &JsonOptions,
        notation: Notation,
    ) -> Result<(Rule, Reader)> {
        let (rule, reader, warnings) =
            schema::compile(&mut self.ir, &self.regexes, schema, options, notation)?;
        self.warnings.extend(warnings);
        Ok((Rule(Symbol::Rule(rule)), reader))
    }

    /// As [`Grammar::lark`].
    pub fn lark(&mut self, source: &str) -> Result<Rule> {
        lark::compile(&mut self.ir, &self.regexes, source).map(Rule)
    }

    /// As [`Grammar::gbnf`].
    pub fn gbnf(&mut self, source: &str) -> Result<Rule> {
        gbnf::compile(&mut self.ir, &self.regexes, source, &mut self.warnings).map(Rule)
    }

    /// Each of `parts` in turn.
    pub fn sequence(&mut self, parts: &[Rule]) -> Rule {
        let symbols = parts.iter().map(|&part| self.symbol(part)).collect();
        Rule(self.ir.add_choice(vec![symbols]))
    }

    /// Any one of `options`.
    pub fn choice(&mut self, options: &[Rule]) -> Rule {
        let productions = options
            .iter()
            .map(|&option| vec![self.symbol(option)])
            .collect();
        Rule(self.ir.add_choice(productions))
    }

    /// Zero or more of `item`.
    pub fn repeat(&mut self, item: Rule) -> Rule {
        let item = self.symbol(item);
        Rule(self.ir.add_repeat(item))
    }

    /// The grammar of the texts of `start`.
    pub fn finish(mut self, start: Rule) -> Result<Grammar> {
        let start = vec![vec![self.symbol(start)]];
        if self.has_foreign_rule {
            return Err(Code::InvalidRequest.error("a rule from another builder was used"));
        }
        let start = self.ir.add_rule(RuleKind::Choice(start));
        self.ir.analyse()?;
        if self.ir.costs.of_rule(start) == IMPOSSIBLE {
            return Err(Code::ConstraintUnsatisfiable.error("no text matches the grammar"));
        }
        Ok(Grammar {
            ir: Arc::new(self.ir),
            start,
            warnings: self.warnings,
        })
    }

    fn symbol(&mut self, Rule(symbol): Rule) -> Symbol {
        let exists = match symbol {
            Symbol::Lexeme(lexeme) => (lexeme as usize) < self.ir.lexemes.len(),
            Symbol::Rule(rule) => (rule as usize) < self.ir.rules.len(),
        };
        self.has_foreign_rule |= !exists;
        if exists { symbol } else { self.literal("").0 }
    }
}

impl fmt::Debug for GrammarBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrammarBuilder").finish_non_exhaustive()
    }
}
