//! Lowers facts about an object to rules.
//!
//! The awkward fact is a *demand*: that some member breaks a schema, which is what negating
//! `additionalProperties` or `patternProperties` comes to. Each declared property that could be
//! that member gives an alternative of its own. The object's machine tracks the undeclared ones.

use std::sync::OnceLock;

use tokenrail_error::{Code, Result};

use super::expand::{Facts, check_count};
use super::formats::Reach;
use super::terms::{Atom, FALSE, Fact, Formula, Kind};
use super::{Compiler, Place};
use crate::automaton::INFINITE;
use crate::collections::{IndexMap, Order};
use crate::ir::object::{KeyClass, ObjectRule, Property};
use crate::ir::{Bounds, IMPOSSIBLE, RuleId, RuleKind, Supply};
use crate::limits::{LISTED_KEYS, too_large};
use crate::notation::Notation;

#[derive(Clone, Copy, Default)]
pub(super) struct Name {
    /// The start of its run, if `properties` gives it a place in one.
    run: Option<u32>,
    required: bool,
}

/// A demand's fact, and what a member's value must satisfy to meet it.
type Demand = (Fact, Formula);

/// Undeclared keys that the same schemas apply to.
#[derive(Clone)]
pub(super) struct Class {
    keys: Vec<Facts>,
    pub value: Vec<Formula>,
    /// A bit for each demand that a member with such a key could meet.
    could_meet: u8,
}

impl<'a> Compiler<'a> {
    fn size(&self, facts: &Facts) -> Bounds {
        let mut size = Bounds::ANY;
        for &fact in facts {
            if let Atom::MinProperties(limit) = *self.terms.atom(fact) {
                size.narrow(limit, fact.holds);
            }
        }
        size
    }

    /// Every name that `facts` mention, those with an order first.
    pub(super) fn names(&self, facts: &Facts) -> IndexMap<&'a str, Name> {
        // Templates sort bare keys, so a model has no habit of the schema's order.
        let any_order = self.options.any_order || self.notation == Notation::BareKeys;
        let mut names = IndexMap::default();
        for &fact in facts {
            if let Atom::Properties { order, .. } = &*self.terms.atom(fact) {
                let run = (!any_order).then_some(names.len() as u32);
                for &name in order {
                    names.entry(name).or_insert(Name {
                        run,
                        required: false,
                    });
                }
            }
        }
        for &fact in facts {
            let mut mention = |name, required| names.entry(name).or_default().required |= required;
            match &*self.terms.atom(fact) {
                Atom::Required(name) => mention(*name, fact.holds),
                Atom::Properties { entries, order } if order.is_empty() => {
                    entries.iter().for_each(|entry| mention(entry.0, false))
                }
                Atom::Members { except, .. } => {
                    except.iter().for_each(|&name| mention(name, false))
                }
                _ => {}
            }
        }
        names
    }

    /// The facts that say anything about values.
    pub(super) fn about_values(&self, facts: &Facts) -> Facts {
        let matters = |&fact: &Fact| {
            fact.holds
                == matches!(
                    *self.terms.atom(fact),
                    Atom::Properties { .. } | Atom::Members { .. }
                )
        };
        facts.iter().copied().filter(matters).collect()
    }

    /// What the value of `name` must satisfy. With `surely`, leaves out what only might apply.
    pub(super) fn property_formulas(
        &mut self,
        facts: &Facts,
        name: &str,
        surely: bool,
    ) -> Result<Vec<Formula>> {
        self.charge(facts.len())?;
        let mut formulas = Vec::new();
        for &fact in facts {
            match &*self.terms.atom(fact) {
                Atom::Required(absent) if !fact.holds && *absent == name => return Ok(vec![FALSE]),
                Atom::Properties { entries, .. } => formulas.extend(
                    entries
                        .binary_search_by_key(&name, |entry| entry.0)
                        .map(|index| entries[index].1),
                ),
                Atom::Members {
                    except,
                    keys,
                    value,
                } if fact.holds && except.binary_search(&name).is_err() => {
                    let applies = self.surely_satisfies(name, keys.negated_if(!surely))? == surely;
                    formulas.extend(applies.then_some(*value));
                }
                _ => {}
            }
        }
        Ok(formulas)
    }

    pub(super) fn object_contradicts(&mut self, facts: &Facts) -> Result<bool> {
        let about_values = self.about_values(facts);
        let mut required = 0;
        for &fact in facts.iter().rev().filter(|fact| fact.holds) {
            if let Atom::Required(name) = *self.terms.atom(fact) {
                required += 1;
                let formulas = self.property_formulas(&about_values, name, true)?;
                if self.is_plainly_empty(&formulas)? {
                    return Ok(true);
                }
            }
        }
        let size = self.size(facts);
        Ok(size.min.max(required) > size.max)
    }

    pub(super) fn objects(&mut self, facts: &Facts) -> Result<Vec<RuleId>> {
        let is_demand =
            |&fact: &Fact| !fact.holds && matches!(*self.terms.atom(fact), Atom::Members { .. });
        let (demands, plain): (Facts, Facts) = facts.iter().copied().partition(is_demand);
        let mut names = self.names(facts);
        if !demands.is_empty() {
            // Few keys could run out before a demand is met. Declared, each is a way to meet it.
            for name in self.listed_keys(facts)? {
                names.entry(name).or_default();
            }
        }
        // A demand that stays among the facts is one that an undeclared member must meet.
        let mut alternatives = vec![plain];
        for demand in demands {
            let mut met = Vec::new();
            for facts in alternatives {
                met.extend(self.meet(facts, demand, &names)?);
                check_count(&met)?;
            }
            alternatives = self.simplify(met)?;
        }
        alternatives
            .iter()
            .map(|facts| self.object(facts, &names))
            .collect()
    }

    /// The names in any short `enum` that says which keys a schema applies to, or which it doesn't.
    fn listed_keys(&mut self, facts: &Facts) -> Result<Vec<&'a str>> {
        let mut names = Vec::new();
        for &fact in facts {
            if let Atom::Members { keys, .. } = *self.terms.atom(fact) {
                let keys = keys.negated_if(fact.holds);
                for facts in self.apply(vec![Facts::new()], keys, Kind::String)? {
                    let listed = self.listed_strings(&facts, Reach::Valid, LISTED_KEYS + 1)?;
                    names.extend(
                        listed
                            .filter(|it| it.len() <= LISTED_KEYS)
                            .into_iter()
                            .flatten(),
                    );
                }
            }
        }
        Ok(names)
    }

    /// The ways in which an object with `facts` can meet `demand`.
    fn meet(
        &mut self,
        facts: Facts,
        demand: Fact,
        names: &IndexMap<&'a str, Name>,
    ) -> Result<Vec<Facts>> {
        let Atom::Members {
            except,
            keys,
            value,
        } = &*self.terms.atom(demand)
        else {
            return Ok(vec![facts]);
        };
        let required = self.names(&facts);
        let mut ways = Vec::new();
        for &name in names
            .keys()
            .filter(|name| except.binary_search(name).is_err())
        {
            if !self.surely_satisfies(name, *keys)? {
                continue;
            }
            let keeps_to_it = [self.property_formulas(&facts, name, true)?, vec![*value]].concat();
            if required.get(name).is_some_and(|name| name.required)
                && self.is_plainly_empty(&keeps_to_it)?
            {
                return Ok(vec![facts]);
            }
            let witness = self.terms.has_property(name, !*value);
            ways.extend(self.narrow(&facts, witness, Kind::Object)?);
        }
        let left = [facts, vec![demand]].concat();
        let (classes, demands) = self.classes(&left)?;
        for class in classes
            .into_iter()
            .filter(|class| class.could_meet >> (demands.len() - 1) == 1)
        {
            if !self.is_plainly_empty(&[class.value, vec![!*value]].concat())? {
                ways.push(left);
                break;
            }
        }
        Ok(ways)
    }

    /// Splits the undeclared keys into classes. Also returns the demands.
    pub(super) fn classes(&mut self, facts: &Facts) -> Result<(Vec<Class>, Vec<Demand>)> {
        let mut classes = vec![Class {
            keys: vec![Facts::new()],
            value: Vec::new(),
            could_meet: 0,
        }];
        let mut demands = Vec::new();
        let mut members = Vec::new();
        for &fact in facts {
            if let Atom::Members { keys, value, .. } = *self.terms.atom(fact) {
                members.push((fact, keys, value, self.conjuncts(&[value])?));
            }
        }
        // Those that forbid keys go first, as they leave less to split.
        members.order_by_key(|(fact, .., parts)| !(fact.holds && parts == &[FALSE]));
        for (fact, keys, value, parts) in members {
            if fact.holds && parts.is_empty() {
                continue;
            }
            let mut split = Vec::new();
            for class in classes {
                let mut outside = Class {
                    keys: self.narrow_keys(&class.keys, !keys)?,
                    ..class.clone()
                };
                if !fact.holds || parts != [FALSE] {
                    let mut inside = Class {
                        keys: self.narrow_keys(&class.keys, keys)?,
                        ..class.clone()
                    };
                    if inside.keys.is_empty() {
                        outside.keys = class.keys;
                    } else if fact.holds {
                        inside.value.push(value);
                    } else {
                        inside.could_meet |=
                            1u8.checked_shl(demands.len() as u32).ok_or_else(|| {
                                too_large(
                                    "more than 8 negated schemas bear on undeclared properties",
                                )
                            })?;
                    }
                    split.push(inside);
                }
                split.push(outside);
                check_count(&split)?;
            }
            split.retain(|class| !class.keys.is_empty());
            classes = split;
            demands.extend((!fact.holds).then_some((fact, !value)));
        }
        Ok((classes, demands))
    }

    fn narrow_keys(&mut self, keys: &[Facts], formula: Formula) -> Result<Vec<Facts>> {
        let narrowed: Result<Vec<_>> = keys
            .iter()
            .map(|facts| self.narrow(facts, formula, Kind::String))
            .collect();
        self.simplify(narrowed?.concat())
    }

    fn object(&mut self, facts: &Facts, all_names: &IndexMap<&'a str, Name>) -> Result<RuleId> {
        let own_names = self.names(facts);
        let about_values = self.about_values(facts);
        let mut properties = Vec::new();
        for (index, (&name, &Name { run, .. })) in (0..).zip(all_names) {
            let formulas = self.property_formulas(&about_values, name, false)?;
            let required = own_names.get(name).is_some_and(|name| name.required);
            let value = Some(self.value_at(&formulas, self.place_of(name))?);
            properties.push(Property {
                name: self.declared_key(name)?,
                value,
                required,
                run: run.unwrap_or(index),
                comes_first: run.is_some(),
            });
        }
        self.ir.charge(16 + 2 * properties.len())?;

        let size = self.size(facts);
        let taken: Vec<&[u8]> = properties
            .iter()
            .map(|property| &property.name[..])
            .collect();
        let (found, demands) = self.classes(facts)?;
        let place = self.place_of_others(|name| {
            str::from_utf8(name).is_ok_and(|name| all_names.contains_key(name))
        })?;
        let mut classes = Vec::new();
        for class in found {
            let mut keys = Vec::new();
            for facts in &class.keys {
                keys.extend(self.undeclared_keys(facts)?);
            }
            keys.retain(|&key| self.ir.lexeme(key).cost != IMPOSSIBLE);
            let enough = size.min.max(u32::from(class.could_meet != 0));
            let capacity = self.ir.count_texts(&keys, &taken, enough)?;
            if keys.is_empty() || capacity == 0 && enough > 0 {
                continue;
            }
            let can_run_out = size.max != INFINITE
                || keys
                    .iter()
                    .all(|&key| self.ir.lexeme(key).supply == Supply::Finite);
            if let Some(&(demand, _)) = demands
                .get(class.could_meet.trailing_zeros() as usize)
                .filter(|_| can_run_out)
            {
                let message = "this can't be negated where `maxProperties` or the property names limit how many members there can be";
                return Err(Code::ConstraintUnsupported
                    .error(message)
                    .at(self.terms.pointer_to_fact(demand)()));
            }
            classes.push(KeyClass {
                keys,
                capacity,
                values: self.class_values(&class, &demands, place)?,
            });
        }
        let mut names = Vec::from_iter(properties.iter().map(|property| property.name.clone()));
        let twins = self.twin_keys(&names);
        names.extend_from_slice(&twins);
        let names = self.ir.add_words(names);
        let demands = (0..demands.len().min(8)).map(|demand| 1 << demand).sum();
        let rule = ObjectRule {
            punctuation: self.object_punctuation(),
            names,
            properties,
            twins,
            classes,
            demands,
            size,
            declared: OnceLock::new(),
        };
        Ok(self.ir.add_rule(RuleKind::Object(Box::new(rule))))
    }

    /// A rule for each set of demands that one member of the class could meet.
    fn class_values(
        &mut self,
        class: &Class,
        demands: &[Demand],
        place: Place,
    ) -> Result<Vec<(u8, RuleId)>> {
        let mut values: Vec<(u8, RuleId)> = Vec::new();
        for meets in (0..=class.could_meet)
            .rev()
            .filter(|meets| meets & !class.could_meet == 0)
        {
            let met = (0..8)
                .zip(demands)
                .filter(|(bit, _)| meets >> bit & 1 == 1)
                .map(|(_, demand)| demand.1);
            let formulas: Vec<_> = class.value.iter().copied().chain(met).collect();
            let rule = self.value_at(&formulas, place)?;
            if !values
                .iter()
                .any(|&(more, same)| same == rule && more & meets == meets)
            {
                values.push((meets, rule));
            }
        }
        Ok(values)
    }
}
