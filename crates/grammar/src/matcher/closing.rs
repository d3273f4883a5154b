//! Finds a short text that finishes the output.
//!
//! Each unfinished rule on the stack has a cheapest way to end, given as [`Piece`]s. Where the text
//! so far has several readings, Dijkstra's algorithm picks the cheapest path down the stack.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::lexer::{Cursor, Lexer};
use super::parser::{Role, Thread};
use super::stack::{Item, Tail};
use crate::automaton::NO_TAG;
use crate::collections::{Map, Order, Set};
use crate::ir::array::{ArrayRule, Items};
use crate::ir::object::ObjectRule;
use crate::ir::{Cost, Frame, Ir, LexemeId, Phase, Punctuation, RuleId, RuleKind, Seen, Symbol};

#[derive(Clone)]
enum Piece {
    Text(Vec<u8>),
    /// Punctuation, if there is any.
    Literal(Option<LexemeId>),
    /// A shortest text of the symbol.
    Shortest(Symbol),
}

/// One unfinished item on a path down the stack.
struct Link {
    item: Item,
    pieces: Vec<Piece>,
    above: Option<usize>,
}

pub(super) struct Closer<'a> {
    pub ir: &'a Ir,
    pub lexer: &'a mut Lexer,
}

impl Closer<'_> {
    /// A text that takes one of `threads` to the end of the rule `start`.
    pub fn close(&mut self, threads: &[Thread], tail: &Tail, start: RuleId) -> Vec<u8> {
        let mut links = Vec::new();
        let mut queue = BinaryHeap::new();
        let mut found: Vec<Link> = threads
            .iter()
            .filter_map(|thread| self.end_lexeme(thread, tail))
            .collect();
        let mut returned = Set::default();
        let mut cost_so_far: Cost = 0;
        loop {
            for mut link in found.drain(..) {
                self.end_frame(&link.item.frame, &mut link.pieces);
                let cost: Cost = link.pieces.iter().map(|piece| self.cost(piece)).sum();
                queue.push(Reverse((cost_so_far + cost, links.len())));
                links.push(link);
            }
            let Some(Reverse((cost, index))) = queue.pop() else {
                return Vec::new();
            };
            let Item { frame, origin } = &links[index].item;
            if frame.rule == start {
                let path = std::iter::successors(Some(index), |&index| links[index].above);
                let backwards = path.flat_map(|index| links[index].pieces.iter().rev().cloned());
                return self.write(backwards.collect());
            }
            if let Some(origin) = origin
                .as_ref()
                .filter(|&origin| returned.insert((origin.clone(), frame.rule)))
            {
                found.extend(origin.callers_of(frame.rule).map(|item| Link {
                    item,
                    pieces: Vec::new(),
                    above: Some(index),
                }));
                cost_so_far = cost;
            }
        }
    }

    fn cost(&self, piece: &Piece) -> Cost {
        match piece {
            Piece::Text(text) => text.len() as Cost,
            Piece::Literal(lexeme) => lexeme.map_or(0, |id| self.ir.lexeme(id).cost),
            &Piece::Shortest(symbol) => self.ir.costs.of(symbol),
        }
    }

    /// Spells out `stack`, whose last piece comes first.
    fn write(&mut self, mut stack: Vec<Piece>) -> Vec<u8> {
        let (mut text, mut shortest) = (Vec::new(), Map::default());
        while let Some(piece) = stack.pop() {
            match piece {
                Piece::Text(bytes) => text.extend(bytes),
                Piece::Literal(lexeme) => {
                    text.extend(lexeme.map_or(&[][..], |id| self.ir.literal(id)))
                }
                Piece::Shortest(symbol) if self.ir.costs.of(symbol) == 0 => {}
                Piece::Shortest(Symbol::Lexeme(lexeme)) => {
                    let find = || self.unseen_text(&[lexeme], &Seen::default());
                    text.extend(shortest.entry(lexeme).or_insert_with(find).iter().flatten());
                }
                Piece::Shortest(Symbol::Rule(rule)) => {
                    let first = stack.len();
                    self.end_frame(&Frame::start(rule), &mut stack);
                    stack[first..].reverse();
                }
            }
        }
        text
    }

    fn end_lexeme(&mut self, thread: &Thread, tail: &Tail) -> Option<Link> {
        let mut tail = tail.clone();
        let (ends, text) = match (&thread.role, self.ir.rule(thread.item.frame.rule)) {
            (Role::Name, RuleKind::Object(object)) => self.end_name(object, thread.cursor)?,
            (Role::Unseen(seen), _) => {
                let text = self.end_text(thread.lexeme, thread.cursor, seen.clone())?;
                if thread.cursor == self.lexer.start(thread.lexeme) {
                    tail = Tail::default();
                }
                text.iter().for_each(|&byte| tail.push(byte));
                (0, text)
            }
            _ => (
                0,
                self.end_text(thread.lexeme, thread.cursor, Seen::default())?,
            ),
        };
        let item = Thread {
            ends,
            ..thread.clone()
        }
        .finished_item(self.ir, Some(&tail));
        Some(Link {
            item,
            pieces: vec![Piece::Text(text)],
            above: None,
        })
    }

    /// Picks among the names still open, a required one if it can, and gives the rest of it.
    fn end_name(&self, object: &ObjectRule, cursor: Cursor) -> Option<(u32, Vec<u8>)> {
        let (automaton, set) = self.lexer.key(cursor.state);
        let words = self.ir.automata.get(*automaton as usize)?.nfa();
        let options = set.iter().map(|&state| {
            // The states of a word are numbered in a row.
            let lacking = words.shortest(state);
            let index = words.tag(state + lacking);
            let property = &object.properties[index as usize];
            (
                if property.required {
                    0
                } else {
                    property.cost(&self.ir.costs)
                },
                index,
                lacking as usize,
            )
        });
        let (_, index, lacking) = options.min()?;
        let name = &object.properties[index as usize].name;
        Some((index, name[name.len() - lacking..].to_vec()))
    }

    /// A shortest way from `cursor` to a text outside `seen`, in plain letters where it can.
    fn end_text(
        &mut self,
        lexeme: LexemeId,
        mut cursor: Cursor,
        mut seen: Seen,
    ) -> Option<Vec<u8>> {
        let limits = self.lexer.limits(lexeme);
        let mut text = Vec::new();
        while self.lexer.tag(limits, cursor) == NO_TAG || seen.has_empty_text() {
            let least = self.lexer.final_length(limits, cursor) - cursor.length;
            let mut best = None;
            for (rank, byte) in bytes_by_looks().enumerate() {
                let Some(next) = self.lexer.step(limits, cursor, byte) else {
                    continue;
                };
                let length = self.lexer.transition(cursor.state, byte).1
                    + self.lexer.final_length(limits, next)
                    - next.length;
                let rest = seen.after(byte);
                if self.lexer.has_unseen(lexeme, next, &rest) {
                    let option = (length, !rest.is_empty(), rank, byte, next);
                    best = Some(best.map_or(option, |best| option.min(best)));
                    // Nothing can beat it, and a long text would otherwise try every byte at each.
                    if length == least && rest.is_empty() {
                        break;
                    }
                }
            }
            let (.., byte, next) = best?;
            text.push(byte);
            (cursor, seen) = (next, seen.after(byte));
        }
        Some(text)
    }

    fn unseen_text(&mut self, lexemes: &[LexemeId], seen: &Seen) -> Option<Vec<u8>> {
        let texts = lexemes.iter().filter_map(|&lexeme| {
            let start = self.lexer.start(lexeme);
            self.end_text(lexeme, start, seen.clone())
        });
        texts.min_by_key(Vec::len)
    }

    fn end_frame(&mut self, frame: &Frame, pieces: &mut Vec<Piece>) {
        match self.ir.rule(frame.rule) {
            _ if frame.phase == Phase::Done => {}
            RuleKind::Choice(productions) => {
                let slot = if frame.phase == Phase::Start {
                    self.ir.costs.cheapest_production(frame.rule)
                } else {
                    frame.slot as usize
                };
                pieces.extend(
                    productions[slot][frame.count as usize..]
                        .iter()
                        .map(|&symbol| Piece::Shortest(symbol)),
                );
            }
            RuleKind::Array(array) => {
                let punctuation = &array.punctuation;
                pieces.push(Piece::Literal(
                    (frame.phase == Phase::Start).then_some(punctuation.open),
                ));
                join(
                    self.last_items(array, frame).into_iter().map(|item| [item]),
                    punctuation,
                    frame.phase,
                    pieces,
                );
                pieces.push(Piece::Literal(Some(punctuation.close)));
            }
            RuleKind::Object(object) => self.end_object(object, frame, pieces),
        }
    }

    fn last_items(&mut self, array: &ArrayRule, frame: &Frame) -> Vec<Piece> {
        let needs_item = frame.phase == Phase::AfterComma;
        let Items::Unique(lexemes) = &array.items else {
            let (_, plan) = array
                .cheapest_ending(frame.slot, frame.count, needs_item, &self.ir.costs)
                .unwrap_or_default();
            let items = plan.into_iter().map(|(rule, times)| {
                std::iter::repeat_n(Piece::Shortest(Symbol::Rule(rule)), times as usize)
            });
            return items.flatten().collect();
        };
        let mut seen = frame.seen.clone();
        let lacking = array
            .size
            .min
            .saturating_sub(frame.count)
            .max(needs_item.into());
        (0..lacking)
            .filter_map(|_| {
                self.unseen_text(lexemes, &seen)
                    .inspect(|text| seen.insert(text))
            })
            .map(Piece::Text)
            .collect()
    }

    fn end_object(&mut self, object: &ObjectRule, frame: &Frame, pieces: &mut Vec<Piece>) {
        let (mut frame, punctuation) = (frame.clone(), &object.punctuation);
        if frame.phase == Phase::Start {
            pieces.push(Piece::Literal(Some(punctuation.open)));
            frame = object.opened(&frame);
        }
        if matches!(frame.phase, Phase::AfterKey | Phase::AfterColon) {
            pieces.push(Piece::Literal(object.colon_due(&frame)));
            if let Some((meets, rule)) = object
                .values(frame.slot)
                .min_by_key(|&(_, rule)| self.ir.costs.of_rule(rule))
            {
                pieces.push(Piece::Shortest(Symbol::Rule(rule)));
                frame = Frame {
                    count: frame.count + 1,
                    met: frame.met | meets,
                    ..frame.then(Phase::AfterValue)
                };
            }
        }
        let members = self.last_members(object, &frame).into_iter();
        join(
            members.map(|(key, rule)| {
                [
                    Piece::Text(key),
                    Piece::Literal(punctuation.colon),
                    Piece::Shortest(Symbol::Rule(rule)),
                ]
            }),
            punctuation,
            frame.phase,
            pieces,
        );
        pieces.push(Piece::Literal(Some(punctuation.close)));
    }

    /// The members still needed. They are the ones that [`ObjectRule::least_cost`] counts, which
    /// is what keeps a recursive schema from being written out for ever.
    fn last_members(&mut self, object: &ObjectRule, frame: &Frame) -> Vec<(Vec<u8>, RuleId)> {
        let costs = &self.ir.costs;
        let mut seen = frame.seen.clone();
        let mut new_member = |class: usize, rule| {
            let key = self.unseen_text(&object.classes[class].keys, &seen)?;
            seen.insert(&key);
            Some((key, rule))
        };
        let mut declared: Vec<usize> = object
            .ahead(frame)
            .filter(|(_, property)| property.required)
            .map(|(index, _)| index as usize)
            .collect();
        let demanded = object
            .unmet_demands(frame.met)
            .filter_map(|bit| object.cheapest_undeclared(bit, costs).first().copied());
        let mut undeclared: Vec<_> = demanded
            .filter_map(|(_, class, rule)| new_member(class, rule))
            .collect();

        let needed = object
            .size
            .min
            .saturating_sub(frame.count)
            .max((frame.phase == Phase::AfterComma).into()) as usize;
        if declared.len() + undeclared.len() < needed {
            let optional = object
                .ahead(frame)
                .filter(|(_, property)| !property.required);
            let mut fillers: Vec<_> = optional
                .map(|(index, property)| (property.cost(costs), index as usize, None))
                .collect();
            fillers.extend(
                object
                    .cheapest_undeclared(0, costs)
                    .into_iter()
                    .map(|(cost, class, rule)| (cost, class, Some(rule))),
            );
            fillers.order();
            for (_, index, undeclared_value) in fillers {
                let lacking = 0..needed - declared.len() - undeclared.len();
                match undeclared_value {
                    Some(rule) => undeclared.extend(lacking.map_while(|_| new_member(index, rule))),
                    None => declared.extend(lacking.map(|_| index).next()),
                }
            }
            declared.order();
        }
        let declared = declared.into_iter().map(|index| &object.properties[index]);
        declared
            .filter_map(|property| Some((property.name.clone(), property.value?)))
            .chain(undeclared)
            .collect()
    }
}

/// Every byte once: small letters, other letters and digits, what else can be seen, and the rest.
fn bytes_by_looks() -> impl Iterator<Item = u8> {
    let alphanumeric = [b'a'..=b'z', b'0'..=b'9', b'A'..=b'Z'];
    let visible = [b' '..=b'/', b':'..=b'@', b'['..=b'`', b'{'..=b'~'];
    let others = [0..=0x1f, 0x7f..=0xff];
    alphanumeric
        .into_iter()
        .chain(visible)
        .chain(others)
        .flatten()
}

/// Adds items or members, with a comma before each that needs one.
fn join<const N: usize>(
    entries: impl Iterator<Item = [Piece; N]>,
    punctuation: &Punctuation,
    phase: Phase,
    pieces: &mut Vec<Piece>,
) {
    for (index, entry) in entries.enumerate() {
        let follows = index > 0 || phase == Phase::AfterValue;
        pieces.push(Piece::Literal(punctuation.comma.filter(|_| follows)));
        pieces.extend(entry);
    }
}
