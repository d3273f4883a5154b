//! Expands a formula, for one kind of value, into alternatives that are each a list of facts.
//!
//! That could multiply without end, so alternatives that plainly contradict themselves are dropped
//! as they appear, and a schema is never negated where it already can't hold. Those checks may miss
//! a contradiction, which only costs size: the grammar's own analysis is exact.

use tokenrail_error::{Code, Result};

use super::Compiler;
use super::terms::{Atom, FALSE, Fact, Formula, Kind, Term};
use crate::collections::{IndexSet, Order, Set};
use crate::limits::{ALTERNATIVES, COMBINATOR_DEPTH, too_large};

/// Facts that all hold, in the order in which the schema gave them.
pub(super) type Facts = Vec<Fact>;

/// How many properties deep to look for a contradiction.
const PROBE_DEPTH: usize = 4;
/// Up to this many alternatives are compared in pairs, to drop those that another covers.
const COMPARED: usize = 200;

impl Compiler<'_> {
    /// Splits `formulas` into parts that must all hold, with the choices last.
    pub(super) fn conjuncts(&mut self, formulas: &[Formula]) -> Result<Vec<Formula>> {
        let mut parts = Vec::new();
        let mut visited = Set::default();
        let mut unvisited: Vec<Formula> = formulas.iter().rev().copied().collect();
        while let Some(formula) = unvisited.pop() {
            self.charge(1)?;
            if formula == FALSE || visited.contains(&!formula) {
                return Ok(vec![FALSE]);
            }
            if !visited.insert(formula) {
                continue;
            }
            let negated = formula.is_negated();
            match (&**self.terms.term(formula), negated) {
                (Term::All(inner), true) | (Term::Any(inner), false) if inner.is_empty() => {
                    return Ok(vec![FALSE]);
                }
                (Term::All(inner) | Term::Any(inner) | Term::ExactlyOne(inner), _)
                    if inner.len() == 1 =>
                {
                    unvisited.push(inner[0].negated_if(negated))
                }
                (Term::All(inner), false) | (Term::Any(inner), true) => {
                    unvisited.extend(inner.iter().rev().map(|part| part.negated_if(negated)))
                }
                _ => parts.push(formula),
            }
        }
        parts.order_by_key(|&part| match **self.terms.term(part) {
            Term::Kinds(_) => 0,
            Term::Fact(_) if !part.is_negated() => 1,
            _ if !part.is_negated() => 2,
            _ => 3,
        });
        Ok(parts)
    }

    /// The alternatives for a value of `kind`, given [conjuncts](Self::conjuncts).
    pub(super) fn expand(&mut self, parts: &[Formula], kind: Kind) -> Result<Vec<Facts>> {
        parts
            .iter()
            .try_fold(vec![Facts::new()], |alternatives, &part| {
                self.apply_part(alternatives, part, kind)
            })
    }

    /// Narrows each of `alternatives` to where `formula` holds.
    pub(super) fn apply(
        &mut self,
        mut alternatives: Vec<Facts>,
        formula: Formula,
        kind: Kind,
    ) -> Result<Vec<Facts>> {
        if self.depth >= COMBINATOR_DEPTH {
            let message = format!(
                "references and combinators nest more than {COMBINATOR_DEPTH} deep without passing through a property or item"
            );
            return Err(Code::ConstraintTooLarge
                .error(message)
                .at(self.terms.pointer_to(formula)));
        }
        self.depth += 1;
        for part in self.conjuncts(&[formula])? {
            alternatives = self.apply_part(alternatives, part, kind)?;
        }
        self.depth -= 1;
        Ok(alternatives)
    }

    fn apply_part(
        &mut self,
        alternatives: Vec<Facts>,
        part: Formula,
        kind: Kind,
    ) -> Result<Vec<Facts>> {
        let negated = part.is_negated();
        let term = self.terms.term(part).clone();
        let keep_if = |alternatives, holds| {
            Ok(if holds != negated {
                alternatives
            } else {
                Vec::new()
            })
        };
        match &*term {
            _ if alternatives.is_empty() || part == FALSE => Ok(Vec::new()),
            Term::Kinds(kinds) => keep_if(alternatives, kinds & kind.bit() != 0),
            &Term::Fact(fact) if self.terms.atom(fact).kind() != kind => {
                keep_if(alternatives, true)
            }
            &Term::Fact(fact) => {
                self.apply_fact(alternatives, if negated { !fact } else { fact }, kind)
            }
            choice => {
                let mut narrowed = Vec::new();
                for facts in alternatives {
                    narrowed.extend(match choice {
                        Term::ExactlyOne(options) if !negated => {
                            self.exactly_one(facts, options, kind)?
                        }
                        _ if negated && self.rules_out(&facts, !part, kind)? => vec![facts],
                        Term::ExactlyOne(options) => self.none_or_several(facts, options, kind)?,
                        Term::All(options) | Term::Any(options) => {
                            let options: Vec<_> = options
                                .iter()
                                .map(|option| option.negated_if(negated))
                                .collect();
                            self.any(facts, &options, kind)?
                        }
                        Term::Kinds(_) | Term::Fact(_) => vec![facts],
                    });
                    check_count(&narrowed)?;
                }
                self.simplify(narrowed)
            }
        }
    }

    fn apply_fact(
        &mut self,
        mut alternatives: Vec<Facts>,
        fact: Fact,
        kind: Kind,
    ) -> Result<Vec<Facts>> {
        self.charge(alternatives.iter().map(|facts| 1 + facts.len() / 16).sum())?;
        alternatives.retain(|facts| !facts.contains(&!fact));
        let counterexample = match &*self.terms.atom(fact) {
            Atom::Properties { entries, .. } if !fact.holds => {
                let options: Vec<_> = entries
                    .iter()
                    .map(|&(name, value)| self.terms.has_property(name, !value))
                    .collect();
                self.terms.any(options)
            }
            &Atom::Item(index, item) if !fact.holds => {
                let parts = [
                    self.terms.fact(Atom::MinItems(index + 1), true),
                    self.terms.fact(Atom::Item(index, !item), true),
                ];
                self.terms.all(parts)
            }
            _ => {
                alternatives
                    .iter_mut()
                    .filter(|facts| !facts.contains(&fact))
                    .for_each(|facts| facts.push(fact));
                return Ok(alternatives);
            }
        };
        self.apply(alternatives, counterexample, kind)
    }

    /// The alternatives that are left of `facts` where `formula` holds too.
    pub(super) fn narrow(
        &mut self,
        facts: &Facts,
        formula: Formula,
        kind: Kind,
    ) -> Result<Vec<Facts>> {
        self.charge(4 + facts.len() / 4)?;
        let mut kept = Vec::new();
        for narrowed in self.apply(vec![facts.clone()], formula, kind)? {
            if !self.contradicts(&narrowed, kind)? {
                kept.push(narrowed);
            }
        }
        Ok(kept)
    }

    fn rules_out(&mut self, facts: &Facts, formula: Formula, kind: Kind) -> Result<bool> {
        Ok(self.narrow(facts, formula, kind)?.is_empty())
    }

    fn any(&mut self, facts: Facts, options: &[Formula], kind: Kind) -> Result<Vec<Facts>> {
        let mut all = Vec::new();
        for &option in options {
            let narrowed = self.narrow(&facts, option, kind)?;
            if narrowed
                .iter()
                .any(|narrowed| narrowed.len() == facts.len())
            {
                return Ok(vec![facts]);
            }
            all.extend(narrowed);
            check_count(&all)?;
        }
        Ok(all)
    }

    /// The options that can hold together with `facts`, each with what it leaves of them.
    fn possible(
        &mut self,
        facts: &Facts,
        options: &[Formula],
        kind: Kind,
    ) -> Result<Vec<(Formula, Vec<Facts>)>> {
        let mut possible = Vec::new();
        for &option in options {
            possible.push((option, self.narrow(facts, option, kind)?));
        }
        possible.retain(|(_, alternatives)| !alternatives.is_empty());
        Ok(possible)
    }

    fn exactly_one(&mut self, facts: Facts, options: &[Formula], kind: Kind) -> Result<Vec<Facts>> {
        let (options, branches): (Vec<_>, Vec<_>) =
            self.possible(&facts, options, kind)?.into_iter().unzip();
        let labels = self.labels(&branches, kind)?;
        let (everyone, mut all) = (Vec::from_iter(0..options.len()), Vec::new());
        for (chosen, mut branch) in branches.into_iter().enumerate() {
            let rivals = labels.rivals(chosen);
            self.charge(rivals.as_ref().map_or(0, Vec::len) / 8)?;
            for &rival in rivals.as_ref().unwrap_or(&everyone) {
                if branch.is_empty() {
                    break;
                } else if rival == chosen {
                    continue;
                }
                let other = options[rival];
                let mut narrowed = Vec::new();
                for facts in branch {
                    match self.rules_out(&facts, other, kind)? {
                        true => narrowed.push(facts),
                        false => narrowed.extend(self.narrow(&facts, !other, kind)?),
                    }
                    check_count(&narrowed)?;
                }
                branch = self.simplify(narrowed)?;
            }
            all.extend(branch);
            check_count(&all)?;
        }
        Ok(all)
    }

    fn none_or_several(
        &mut self,
        facts: Facts,
        options: &[Formula],
        kind: Kind,
    ) -> Result<Vec<Facts>> {
        let options: Vec<_> = self
            .possible(&facts, options, kind)?
            .into_iter()
            .map(|(option, _)| option)
            .collect();
        self.charge(options.len().saturating_mul(options.len()))?;
        let mut cases = vec![!self.terms.any(options.clone())];
        for (index, &first) in options.iter().enumerate() {
            let second = self.terms.any(&options[index + 1..]);
            cases.push(self.terms.all([first, second]));
        }
        self.any(facts, &cases, kind)
    }

    /// Drops the alternatives that repeat another, or only add facts to it.
    pub(super) fn simplify(&mut self, alternatives: Vec<Facts>) -> Result<Vec<Facts>> {
        if alternatives.len() < 2 {
            return Ok(alternatives);
        }
        self.charge(alternatives.iter().map(Vec::len).sum())?;
        let mut sets = IndexSet::default();
        let mut distinct = alternatives;
        distinct.retain(|facts| {
            let mut set = facts.clone();
            set.order();
            sets.insert(set)
        });
        if distinct.len() <= COMPARED {
            self.charge(distinct.len() * distinct.len() / 4)?;
            let covers = |wide: &Facts, narrow: &Facts| {
                wide.len() < narrow.len()
                    && wide
                        .iter()
                        .rev()
                        .all(|fact| narrow.binary_search(fact).is_ok())
            };
            let mut covered = sets
                .iter()
                .map(|narrow| sets.iter().any(|wide| covers(wide, narrow)));
            distinct.retain(|_| covered.next() == Some(false));
        }
        Ok(distinct)
    }

    /// True only if no value has all of `facts`.
    pub(super) fn contradicts(&mut self, facts: &Facts, kind: Kind) -> Result<bool> {
        self.charge(facts.len())?;
        match kind {
            _ if facts.is_empty() => Ok(false),
            Kind::String => self.string_contradicts(facts),
            Kind::Number => Ok(self.number_contradicts(facts)),
            Kind::Array => self.array_contradicts(facts),
            _ => self.object_contradicts(facts),
        }
    }

    /// True only if no value satisfies all of `formulas`.
    pub(super) fn is_plainly_empty(&mut self, formulas: &[Formula]) -> Result<bool> {
        let parts = self.conjuncts(formulas)?;
        if parts == [FALSE] {
            return Ok(true);
        }
        // One schema by itself is seldom empty, and looking into each would take long.
        if formulas.len() < 2
            || self.probe_depth >= PROBE_DEPTH
            || self.depth >= COMBINATOR_DEPTH / 2
        {
            return Ok(false);
        }
        if let Some(&known) = self.emptiness.get(&parts) {
            return Ok(known);
        }
        self.emptiness.insert(parts.clone(), false);
        self.probe_depth += 1;
        let mut is_empty = true;
        'kinds: for kind in self.terms.possible_kinds(&parts) {
            for facts in self.expand(&parts, kind)? {
                if !self.contradicts(&facts, kind)? {
                    is_empty = false;
                    break 'kinds;
                }
            }
        }
        self.probe_depth -= 1;
        self.emptiness.insert(parts, is_empty);
        Ok(is_empty)
    }
}

pub(super) fn check_count<T>(alternatives: &[T]) -> Result<()> {
    match alternatives.len() > ALTERNATIVES {
        true => Err(too_large(&format!(
            "the combinators here expand to more than {ALTERNATIVES} alternatives"
        ))),
        false => Ok(()),
    }
}
