//! The machine for a JSON array.
//!
//! Items follow a small automaton, whose states stand for a place in the prefix and the tallies
//! of `contains`. The number of items is a counter beside it, as the length of a string is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokenrail_error::Result;

use super::{
    Bounds, Cost, Costs, Frame, IMPOSSIBLE, LexemeId, Move, Moves, Phase, Punctuation, RuleId,
    Symbol,
};
use crate::automaton::{Lengths, Nfa, NfaBuilder};
use crate::collections::Set;
use crate::notation::Notation;

#[derive(Default)]
pub(crate) struct ArrayState {
    pub accepts: bool,
    /// The rule for the next item, and the state after it.
    pub items: Vec<(RuleId, u32)>,
}

pub(crate) enum Items {
    /// Starts in state 0.
    Automaton(Vec<ArrayState>),
    /// Texts of these lexemes, none twice. There are enough for the minimum size.
    Unique(Vec<LexemeId>),
}

pub(crate) struct ArrayRule {
    pub punctuation: Punctuation,
    pub items: Items,
    /// The notation of items that must differ, but have too many spellings for [`Items::Unique`].
    /// The matcher sees to that, and counts on no more than one being required.
    pub distinct: Option<Notation>,
    pub size: Bounds,
    /// The shape of the automaton without its impossible items, once it is pruned.
    pub lengths: Option<(Nfa, Lengths)>,
}

/// Items to write, each so many times.
pub(crate) type ItemPlan = Vec<(RuleId, u32)>;

impl ArrayRule {
    fn states(&self) -> &[ArrayState] {
        match &self.items {
            Items::Automaton(states) => states,
            Items::Unique(_) => &[],
        }
    }

    pub fn callees(&self) -> impl Iterator<Item = RuleId> {
        self.states()
            .iter()
            .flat_map(|state| &state.items)
            .map(|&(rule, _)| rule)
    }

    pub fn least_cost(&self, costs: &Costs) -> Cost {
        let items = match &self.items {
            _ if self.size.min > self.size.max => IMPOSSIBLE,
            Items::Automaton(_) => self
                .cheapest_ending(0, 0, false, costs)
                .map_or(IMPOSSIBLE, |(cost, _)| cost),
            Items::Unique(lexemes) => {
                let cheapest = lexemes
                    .iter()
                    .map(|&lexeme| costs.of(Symbol::Lexeme(lexeme)))
                    .min();
                cheapest
                    .unwrap_or(IMPOSSIBLE)
                    .saturating_add(1)
                    .saturating_mul(self.size.min.into())
            }
        };
        items.saturating_add(2)
    }

    /// The cheapest items that finish the array from `state`, by Dijkstra's algorithm.
    pub fn cheapest_ending(
        &self,
        state: u32,
        count: u32,
        needs_item: bool,
        costs: &Costs,
    ) -> Option<(Cost, ItemPlan)> {
        let states = self.states();
        let min = self.size.min.max(count + u32::from(needs_item));
        if count >= min && states[state as usize].accepts {
            return Some((0, Vec::new()));
        }
        // Past the minimum, a cheapest path never comes back to a state.
        let max = self.size.max.min(min.saturating_add(states.len() as u32));
        let mut steps: Vec<(Option<usize>, (RuleId, u32))> = Vec::new();
        let mut queue = BinaryHeap::from([Reverse((0, state, count, None))]);
        let mut visited = Set::default();
        while let Some(Reverse((cost, state, count, last))) = queue.pop() {
            let here = &states[state as usize];
            if here.accepts && count >= min {
                let path = std::iter::successors(last, |&step: &usize| steps[step].0);
                let mut plan: ItemPlan = path.map(|step| steps[step].1).collect();
                plan.reverse();
                return Some((cost, plan));
            }
            if !visited.insert((state, count)) {
                continue;
            }
            for &(rule, next) in here
                .items
                .iter()
                .filter(|&&(rule, _)| costs.of_rule(rule) != IMPOSSIBLE)
            {
                let times = if next == state && here.items.len() == 1 {
                    min.saturating_sub(count).max(1)
                } else {
                    1
                };
                if count.saturating_add(times) <= max {
                    let cost =
                        Cost::saturating_add(cost, (costs.of_rule(rule) + 1) * Cost::from(times));
                    queue.push(Reverse((cost, next, count + times, Some(steps.len()))));
                    steps.push((last, (rule, times)));
                }
            }
        }
        None
    }

    pub fn prune(&mut self, costs: &Costs) -> Result<()> {
        let Items::Automaton(states) = &mut self.items else {
            return Ok(());
        };
        let mut shape = NfaBuilder::with_states(states.len());
        for (index, state) in (0..).zip(states) {
            state
                .items
                .retain(|&(rule, _)| costs.of_rule(rule) != IMPOSSIBLE);
            state
                .items
                .iter()
                .for_each(|&(_, next)| shape.bytes(index, 0, 0, next));
            if state.accepts {
                shape.accept(index, 0);
            }
        }
        let shape = shape.finish();
        let lengths = Lengths::new(&shape, self.size.min)?;
        self.lengths = Some((shape, lengths));
        Ok(())
    }

    fn can_finish(&self, state: u32, count: u32) -> bool {
        self.lengths.as_ref().is_some_and(|(shape, lengths)| {
            let more = lengths.least(shape, &[state], self.size.min.saturating_sub(count));
            self.size.admits(count.saturating_add(more))
        })
    }

    pub fn moves(&self, frame: &Frame, out: &mut impl Moves) {
        out.space(&self.punctuation, frame);
        if frame.phase == Phase::Start {
            return out.read(self.punctuation.open, frame.then(Phase::Open));
        }
        let accepts = self
            .states()
            .get(frame.slot as usize)
            .is_none_or(|state| state.accepts);
        if frame.phase != Phase::AfterComma && accepts && frame.count >= self.size.min {
            out.read(self.punctuation.close, Frame::done(frame.rule));
        }
        let count = self.size.add(frame.count, 1);
        let then = |slot| Frame {
            slot,
            count,
            ..frame.then(Phase::AfterValue)
        };
        let items: Vec<Move> = match &self.items {
            _ if count > self.size.max => return,
            Items::Automaton(states) => {
                let possible = states[frame.slot as usize]
                    .items
                    .iter()
                    .filter(|&&(_, next)| self.can_finish(next, count));
                possible
                    .map(|&(rule, next)| Move::Read(Symbol::Rule(rule), then(next)))
                    .collect()
            }
            Items::Unique(lexemes) => {
                let possible = lexemes
                    .iter()
                    .filter(|&&lexeme| out.has_unseen(lexeme, &frame.seen));
                possible
                    .map(|&lexeme| Move::ReadUnseen(lexeme, then(0)))
                    .collect()
            }
        };
        if frame.phase != Phase::AfterValue {
            items.into_iter().for_each(|item| out.push(item));
        } else if !items.is_empty() {
            out.comma(&self.punctuation, frame);
        }
    }
}
