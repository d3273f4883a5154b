//! JSON Schema, from draft-04 to 2020-12.
//!
//! 1. [`keywords`] reads the document into a Boolean formula over *atoms*, each of which says one
//!    thing about one kind of value. To add a keyword, add it there or, if it holds schemas,
//!    in [`applicators`].
//! 2. [`expand`] turns the formula for a value into alternatives, each a list of facts.
//! 3. [`strings`], [`numbers`], [`arrays`] and [`objects`] lower one alternative to a lexeme or a
//!    rule. The schemas for items and properties go back to step 2.

mod applicators;
mod arrays;
mod constants;
mod decimal;
mod embedded;
mod expand;
mod formats;
mod intervals;
mod keywords;
mod labels;
mod multiples;
mod notations;
mod numbers;
mod objects;
mod passages;
mod quoting;
mod references;
mod strings;
mod terms;
mod unevaluated;

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;
use tokenrail_error::{Code, Error, Result};
use tokenrail_parts::CALLS;

use crate::automaton::{Nfa, NfaBuilder, Scratch};
use crate::collections::{Map, Order};
use crate::ir::{
    AutomatonId, Bounds, IMPOSSIBLE, Ir, LexemeId, Punctuation, RuleId, RuleKind, Symbol,
};
use crate::limits::{SCHEMA_WORK, too_large};
use crate::notation::{Enclosure, Notation, Reader, Reading, bare, python, xml};
use crate::regex::RegexCompiler;
use expand::Facts;
use formats::Reach;
pub use passages::is_passage;
pub(crate) use terms::Kind;
use terms::{Fact, Formula, Terms};

/// How JSON is laid out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct JsonOptions {
    /// Let properties come in any order. By default the required ones keep the schema's.
    pub any_order: bool,
    /// The most whitespace characters between two JSON tokens: 32 by default.
    pub max_whitespace: u16,
    /// The texts of which a string with `x-quote` is a passage. Without any, the keyword is refused.
    pub quotable: Vec<String>,
}

impl Default for JsonOptions {
    fn default() -> Self {
        Self {
            any_order: false,
            max_whitespace: 32,
            quotable: Vec::new(),
        }
    }
}

/// Where a value is, as far as that bears on how it is written.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Plain,
    /// The object whose members are XML parameters.
    Parameters,
    /// One of its members, whose text may be read as any of these [`Kind::bit`]s.
    Parameter(u8),
    /// The object whose members are Python's keyword arguments.
    Keywords,
}

struct Compiler<'a> {
    ir: &'a mut Ir,
    regexes: &'a RegexCompiler,
    options: &'a JsonOptions,
    notation: Notation,
    kinds: xml::Kinds,
    /// Of the value that is being lowered.
    place: Place,
    warnings: Vec<String>,
    terms: Terms<'a>,
    braces: Punctuation,
    brackets: Punctuation,
    scratch: Scratch,
    work: usize,
    /// How deep `apply` has recursed, and how many properties down a check for emptiness is.
    depth: usize,
    probe_depth: usize,

    values: Map<(Vec<Formula>, Place), RuleId>,
    unlowered: VecDeque<(RuleId, Vec<Formula>, Place)>,
    /// A formula of each value's rule, for naming the place of an error.
    origins: Map<RuleId, Formula>,
    alternatives: Map<(Kind, Facts, Place), Vec<Vec<Symbol>>>,
    emptiness: Map<Vec<Formula>, bool>,
    string_alternatives: Map<Formula, Rc<Vec<Facts>>>,
    languages: Map<(Vec<Fact>, Reach), Arc<Nfa>>,
    quoted: Map<(Vec<Fact>, bool, u8), AutomatonId>,
    enclosed: Map<(Vec<Fact>, Enclosure), AutomatonId>,
    forbidden: Map<String, Arc<Nfa>>,
}

/// Adds the rule for a value of `schema` to `ir`, and returns it with its reader and any warnings.
/// In any notation but JSON, the value is an object.
pub(crate) fn compile(
    ir: &mut Ir,
    regexes: &RegexCompiler,
    schema: &Value,
    options: &JsonOptions,
    notation: Notation,
) -> Result<(RuleId, Reader, Vec<String>)> {
    let (mut terms, root, warnings) = keywords::read(schema, !options.quotable.is_empty())?;
    let mut formulas = vec![root];
    if notation != Notation::Json {
        formulas.push(terms.of_kind(Kind::Object));
        ir.notated = Some(CALLS.here()?);
    }
    if notation == Notation::Python {
        ir.twins = ir.notated;
    }
    let space = (options.max_whitespace > 0)
        .then(|| whitespace(ir, options.max_whitespace))
        .transpose()?;
    let [braces, brackets] = notations::punctuation(ir, notation, space);
    let mut compiler = Compiler {
        ir,
        regexes,
        options,
        notation,
        kinds: xml::Kinds::default(),
        place: Place::Plain,
        warnings,
        terms,
        braces,
        brackets,
        scratch: Scratch::default(),
        work: 0,
        depth: 0,
        probe_depth: 0,
        values: Map::default(),
        unlowered: VecDeque::new(),
        origins: Map::default(),
        alternatives: Map::default(),
        emptiness: Map::default(),
        string_alternatives: Map::default(),
        languages: Map::default(),
        quoted: Map::default(),
        enclosed: Map::default(),
        forbidden: Map::default(),
    };
    let place = match notation {
        Notation::XmlParameters => Place::Parameters,
        Notation::Python => Place::Keywords,
        _ => Place::Plain,
    };
    let rule = compiler.value_at(&formulas, place)?;
    if place == Place::Parameters {
        let kinds = CALLS.call(|| compiler.parameter_kinds(root));
        compiler.kinds = kinds.map_err(|error| compiler.locate(error, rule))?;
    }
    while let Some((rule, formulas, place)) = compiler.unlowered.pop_front() {
        compiler.place = place;
        compiler
            .lower(rule, &formulas)
            .map_err(|error| compiler.locate(error, rule))?;
    }
    compiler.ir.analyse()?;
    if compiler.ir.costs.of_rule(rule) == IMPOSSIBLE {
        let error = Code::ConstraintUnsatisfiable.error("no value can satisfy this schema; look for keywords that contradict each other, or a required property that refers to itself");
        return Err(compiler.locate(error, compiler.culprit(rule)));
    }
    let reading = match notation {
        Notation::Json => None,
        Notation::BareKeys => Some(Reading::Bare(bare::Reader::default())),
        Notation::XmlParameters => Some(Reading::Xml(xml::Reader::new(compiler.kinds))),
        Notation::Python => Some(Reading::Python(python::Reader::default())),
    };
    let reader = Reader(compiler.ir.notated.zip(reading));
    Ok((rule, reader, compiler.warnings))
}

fn whitespace(ir: &mut Ir, max: u16) -> Result<LexemeId> {
    let mut builder = NfaBuilder::with_states(2);
    for from in 0..2 {
        for (low, high) in [(b'\t', b'\n'), (b'\r', b'\r'), (b' ', b' ')] {
            builder.bytes(from, low, high, 1);
        }
    }
    builder.accept(1, 0);
    let automaton = ir.add_automaton(Arc::new(builder.finish()))?;
    ir.add_bounded(automaton, Bounds::at_most(max.into()))
}

impl Compiler<'_> {
    fn charge(&mut self, work: usize) -> Result<()> {
        self.work = self.work.saturating_add(work);
        if self.work > SCHEMA_WORK {
            Err(too_large("the schema's combinators expand to too much"))
        } else {
            Ok(())
        }
    }

    /// The rule for a value that satisfies all of `formulas`. It is lowered later.
    fn value(&mut self, formulas: &[Formula]) -> Result<RuleId> {
        self.value_at(formulas, Place::Plain)
    }

    fn value_at(&mut self, formulas: &[Formula], place: Place) -> Result<RuleId> {
        let parts = self.conjuncts(formulas)?;
        let mut key = parts.clone();
        key.order();
        Ok(*self.values.entry((key, place)).or_insert_with(|| {
            let rule = self.ir.declare();
            self.unlowered.push_back((rule, parts, place));
            self.origins
                .extend(formulas.first().map(|&formula| (rule, formula)));
            rule
        }))
    }

    fn lower(&mut self, rule: RuleId, formulas: &[Formula]) -> Result<()> {
        let mut productions = Vec::new();
        for kind in self.terms.possible_kinds(formulas) {
            for facts in self.expand(formulas, kind)? {
                let key = (kind, facts, self.place);
                if !self.alternatives.contains_key(&key) {
                    let lowered = self.productions(kind, &key.1)?;
                    self.alternatives.insert(key.clone(), lowered);
                }
                productions.extend_from_slice(&self.alternatives[&key]);
            }
        }
        self.ir.charge(16 + productions.len())?;
        self.ir.define(rule, productions);
        Ok(())
    }

    fn productions(&mut self, kind: Kind, facts: &Facts) -> Result<Vec<Vec<Symbol>>> {
        if let Some(symbols) = self.embedded(facts) {
            return Ok(vec![symbols?]);
        }
        match self.place {
            Place::Parameter(kinds) => CALLS.call(|| self.parameter(kinds, kind, facts)),
            _ => {
                let symbols = self.lower_alternative(kind, facts)?;
                Ok(symbols.into_iter().map(|symbol| vec![symbol]).collect())
            }
        }
    }

    fn lower_alternative(&mut self, kind: Kind, facts: &Facts) -> Result<Vec<Symbol>> {
        Ok(match kind {
            Kind::Object => self.objects(facts)?.into_iter().map(Symbol::Rule).collect(),
            Kind::Array => vec![Symbol::Rule(self.array(facts)?)],
            _ => {
                let lexemes = self.scalars(kind, facts, false)?;
                lexemes.into_iter().map(Symbol::Lexeme).collect()
            }
        })
    }

    /// Gives an error the place of the schema for `rule`, unless it has one.
    fn locate(&self, error: Error, rule: RuleId) -> Error {
        match self.origins.get(&rule) {
            Some(&formula) if !error.place().is_some_and(|place| place.starts_with('#')) => {
                error.at(self.terms.pointer_to(formula))
            }
            _ => error,
        }
    }

    /// The innermost required property that makes `rule` impossible.
    fn culprit(&self, mut rule: RuleId) -> RuleId {
        let mut visited = crate::collections::Set::default();
        while visited.insert(rule)
            && let Some(Symbol::Rule(object)) = self.first_alternative(rule)
            && let RuleKind::Object(object) = self.ir.rule(object)
            && let mut required = object
                .properties
                .iter()
                .filter(|property| property.required)
                .filter_map(|property| property.value)
            && let Some(inner) = required.find(|&value| self.ir.costs.of_rule(value) == IMPOSSIBLE)
        {
            rule = inner;
        }
        rule
    }

    fn first_alternative(&self, rule: RuleId) -> Option<Symbol> {
        match self.ir.rule(rule) {
            RuleKind::Choice(productions) => productions.first()?.first().copied(),
            _ => None,
        }
    }
}
