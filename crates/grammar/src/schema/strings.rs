//! Lowers facts about a string to a lexeme.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use tokenrail_error::{Code, Result};
use tokenrail_parts::{ANSWERS, CALLS};

use super::expand::Facts;
use super::formats::Reach;
use super::terms::{Atom, Fact, Formula, Kind};
use super::{Compiler, passages, quoting};
use crate::automaton::Nfa;
use crate::collections::Order;
use crate::ir::{Bounds, LexemeId};
use crate::notation::{Enclosure, Notation, python};
use crate::regex::Usage;

static ANY_CHARACTERS: LazyLock<Arc<Nfa>> = LazyLock::new(|| Arc::new(quoting::any_characters()));
static ANY_STRING: LazyLock<Arc<Nfa>> = LazyLock::new(|| Arc::new(quoting::any_string()));
static ANY_KEY: LazyLock<Arc<Nfa>> =
    LazyLock::new(|| Arc::new(quoting::quote(&ANY_CHARACTERS, b'"')));

impl<'a> Compiler<'a> {
    /// The length bounds, and the other facts with those that hold first.
    fn split_length(&self, facts: &Facts) -> (Bounds, Vec<Fact>) {
        let mut bounds = Bounds::ANY;
        let mut others = Vec::new();
        for &fact in facts {
            match *self.terms.atom(fact) {
                Atom::MinLength(limit) => bounds.narrow(limit, fact.holds),
                _ => others.push(fact),
            }
        }
        others.order_by_key(|fact| (!fact.holds, fact.atom));
        (bounds, others)
    }

    /// The characters of the strings for which an atom holds.
    fn atom_language(&mut self, fact: Fact, reach: Reach) -> Result<Arc<Nfa>> {
        let atom = self.terms.atom(fact);
        if let Atom::Format(format) = *atom {
            return format.language(reach.of(fact.holds), self.regexes);
        }
        let key = (
            vec![Fact {
                holds: true,
                ..fact
            }],
            Reach::Valid,
        );
        if let Some(known) = self.languages.get(&key) {
            return Ok(known.clone());
        }
        let nfa = match &*atom {
            Atom::Pattern(pattern) => self.regexes.compile(pattern, Usage::Search),
            Atom::Regex(pattern) => self.regexes.compile(pattern, Usage::Whole),
            Atom::Lark(_) => {
                Err(Code::ConstraintUnsupported.error("this must be a string's only constraint"))
            }
            Atom::Strings(strings) => Ok(Nfa::words(strings)),
            Atom::Quote => Ok(ANSWERS
                .here()?
                .enter(|| passages::language(&self.options.quotable))),
            _ => return Ok(ANY_CHARACTERS.clone()),
        };
        let nfa = nfa.map_err(|error| error.at(self.terms.pointer_to_fact(fact)()))?;
        self.remember(key, nfa)
    }

    fn remember(&mut self, key: (Vec<Fact>, Reach), nfa: Nfa) -> Result<Arc<Nfa>> {
        self.charge(4 * (nfa.states() + nfa.size()))?;
        Ok(self.languages.entry(key).or_insert(Arc::new(nfa)).clone())
    }

    /// The characters of the strings that have all of `facts`, none of which is a length.
    fn language(&mut self, facts: &[Fact], reach: Reach) -> Result<Arc<Nfa>> {
        let mut language = ANY_CHARACTERS.clone();
        for (index, &fact) in facts.iter().enumerate() {
            self.charge(index)?;
            let atom = self.atom_language(fact, reach)?;
            let key = (facts[..=index].to_vec(), reach);
            language = match self.languages.get(&key) {
                _ if index == 0 && fact.holds => atom,
                Some(known) => known.clone(),
                None if fact.holds => self.remember(key, language.intersection(&atom)?)?,
                None => self.remember(key, language.difference(&atom)?)?,
            };
        }
        Ok(language)
    }

    /// The characters that are written for `facts`. Formats keep to what every validator takes,
    /// unless the schema plainly asks for more.
    fn written_language(&mut self, facts: &[Fact]) -> Result<Arc<Nfa>> {
        let (mut yields, mut has_pattern) = (false, false);
        for &fact in facts.iter().filter(|fact| fact.holds) {
            match *self.terms.atom(fact) {
                Atom::Format(format) => yields |= format.yields_to_pattern(),
                Atom::Pattern(_) => has_pattern = true,
                _ => {}
            }
        }
        let portable = self.language(facts, Reach::Portable)?;
        match portable.is_empty() || yields && has_pattern {
            true => self.language(facts, Reach::Valid),
            false => Ok(portable),
        }
    }

    fn has_facts(&mut self, text: &str, facts: &[Fact], reach: Reach) -> Result<bool> {
        for &fact in facts {
            self.charge(1 + text.len() / 4)?;
            let holds = match &*self.terms.atom(fact) {
                &Atom::MinLength(limit) => text.chars().count() >= limit as usize,
                Atom::Strings(strings) => strings.binary_search(&text).is_ok(),
                _ => self
                    .atom_language(fact, reach)?
                    .matches(text.as_bytes(), &mut self.scratch),
            };
            if holds != fact.holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// If `facts` include an `enum`, those of its strings that have them all, up to `enough`.
    pub(super) fn listed_strings(
        &mut self,
        facts: &Facts,
        reach: Reach,
        enough: usize,
    ) -> Result<Option<Vec<&'a str>>> {
        for (index, &fact) in facts.iter().enumerate() {
            if let (Atom::Strings(strings), true) = (&*self.terms.atom(fact), fact.holds) {
                let others = [&facts[..index], &facts[index + 1..]].concat();
                let mut kept = Vec::new();
                for &string in strings {
                    if kept.len() < enough && self.has_facts(string, &others, reach)? {
                        kept.push(string);
                    }
                }
                return Ok(Some(kept));
            }
        }
        Ok(None)
    }

    /// True only if the string `text` is sure to satisfy `formula`.
    pub(super) fn surely_satisfies(&mut self, text: &str, formula: Formula) -> Result<bool> {
        if !self.string_alternatives.contains_key(&formula) {
            let alternatives = self.apply(vec![Facts::new()], formula, Kind::String)?;
            self.string_alternatives
                .insert(formula, Rc::new(alternatives));
        }
        for facts in self.string_alternatives[&formula].clone().iter() {
            if self.has_facts(text, facts, Reach::Valid)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn string_contradicts(&mut self, facts: &Facts) -> Result<bool> {
        if let Some(strings) = self.listed_strings(facts, Reach::Outer, 1)? {
            return Ok(strings.is_empty());
        }
        let (bounds, others) = self.split_length(facts);
        // With one pattern, or none that holds, a contradiction is too rare to look for.
        let worth_checking = others.len() > 1 && others[0].holds;
        Ok(bounds.min > bounds.max
            || worth_checking && self.language(&others, Reach::Outer)?.is_empty())
    }

    pub(super) fn string(&mut self, facts: &Facts, one_spelling: bool) -> Result<LexemeId> {
        match self.listed_strings(facts, Reach::Valid, usize::MAX)? {
            Some(strings) => {
                Ok((self.ir).add_words(strings.into_iter().map(quoting::spell).collect()))
            }
            None => self.quoted_language(facts, one_spelling, b'"'),
        }
    }

    /// The same strings in single quotes, if the notation has those.
    pub(super) fn twin_string(
        &mut self,
        facts: &Facts,
        one_spelling: bool,
    ) -> Result<Option<LexemeId>> {
        if self.notation != Notation::Python {
            return Ok(None);
        }
        CALLS.call(|| {
            let lexeme = match self.listed_strings(facts, Reach::Valid, usize::MAX)? {
                Some(strings) => {
                    let twin = |string| python::twin(&quoting::spell(string));
                    (self.ir).add_words(strings.into_iter().filter_map(twin).collect())
                }
                None => self.quoted_language(facts, one_spelling, b'\'')?,
            };
            self.ir.lexemes[lexeme as usize].is_twin = true;
            Ok(Some(lexeme))
        })
    }

    fn quoted_language(
        &mut self,
        facts: &Facts,
        one_spelling: bool,
        quote: u8,
    ) -> Result<LexemeId> {
        let (bounds, others) = self.split_length(facts);
        let is_free = others.is_empty();
        let key = (others, one_spelling && is_free, quote);
        if !self.quoted.contains_key(&key) {
            let nfa = match (is_free, one_spelling) {
                (true, true) if quote == b'"' => ANY_KEY.clone(),
                (true, false) if self.notation == Notation::Python => {
                    CALLS.call(|| Ok(Arc::new(quoting::any_python_string(quote))))?
                }
                (true, false) => ANY_STRING.clone(),
                _ => Arc::new(quoting::quote(&*self.written_language(&key.0)?, quote)),
            };
            self.quoted.insert(key.clone(), self.ir.add_automaton(nfa)?);
        }
        let lexeme = self.ir.add_bounded(self.quoted[&key], bounds)?;
        if one_spelling {
            self.ir.assess_supply(lexeme, is_free);
        }
        Ok(lexeme)
    }

    pub(super) fn is_listed(&mut self, facts: &Facts) -> Result<bool> {
        Ok(self.listed_strings(facts, Reach::Valid, 0)?.is_some())
    }

    /// As [`Self::string`], but written with no escapes. `must_differ` is for texts that may not
    /// repeat.
    pub(super) fn enclosed_string(
        &mut self,
        facts: &Facts,
        enclosure: &Enclosure,
        must_differ: bool,
    ) -> Result<LexemeId> {
        let lexeme =
            CALLS.call(
                || match self.listed_strings(facts, Reach::Valid, usize::MAX)? {
                    Some(strings) => self.enclosed_words(&strings, enclosure),
                    None => self.enclosed_language(facts, enclosure, must_differ),
                },
            )?;
        self.ir.lexemes[lexeme as usize].opening = Some(enclosure.open);
        Ok(lexeme)
    }

    fn enclosed_words(&mut self, strings: &[&str], enclosure: &Enclosure) -> Result<LexemeId> {
        let mut words = Vec::new();
        for string in strings {
            match self.can_enclose(string, enclosure)? {
                true => words.push(enclosure.spell(string)),
                false => self.warnings.push(format!(
                    "the model's call syntax has no way to write {string:?} as a string here"
                )),
            }
        }
        Ok(self.ir.add_words(words))
    }

    fn enclosed_language(
        &mut self,
        facts: &Facts,
        enclosure: &Enclosure,
        must_differ: bool,
    ) -> Result<LexemeId> {
        let (mut bounds, others) = self.split_length(facts);
        let key = (others, enclosure.clone());
        if !self.enclosed.contains_key(&key) {
            let forbidden = self.forbidden_in(enclosure)?;
            let characters = self.written_language(&key.0)?.difference(&forbidden)?;
            let nfa = Arc::new(quoting::enclose(&characters, enclosure));
            self.enclosed
                .insert(key.clone(), self.ir.add_automaton(nfa)?);
        }
        let closing = enclosure.close.len() as u32;
        bounds.max = bounds.max.saturating_add(closing);
        if bounds.min > 0 {
            bounds.min = bounds.min.saturating_add(closing);
        }
        let lexeme = self.ir.add_bounded(self.enclosed[&key], bounds)?;
        if must_differ {
            self.ir.assess_supply(lexeme, key.0.is_empty());
        }
        Ok(lexeme)
    }
}
