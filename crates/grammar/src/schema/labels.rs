//! Tells the branches of a `oneOf` apart without comparing each with every other.
//!
//! A branch's *labels* are the constants that it lists: for the value itself, or for one required
//! property, the tag. Branches that share no label share no value.

use tokenrail_error::Result;

use super::Compiler;
use super::expand::Facts;
use super::terms::{Atom, Fact, Kind, Term};
use crate::collections::{IndexMap, Order};

/// Each label, with the branches that have it.
type Holders = IndexMap<String, Vec<usize>>;

/// The labels of all the branches, under one tag.
#[derive(Default)]
pub(super) struct Labels {
    holders: Holders,
    /// For each branch that has labels, in order, their indices in `holders`.
    labelled: Vec<(usize, Vec<usize>)>,
    unlabelled: Vec<usize>,
}

impl Labels {
    /// The branches that `branch` may overlap, in order. `None` stands for all of them.
    pub fn rivals(&self, branch: usize) -> Option<Vec<usize>> {
        let found = self.labelled.binary_search_by_key(&branch, |own| own.0);
        let mut rivals = self.unlabelled.clone();
        for &label in &self.labelled[found.ok()?].1 {
            rivals.extend(&self.holders[label]);
        }
        rivals.order();
        rivals.dedup();
        Some(rivals)
    }

    fn add(&mut self, branch: usize, labels: Vec<String>) {
        let mut own = Vec::new();
        for label in labels {
            let entry = self.holders.entry(label);
            own.push(entry.index());
            entry.or_default().push(branch);
        }
        self.labelled.push((branch, own));
    }
}

impl Compiler<'_> {
    /// The labels of `branches`, each given by its alternatives, under the tag that has the most.
    pub(super) fn labels(&mut self, branches: &[Vec<Facts>], kind: Kind) -> Result<Labels> {
        let mut best = Labels::default();
        // A few branches are soon compared.
        if branches.len() < 3 {
            return Ok(best);
        }
        // One of these is a typical branch, even if the list starts or ends with a catch-all.
        let mut tags = vec![None];
        for facts in [0, branches.len() / 2].map(|branch| &branches[branch][0]) {
            for &fact in facts {
                if let Atom::Required(name) = *self.terms.atom(fact)
                    && self.listed(facts, kind, Some(name))?.is_some()
                {
                    tags.push(Some(name));
                }
            }
        }
        for tag in tags {
            let mut labels = Labels::default();
            for (branch, alternatives) in branches.iter().enumerate() {
                let mut all = Some(Vec::new());
                for facts in alternatives {
                    match (&mut all, self.listed(facts, kind, tag)?) {
                        (Some(all), Some(own)) => all.extend(own),
                        _ => all = None,
                    }
                }
                match all {
                    Some(all) => labels.add(branch, all),
                    None => labels.unlabelled.push(branch),
                }
            }
            if labels.holders.len() > best.holders.len() {
                best = labels;
            }
        }
        Ok(best)
    }

    /// Constants of which a value with `facts`, or its property `tag`, is sure to be one.
    fn listed(
        &mut self,
        facts: &Facts,
        kind: Kind,
        tag: Option<&str>,
    ) -> Result<Option<Vec<String>>> {
        let Some(tag) = tag else {
            return self.listed_scalars(facts, kind);
        };
        let requires = |&fact: &Fact| fact.holds && *self.terms.atom(fact) == Atom::Required(tag);
        if !facts.iter().any(requires) {
            return Ok(None);
        }
        let formulas = self.property_formulas(&self.about_values(facts), tag, true)?;
        let parts = self.conjuncts(&formulas)?;
        let mut of_value = Facts::new();
        for &part in parts.iter().filter(|part| !part.is_negated()) {
            if let Term::Fact(fact) = **self.terms.term(part) {
                of_value.push(fact);
            }
        }
        let mut all = Vec::new();
        for kind in self.terms.possible_kinds(&parts) {
            let Some(labels) = self.listed_scalars(&of_value, kind)? else {
                return Ok(None);
            };
            all.extend(labels);
        }
        Ok(Some(all))
    }

    /// The number 1 and the string "1" get one label, which costs only a needless comparison.
    fn listed_scalars(&mut self, facts: &Facts, kind: Kind) -> Result<Option<Vec<String>>> {
        let mut labels = kind.words().map(|[word, _]| vec![word.to_owned()]);
        // The last list is the branch's own, rather than one that all of them share.
        for &fact in facts.iter().rev().filter(|fact| fact.holds) {
            labels = match (&*self.terms.atom(fact), kind) {
                (Atom::Strings(all), Kind::String) => Some(all.iter().map(|&s| s.into()).collect()),
                (Atom::Numbers(all), Kind::Number) => {
                    Some(all.iter().map(ToString::to_string).collect())
                }
                _ => continue,
            };
            break;
        }
        self.charge(labels.as_ref().map_or(1, Vec::len))?;
        Ok(labels)
    }
}
