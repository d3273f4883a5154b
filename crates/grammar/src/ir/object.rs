//! The machine for a JSON object.
//!
//! Declared properties come in *runs*. Within a run the required ones keep their order. Runs
//! interleave freely, and any order is one run for each. An optional property may come anywhere,
//! since a model that has passed one would otherwise lose its value.
//! Undeclared keys fall into disjoint classes, and a [`Seen`] set keeps them from repeating.

use std::sync::OnceLock;

use super::{
    Bounds, Cost, Costs, Frame, IMPOSSIBLE, LexemeId, Move, Moves, Phase, Punctuation, RuleId,
    Seen, Symbol,
};
use crate::automaton::INFINITE;
use crate::collections::Order;
use crate::vocabulary::bits;

pub(crate) struct Property {
    /// As written, with its quotes.
    pub name: Vec<u8>,
    /// `None` if the property may not appear.
    pub value: Option<RuleId>,
    pub required: bool,
    /// The index of the first property of its run.
    pub run: u32,
    /// Undeclared keys wait until this is written, so that a model can't wander off before it.
    pub comes_first: bool,
}

/// Undeclared keys to which the same schemas apply.
pub(crate) struct KeyClass {
    pub keys: Vec<LexemeId>,
    /// How many keys there are, counted no further than the object's minimum size.
    pub capacity: u32,
    /// The rules for the value, each with the demands that it meets.
    pub values: Vec<(u8, RuleId)>,
}

pub(crate) struct ObjectRule {
    pub punctuation: Punctuation,
    /// Word `i` is the name of property `i`, and the twins come after those.
    pub names: LexemeId,
    pub properties: Vec<Property>,
    /// A second spelling of every name, or of none.
    pub twins: Vec<Vec<u8>>,
    pub classes: Vec<KeyClass>,
    /// A bit for each "some undeclared member is like so". Such an object has no maximum size, and
    /// the classes that can meet a demand have infinitely many keys.
    pub demands: u8,
    pub size: Bounds,
    pub declared: OnceLock<Seen>,
}

impl ObjectRule {
    pub fn callees(&self) -> impl Iterator<Item = RuleId> {
        let undeclared = self
            .classes
            .iter()
            .flat_map(|class| &class.values)
            .map(|&(_, rule)| rule);
        self.properties
            .iter()
            .filter_map(|property| property.value)
            .chain(undeclared)
    }

    /// Each class that can meet the demands in `bit`, with its cheapest value, cheapest first.
    pub fn cheapest_undeclared(&self, bit: u8, costs: &Costs) -> Vec<(Cost, usize, RuleId)> {
        let cheapest = |(index, class): (usize, &KeyClass)| {
            let key = class
                .keys
                .iter()
                .map(|&key| costs.of(Symbol::Lexeme(key)))
                .min()?;
            let fitting = class.values.iter().filter(|(meets, _)| meets & bit == bit);
            fitting
                .map(|&(_, rule)| (costs.of_rule(rule).saturating_add(key + 2), index, rule))
                .min()
        };
        let mut found: Vec<_> = self
            .classes
            .iter()
            .enumerate()
            .filter_map(cheapest)
            .filter(|option| option.0 != IMPOSSIBLE)
            .collect();
        found.order();
        found
    }

    pub fn unmet_demands(&self, met: u8) -> impl Iterator<Item = u8> {
        (0..u8::BITS)
            .map(|bit| 1 << bit)
            .filter(move |bit| self.demands & !met & bit != 0)
    }

    pub fn least_cost(&self, costs: &Costs) -> Cost {
        let required = self
            .properties
            .iter()
            .filter(|property| property.required)
            .map(|property| property.cost(costs));
        let demanded = self.unmet_demands(0).map(|bit| {
            self.cheapest_undeclared(bit, costs)
                .first()
                .map_or(IMPOSSIBLE, |option| option.0)
        });
        let (mut total, count) = required
            .chain(demanded)
            .fold((2, 0), |(total, count): (Cost, u32), cost| {
                (total.saturating_add(cost), count + 1)
            });
        if count.max(self.size.min) > self.size.max {
            return IMPOSSIBLE;
        }
        let mut lacking = self.size.min.saturating_sub(count);
        if lacking > 0 {
            let optional = self.properties.iter().filter(|property| !property.required);
            let mut fillers: Vec<(Cost, u32)> =
                optional.map(|property| (property.cost(costs), 1)).collect();
            fillers.extend(
                self.cheapest_undeclared(0, costs)
                    .iter()
                    .map(|&(cost, class, _)| (cost, self.classes[class].capacity)),
            );
            fillers.order();
            for (cost, available) in fillers {
                let taken = available.min(lacking);
                total = total.saturating_add(cost.saturating_mul(taken.into()));
                lacking -= taken;
            }
        }
        if lacking > 0 { IMPOSSIBLE } else { total }
    }

    pub fn prune(&mut self, costs: &Costs) {
        for property in &mut self.properties {
            property
                .value
                .take_if(|&mut rule| costs.of_rule(rule) == IMPOSSIBLE);
        }
        self.classes.retain_mut(|class| {
            class
                .values
                .retain(|&(_, rule)| costs.of_rule(rule) != IMPOSSIBLE);
            !class.values.is_empty()
        });
    }

    /// The indices of the properties that have not been written.
    pub fn ahead<'a>(&'a self, frame: &'a Frame) -> impl Iterator<Item = (u32, &'a Property)> {
        let written = frame.written.as_deref().unwrap_or_default();
        (0..)
            .zip(&self.properties)
            .filter(|&(index, property)| property.value.is_some() && !bits::get(written, index))
    }

    /// The frame just inside the opening brace.
    pub fn opened(&self, frame: &Frame) -> Frame {
        let declared = || {
            let mut names = Seen::default();
            self.properties
                .iter()
                .for_each(|property| names.insert(&property.name));
            self.twins.iter().for_each(|twin| names.insert(twin));
            names
        };
        let seen = if self.classes.is_empty() {
            Seen::default()
        } else {
            self.declared.get_or_init(declared).clone()
        };
        Frame {
            seen,
            ..frame.then(Phase::Open)
        }
    }

    /// The index of the property that a word of [`Self::names`] names, and that word's text.
    pub fn word(&self, word: u32) -> (u32, &[u8]) {
        match word.checked_sub(self.properties.len() as u32) {
            Some(index) => (index, &self.twins[index as usize]),
            None => (word, &self.properties[word as usize].name),
        }
    }

    /// Records that a word of [`Self::names`] has been read.
    pub fn named(&self, frame: &mut Frame, word: u32) {
        let (index, _) = self.word(word);
        let mut written = match &frame.written {
            Some(written) => written.to_vec(),
            None => vec![0; self.properties.len().div_ceil(32)],
        };
        bits::set(&mut written, index);
        frame.written = Some(written.into());
        frame.slot = index;
    }

    pub fn moves(&self, frame: &Frame, out: &mut impl Moves) {
        let punctuation = &self.punctuation;
        out.space(punctuation, frame);
        match frame.phase {
            Phase::Start => out.read(punctuation.open, self.opened(frame)),
            Phase::AfterKey | Phase::AfterColon => {
                if let Some(colon) = self.colon_due(frame) {
                    return out.read(colon, frame.then(Phase::AfterColon));
                }
                for (meets, rule) in self.values(frame.slot) {
                    let count = self.size.add(frame.count, 1);
                    let then = Frame {
                        slot: 0,
                        count,
                        met: frame.met | meets,
                        ..frame.then(Phase::AfterValue)
                    };
                    out.push(Move::Read(Symbol::Rule(rule), then));
                }
            }
            Phase::Open | Phase::AfterComma | Phase::AfterValue => self.between_members(frame, out),
            Phase::Done => {}
        }
    }

    pub fn colon_due(&self, frame: &Frame) -> Option<LexemeId> {
        let colon = self.punctuation.colon;
        colon.filter(|_| frame.phase == Phase::AfterKey)
    }

    /// The rules for the value of the key in `slot`, each with the demands that it meets.
    pub fn values(&self, slot: u32) -> impl Iterator<Item = (u8, RuleId)> {
        let declared = self
            .properties
            .get(slot as usize)
            .and_then(|property| property.value);
        let class = (slot as usize)
            .checked_sub(self.properties.len())
            .map(|class| &self.classes[class]);
        declared.map(|rule| (0, rule)).into_iter().chain(
            class
                .into_iter()
                .flat_map(|class| class.values.iter().copied()),
        )
    }

    fn between_members(&self, frame: &Frame, out: &mut impl Moves) {
        let (mut missing, mut holds_back) = (0, false);
        for (_, property) in self.ahead(frame).filter(|(_, property)| property.required) {
            missing += 1;
            holds_back |= property.comes_first;
        }
        if frame.phase != Phase::AfterComma
            && missing == 0
            && frame.count >= self.size.min
            && frame.met == self.demands
        {
            out.read(self.punctuation.close, Frame::done(frame.rule));
        }
        let has_room = frame.count.saturating_add(missing) < self.size.max;
        let names = self.next_names(frame, has_room);
        let classes = if has_room && !holds_back {
            &self.classes[..]
        } else {
            &[]
        };
        let mut keys = (self.properties.len() as u32..)
            .zip(classes)
            .flat_map(|(slot, class)| class.keys.iter().map(move |&key| (slot, key)));
        if frame.phase == Phase::AfterValue && self.punctuation.comma.is_some() {
            if !names.is_empty() || keys.any(|(_, key)| out.has_unseen(key, &frame.seen)) {
                out.comma(&self.punctuation, frame);
            }
            return;
        }
        if !names.is_empty() {
            out.push(Move::ReadName(
                self.names,
                names,
                frame.then(Phase::AfterKey),
            ));
        }
        for (slot, key) in keys {
            if out.has_unseen(key, &frame.seen) {
                out.push(Move::ReadUnseen(
                    key,
                    Frame {
                        slot,
                        ..frame.then(Phase::AfterKey)
                    },
                ));
            }
        }
    }

    fn next_names(&self, frame: &Frame, has_room: bool) -> Vec<u32> {
        let mut names = Vec::new();
        // The run of the last required property that is missing, whose later ones wait for it.
        let mut waiting = INFINITE;
        for (index, property) in self.ahead(frame) {
            let is_open = match property.required {
                true => std::mem::replace(&mut waiting, property.run) != property.run,
                false => has_room,
            };
            names.extend(is_open.then_some(index));
        }
        if !self.twins.is_empty() {
            for at in 0..names.len() {
                names.push(names[at] + self.twins.len() as u32);
            }
        }
        names
    }
}

impl Property {
    /// The cost of the name, the value and their punctuation.
    pub fn cost(&self, costs: &Costs) -> Cost {
        self.value.map_or(IMPOSSIBLE, |rule| {
            costs
                .of_rule(rule)
                .saturating_add(self.name.len() as Cost + 2)
        })
    }
}
