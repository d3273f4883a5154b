//! Finds the cost of each rule's shortest text, and removes whatever has no text at all.
//!
//! That removal is what makes matching *live*: every move that is left can be carried through.

use std::collections::BTreeSet;

use tokenrail_error::Result;

use super::{Ir, RuleId, RuleKind, Symbol};
use crate::limits::{SCHEMA_WORK, SHORTEST_TEXT, shortest_too_long, too_large};

/// About the number of bytes in a shortest text: characters count as one.
pub(crate) type Cost = u64;
/// The cost of what matches nothing. Sums saturate at it.
pub(crate) const IMPOSSIBLE: Cost = Cost::MAX;

#[derive(Default)]
pub(crate) struct Costs {
    lexemes: Vec<Cost>,
    rules: Vec<Cost>,
    /// For each choice, a production of least cost. Following these never goes round in a circle.
    cheapest: Vec<u32>,
}

impl Costs {
    pub fn of(&self, symbol: Symbol) -> Cost {
        match symbol {
            Symbol::Lexeme(lexeme) => self.lexemes[lexeme as usize],
            Symbol::Rule(rule) => self.of_rule(rule),
        }
    }

    pub fn of_rule(&self, rule: RuleId) -> Cost {
        self.rules[rule as usize]
    }

    pub fn of_all(&self, symbols: &[Symbol]) -> Cost {
        symbols
            .iter()
            .fold(0, |sum, &symbol| sum.saturating_add(self.of(symbol)))
    }

    pub fn cheapest_production(&self, rule: RuleId) -> usize {
        self.cheapest[rule as usize] as usize
    }
}

impl RuleKind {
    fn callees(&self) -> Vec<RuleId> {
        match self {
            Self::Object(object) => object.callees().collect(),
            Self::Array(array) => array.callees().collect(),
            Self::Choice(productions) => {
                let rule = |symbol: &Symbol| {
                    if let &Symbol::Rule(rule) = symbol {
                        Some(rule)
                    } else {
                        None
                    }
                };
                productions.iter().flatten().filter_map(rule).collect()
            }
        }
    }
}

impl Ir {
    /// Analyses the rules added since the last call. Earlier rules never call later ones.
    pub fn analyse(&mut self) -> Result<()> {
        let first = self.costs.rules.len();
        let new_lexemes = &self.lexemes[self.costs.lexemes.len()..];
        self.costs
            .lexemes
            .extend(new_lexemes.iter().map(|lexeme| lexeme.cost));
        self.costs.rules.resize(self.rules.len(), IMPOSSIBLE);
        self.costs.cheapest.resize(self.rules.len(), 0);

        let mut callers = vec![Vec::new(); self.rules.len() - first];
        let mut sizes = Vec::new();
        for (caller, rule) in self.rules.iter().enumerate().skip(first) {
            let callees = rule.callees();
            sizes.push(1 + callees.len());
            self.symbols += match rule {
                RuleKind::Choice(all) => all.iter().map(|symbols| 1 + symbols.len()).sum(),
                _ => 8 + callees.len(),
            };
            for callee in callees
                .into_iter()
                .filter_map(|callee| (callee as usize).checked_sub(first))
            {
                callers[callee].push(caller);
            }
        }
        // Sweeps go round and round, so a rule with many callees waits for them all to settle.
        // `collect` would bring a sort into the download.
        let mut stale = BTreeSet::new();
        stale.extend(first..self.rules.len());
        let (mut last, mut work) = (self.rules.len(), 0);
        while let Some(&rule) = stale.range(..last).next_back().or(stale.last()) {
            stale.remove(&rule);
            last = rule;
            work += sizes[rule - first];
            if work > SCHEMA_WORK {
                return Err(too_large("the rules depend on each other too intricately"));
            }
            let (cost, production) = self.least_cost(rule as RuleId);
            // Capped, so that an enormous cost isn't taken for an impossible one.
            let cost = if cost == IMPOSSIBLE {
                cost
            } else {
                cost.min(SHORTEST_TEXT + 1)
            };
            if cost < self.costs.rules[rule] {
                self.costs.rules[rule] = cost;
                self.costs.cheapest[rule] = production;
                stale.extend(&callers[rule - first]);
            }
        }
        if self.costs.rules[first..].contains(&(SHORTEST_TEXT + 1)) {
            return Err(shortest_too_long());
        }
        (first..self.rules.len()).try_for_each(|rule| self.prune(rule))
    }

    fn least_cost(&self, rule: RuleId) -> (Cost, u32) {
        match self.rule(rule) {
            RuleKind::Object(object) => (object.least_cost(&self.costs), 0),
            RuleKind::Array(array) => (array.least_cost(&self.costs), 0),
            RuleKind::Choice(productions) => {
                let costs = productions.iter().map(|symbols| self.costs.of_all(symbols));
                costs.zip(0..).min().unwrap_or((IMPOSSIBLE, 0))
            }
        }
    }

    fn prune(&mut self, rule: usize) -> Result<()> {
        let costs = &mut self.costs;
        match &mut self.rules[rule] {
            // Nothing will call it, and left whole it helps to explain why.
            _ if costs.rules[rule] == IMPOSSIBLE => {}
            RuleKind::Object(object) => object.prune(costs),
            RuleKind::Array(array) => array.prune(costs)?,
            RuleKind::Choice(productions) => {
                let is_possible = |symbols: &Vec<Symbol>| costs.of_all(symbols) != IMPOSSIBLE;
                let before_cheapest = &productions[..costs.cheapest[rule] as usize];
                let cheapest = before_cheapest
                    .iter()
                    .filter(|symbols| is_possible(symbols))
                    .count();
                productions.retain(is_possible);
                costs.cheapest[rule] = cheapest as u32;
            }
        }
        Ok(())
    }
}
