//! Where lowering depends on the [`Notation`]: punctuation, keys, and strings with no escapes.

use std::sync::Arc;

use tokenrail_error::{Code, Result};
use tokenrail_parts::CALLS;

use super::expand::Facts;
use super::terms::{Formula, Kind};
use super::{Compiler, Place, quoting};
use crate::automaton::Nfa;
use crate::ir::{Ir, LexemeId, Punctuation, Symbol};
use crate::notation::{Enclosure, Notation, bare, python, xml};
use crate::regex::Usage;

/// The punctuation of objects that are not parameters, and of arrays.
pub(super) fn punctuation(
    ir: &mut Ir,
    notation: Notation,
    space: Option<LexemeId>,
) -> [Punctuation; 2] {
    let [comma, colon, open, close] = [",", ":", "{", "}"].map(|text| ir.add_literal(text));
    let is_json = notation != Notation::BareKeys;
    let braces = Punctuation {
        open,
        close,
        comma: Some(comma),
        colon: is_json.then_some(colon),
        space: space.filter(|_| is_json),
    };
    let brackets = Punctuation {
        open: ir.add_literal("["),
        close: ir.add_literal("]"),
        ..braces
    };
    [braces, brackets]
}

impl Compiler<'_> {
    pub(super) fn object_punctuation(&mut self) -> Punctuation {
        match self.place {
            Place::Parameters => Punctuation {
                open: self.ir.add_literal(">"),
                close: self.ir.add_literal(xml::END_OF_OBJECT),
                comma: None,
                colon: Some(self.ir.add_literal("\n")),
                space: None,
            },
            Place::Keywords => Punctuation {
                open: self.ir.add_literal("("),
                close: self.ir.add_literal(")"),
                colon: None,
                ..self.braces
            },
            _ => self.braces,
        }
    }

    /// The ways to write a key, the usual one first. There are none for JSON's way.
    fn key_enclosures(&self) -> Vec<Enclosure> {
        let list = || match (self.notation, self.place) {
            (Notation::BareKeys, _) => vec![bare::key(), bare::quoted_key()],
            (_, Place::Parameters) => vec![xml::key()],
            (_, Place::Keywords) => vec![python::keyword()],
            _ => Vec::new(),
        };
        (self.ir.notated).map_or(Vec::new(), |part| part.enter(list))
    }

    pub(super) fn declared_key(&mut self, name: &str) -> Result<Vec<u8>> {
        let enclosures = self.key_enclosures();
        if enclosures.is_empty() {
            return Ok(quoting::spell(name));
        }
        CALLS.call(|| self.enclosed_key(name, enclosures))
    }

    fn enclosed_key(&mut self, name: &str, enclosures: Vec<Enclosure>) -> Result<Vec<u8>> {
        if self.place == Place::Keywords {
            return Ok(python::spell_keyword(name).into_bytes());
        }
        for enclosure in enclosures {
            if self.can_enclose(name, &enclosure)? {
                return Ok(enclosure.spell(name));
            }
        }
        Err(Code::ConstraintUnsupported.error(format!(
            "the model's call syntax has no way to write the property name {name:?}; rename it"
        )))
    }

    /// The declared keys in single quotes, if they may be written so.
    pub(super) fn twin_keys(&self, keys: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let has_twins = self.notation == Notation::Python && self.place == Place::Plain;
        let twins = || keys.iter().filter_map(|key| python::twin(key)).collect();
        (self.ir.twins.filter(|_| has_twins)).map_or(Vec::new(), |part| part.enter(twins))
    }

    pub(super) fn undeclared_keys(&mut self, facts: &Facts) -> Result<Vec<LexemeId>> {
        match self.key_enclosures().first() {
            Some(enclosure) => Ok(vec![self.enclosed_string(facts, enclosure, true)?]),
            None => self.scalars(Kind::String, facts, true),
        }
    }

    /// With `one_spelling`, texts differ only if their values do, twins aside.
    pub(super) fn scalars(
        &mut self,
        kind: Kind,
        facts: &Facts,
        one_spelling: bool,
    ) -> Result<Vec<LexemeId>> {
        let is_bare = self.notation == Notation::BareKeys;
        let is_python = self.notation == Notation::Python;
        let has_two_words = is_python || is_bare && kind == Kind::Null;
        Ok(vec![match (kind, kind.words()) {
            (_, Some(words)) if has_two_words && !one_spelling => self.either_word(words),
            (_, Some(words)) => self.ir.add_literal(words[usize::from(is_python)]),
            (Kind::Number, _) => self.number(facts, one_spelling)?,
            _ if is_bare => {
                CALLS.call(|| self.enclosed_string(facts, &bare::string(), one_spelling))?
            }
            _ => {
                let mut both = vec![self.string(facts, one_spelling)?];
                both.extend(self.twin_string(facts, one_spelling)?);
                return Ok(both);
            }
        }])
    }

    fn either_word(&mut self, words: [&str; 2]) -> LexemeId {
        self.ir.add_words(words.map(Vec::from).into())
    }

    /// The productions for one alternative of an XML parameter that is read as any of `kinds`.
    pub(super) fn parameter(
        &mut self,
        kinds: u8,
        kind: Kind,
        facts: &Facts,
    ) -> Result<Vec<Vec<Symbol>>> {
        if kind == Kind::String {
            let [usual, loose] = xml::strings(kinds);
            // The masks lead a model to the end of a listed string, so one ending will do.
            let loose = (!self.is_listed(facts)?).then_some(loose);
            let lower = |enclosure| self.enclosed_string(facts, &enclosure, false);
            let lexemes = [usual].into_iter().chain(loose).map(lower);
            return lexemes.map(|id| Ok(vec![Symbol::Lexeme(id?)])).collect();
        }
        let values = match kind.words() {
            Some(words) => vec![Symbol::Lexeme(self.either_word(words))],
            None => self.lower_alternative(kind, facts)?,
        };
        let end = Symbol::Lexeme(self.ir.add_literal(xml::END_OF_VALUE));
        Ok(values.into_iter().map(|value| vec![value, end]).collect())
    }

    /// What each parameter of the object `root` can be, in any of its alternatives.
    pub(super) fn parameter_kinds(&mut self, root: Formula) -> Result<xml::Kinds> {
        let parts = self.conjuncts(&[root])?;
        let alternatives = self.expand(&parts, Kind::Object)?;
        let mut names = crate::collections::IndexMap::default();
        for facts in &alternatives {
            names.extend(self.names(facts));
        }
        let mut kinds = xml::Kinds::default();
        for facts in &alternatives {
            let about_values = self.about_values(facts);
            for &name in names.keys() {
                let formulas = self.property_formulas(&about_values, name, false)?;
                *kinds.declared.entry(name.into()).or_default() |= self.kinds_of(&formulas)?;
            }
            for class in self.classes(facts)?.0 {
                kinds.undeclared |= self.kinds_of(&class.value)?;
            }
        }
        Ok(kinds)
    }

    fn kinds_of(&mut self, formulas: &[Formula]) -> Result<u8> {
        let parts = self.conjuncts(formulas)?;
        let mut kinds = 0;
        for kind in self.terms.possible_kinds(&parts) {
            if !self.expand(&parts, kind)?.is_empty() {
                kinds |= kind.bit();
            }
        }
        Ok(kinds)
    }

    /// Where the value of the declared property `name` is.
    pub(super) fn place_of(&self, name: &str) -> Place {
        let kinds = self.kinds.declared.get(name.as_bytes());
        match self.place {
            Place::Parameters => Place::Parameter(*kinds.unwrap_or(&self.kinds.undeclared)),
            _ => Place::Plain,
        }
    }

    /// Where the value of any other key is. Another alternative may declare that key, and so add
    /// to the ways in which its value is read.
    pub(super) fn place_of_others(&mut self, is_declared: impl Fn(&[u8]) -> bool) -> Result<Place> {
        if self.place != Place::Parameters {
            return Ok(Place::Plain);
        }
        self.charge(self.kinds.declared.len())?;
        let elsewhere = self
            .kinds
            .declared
            .iter()
            .filter(|(name, _)| !is_declared(name));
        let kinds = elsewhere.fold(self.kinds.undeclared, |all, (_, kinds)| all | kinds);
        Ok(Place::Parameter(kinds))
    }

    /// The texts that `enclosure` can't hold.
    pub(super) fn forbidden_in(&mut self, enclosure: &Enclosure) -> Result<Arc<Nfa>> {
        if let Some(known) = self.forbidden.get(&enclosure.forbidden) {
            return Ok(known.clone());
        }
        let nfa = Arc::new(self.regexes.compile(&enclosure.forbidden, Usage::Search)?);
        let pattern = enclosure.forbidden.clone();
        Ok(self.forbidden.entry(pattern).or_insert(nfa).clone())
    }

    pub(super) fn can_enclose(&mut self, text: &str, enclosure: &Enclosure) -> Result<bool> {
        self.charge(1 + text.len() / 4)?;
        let forbidden = self.forbidden_in(enclosure)?;
        Ok(!forbidden.matches(text.as_bytes(), &mut self.scratch))
    }
}
