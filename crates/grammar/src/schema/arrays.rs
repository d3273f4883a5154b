//! Lowers facts about an array to a rule.

use tokenrail_error::{Code, Result};
use tokenrail_parts::ANSWERS;

use super::Compiler;
use super::expand::{Facts, check_count};
use super::terms::{Atom, FALSE, Fact, Formula, Kind};
use crate::automaton::INFINITE;
use crate::collections::{IndexMap, IndexSet, Map};
use crate::ir::array::{ArrayRule, ArrayState, Items};
use crate::ir::{Bounds, IMPOSSIBLE, LexemeId, RuleId, RuleKind};

struct Summary {
    size: Bounds,
    prefix: Map<u32, Vec<Formula>>,
    /// How many of the items from an index on satisfy a formula.
    tallies: IndexMap<(u32, Formula), Bounds>,
    unique: Option<Fact>,
}

impl Summary {
    /// What the item at `index` must satisfy, whatever the others are.
    fn item(&self, index: u32) -> Vec<Formula> {
        let none = self
            .tallies
            .iter()
            .filter(|&(&(from, _), times)| from <= index && times.max == 0);
        self.prefix
            .get(&index)
            .into_iter()
            .flatten()
            .copied()
            .chain(none.map(|(&(_, item), _)| !item))
            .collect()
    }

    /// The index from which all items are treated alike.
    fn prefix_length(&self) -> u32 {
        let ends = self
            .prefix
            .keys()
            .map(|index| index + 1)
            .chain(self.tallies.keys().map(|&(from, _)| from));
        ends.max().unwrap_or(0)
    }
}

impl Compiler<'_> {
    fn summarise_array(&self, facts: &Facts) -> Summary {
        let mut summary = Summary {
            size: Bounds::ANY,
            prefix: Map::default(),
            tallies: IndexMap::default(),
            unique: None,
        };
        for &fact in facts {
            match *self.terms.atom(fact) {
                Atom::MinItems(limit) => summary.size.narrow(limit, fact.holds),
                Atom::Item(index, item) => summary.prefix.entry(index).or_default().push(item),
                Atom::Contains { from, item, times } => summary
                    .tallies
                    .entry((from, item))
                    .or_insert(Bounds::ANY)
                    .narrow(times, fact.holds),
                Atom::Unique => summary.unique = Some(fact),
                _ => {}
            }
        }
        summary
    }

    pub(super) fn array_contradicts(&mut self, facts: &Facts) -> Result<bool> {
        let summary = self.summarise_array(facts);
        let alike = summary.prefix_length();
        for index in 0..summary.size.min.min(alike + 1) {
            if self.is_plainly_empty(&summary.item(index))? {
                return Ok(true);
            }
        }
        for (&(from, item), times) in &summary.tallies {
            let wanted = [summary.item(from), vec![item]].concat();
            if times.min > times.max
                || times.min > 0 && from == alike && self.is_plainly_empty(&wanted)?
            {
                return Ok(true);
            }
        }
        Ok(summary.size.min > summary.size.max)
    }

    pub(super) fn array(&mut self, facts: &Facts) -> Result<RuleId> {
        let mut summary = self.summarise_array(facts);
        let alike = summary.prefix_length();
        if self.conjuncts(&summary.item(alike))? == [FALSE] {
            summary.size.max = summary.size.max.min(alike);
        }
        let unique = (summary.unique).filter(|fact| !fact.holds || summary.size.max > 1);
        let scalars = unique.map(|fact| self.unique_scalars(&summary, fact));
        let (items, distinct) = match scalars.transpose()?.flatten() {
            Some(lexemes) => (Items::Unique(lexemes), None),
            None => (
                Items::Automaton(self.item_automaton(&summary)?),
                unique.map(|_| self.notation),
            ),
        };
        if distinct.is_some() {
            self.ir.distinct = Some(ANSWERS.here()?);
        }
        let rule = ArrayRule {
            punctuation: self.brackets,
            items,
            distinct,
            size: summary.size,
            lengths: None,
        };
        Ok(self.ir.add_rule(RuleKind::Array(Box::new(rule))))
    }

    fn item_automaton(&mut self, summary: &Summary) -> Result<Vec<ArrayState>> {
        let alike = summary.prefix_length();
        let counted: Vec<_> = summary
            .tallies
            .iter()
            .filter(|(_, times)| times.max > 0 || times.min > 0)
            .collect();
        let mut keys: IndexSet<(u32, Vec<u32>)> =
            IndexSet::from_iter([(0, vec![0; counted.len()])]);
        let mut states = Vec::new();
        while let Some((index, tallies)) = keys.get_index(states.len()).cloned() {
            let mut cases = vec![(summary.item(index), tallies.clone())];
            for (which, &(&(from, item), times)) in counted.iter().enumerate() {
                if index < from || times.max == INFINITE && tallies[which] >= times.min {
                    continue;
                }
                let mut matching = if tallies[which] < times.max {
                    cases.clone()
                } else {
                    Vec::new()
                };
                for (formulas, tallies) in &mut matching {
                    formulas.push(item);
                    tallies[which] += 1;
                }
                if times.max != INFINITE {
                    cases
                        .iter_mut()
                        .for_each(|(formulas, _)| formulas.push(!item));
                }
                cases.extend(matching);
                check_count(&cases)?;
            }
            let accepts = counted
                .iter()
                .zip(&tallies)
                .all(|((_, times), &tally)| times.admits(tally));
            let mut items = Vec::new();
            for (formulas, tallies) in cases.into_iter().filter(|_| index < summary.size.max) {
                items.push((
                    self.value(&formulas)?,
                    keys.insert_full((alike.min(index + 1), tallies)).0 as u32,
                ));
            }
            // With tallies, the search for a shortest array visits each state at each length.
            let lengths = if counted.is_empty() {
                1
            } else {
                (summary.size.min as usize).saturating_add(states.len())
            };
            self.charge(lengths.saturating_mul(1 + 4 * items.len()))?;
            states.push(ArrayState { accepts, items });
        }
        Ok(states)
    }

    /// The lexemes of items that must differ, if each value has one spelling.
    fn unique_scalars(&mut self, summary: &Summary, fact: Fact) -> Result<Option<Vec<LexemeId>>> {
        let place = self.terms.pointer_to_fact(fact);
        let refuse = |why: &str| {
            Err(Code::ConstraintUnsupported
                .error(format!("`uniqueItems` can't be enforced {why}"))
                .at(place()))
        };
        if !fact.holds {
            return refuse(
                "where it must fail, as under `not` or in overlapping branches of `oneOf`",
            );
        }
        if summary.tallies.values().any(|times| times.min > 0) {
            return refuse("together with `contains`; remove one of them");
        }
        let parts = self.conjuncts(&summary.item(0))?;
        let are_alike = summary.prefix_length() == 0;
        let mut are_plain = are_alike && summary.tallies.values().all(|times| times.max == 0);
        let mut scalars = Vec::new();
        for kind in self.terms.possible_kinds(&parts) {
            for facts in self.expand(&parts, kind)? {
                are_plain &= !matches!(kind, Kind::Array | Kind::Object)
                    && (kind != Kind::Number || self.number_has_one_spelling(&facts));
                scalars.push((kind, facts));
            }
        }
        match (are_plain, summary.size.min) {
            (true, _) => {}
            (false, 0 | 1) => return Ok(None),
            (false, _) => {
                return refuse(
                    "beside a `minItems` over 1, on arrays, objects or fractions or with \
                     `prefixItems`; remove one of them",
                );
            }
        }
        let mut lexemes = Vec::new();
        for (kind, facts) in scalars {
            lexemes.extend(self.scalars(kind, &facts, true)?);
        }
        lexemes.retain(|&lexeme| self.ir.lexeme(lexeme).cost != IMPOSSIBLE);
        if self.ir.count_texts(&lexemes, &[], summary.size.min)? < summary.size.min {
            lexemes.clear();
        }
        Ok(Some(lexemes))
    }
}
