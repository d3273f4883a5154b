//! Finds a short text that finishes the output.
//!
//! Each unfinished rule on the stack has a cheapest way to end, given as [`Piece`]s. Where the text
//! so far has several readings, Dijkstra's algorithm picks the cheapest path down the stack.
//!
//! A thousand items that are still owed are one piece, so the text can be measured after each
//! token at a cost that doesn't grow with them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use super::lexer::{Cursor, Lexer};
use super::parser::{Role, Thread};
use super::stack::{Item, Tail};
use crate::Vocabulary;
use crate::automaton::NO_TAG;
use crate::collections::{Map, Order, Set};
use crate::ir::array::{ArrayRule, Items};
use crate::ir::object::ObjectRule;
use crate::ir::{
    Cost, Frame, IMPOSSIBLE, Ir, LexemeId, Phase, Punctuation, RuleId, RuleKind, Seen, Symbol,
};

#[derive(Clone)]
pub(super) enum Piece {
    Text(Vec<u8>),
    /// Punctuation, if there is any.
    Literal(Option<LexemeId>),
    /// A shortest text of the symbol.
    Shortest(Symbol),
    Many(Box<Many>),
}

/// Items or members that are alike, with commas between them.
#[derive(Clone)]
pub(super) struct Many {
    times: u32,
    comma: Option<LexemeId>,
    /// Each starts with the next text of the stock that has not been seen.
    fresh: Option<(Arc<Stock>, Seen)>,
    rest: Vec<Piece>,
}

/// As many different texts as an array or object needs at least. Whichever have been written, the
/// others are enough for the rest.
struct Stock {
    texts: Vec<Vec<u8>>,
    longest: Cost,
    /// The most that one of them [measures](Closer::measure).
    most: Cost,
}

/// What closing has worked out that holds wherever the text is.
#[derive(Default)]
pub(super) struct Memo {
    /// What each symbol's shortest text measures, or zero. Lexemes and rules alternate.
    measures: Vec<Cost>,
    /// By rule and class of key.
    stocks: Map<(RuleId, usize), Arc<Stock>>,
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
    pub vocabulary: &'a Vocabulary,
    pub memo: &'a mut Memo,
}

impl Closer<'_> {
    /// The pieces, last first, that take one of `threads` to the end of the rule `start`.
    pub fn plan(&mut self, threads: &[Thread], tail: &Tail, start: RuleId) -> Vec<Piece> {
        let mut links = Vec::new();
        let mut queue = BinaryHeap::new();
        let mut found: Vec<Link> = threads
            .iter()
            .filter_map(|thread| self.end_lexeme(thread, tail))
            .collect();
        #[expect(clippy::mutable_key_type, reason = "a row hashes by its address")]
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
                return backwards.collect();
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
            Piece::Many(many) => {
                let key = many.fresh.as_ref().map_or(0, |(stock, _)| stock.longest);
                let rest: Cost = many.rest.iter().map(|piece| self.cost(piece)).sum();
                (1 + key + rest) * Cost::from(many.times)
            }
        }
    }

    /// No fewer than the bytes of `pieces`, and [`IMPOSSIBLE`] unless each of those is a token.
    pub fn measure(&mut self, pieces: &[Piece]) -> Cost {
        let mut total: Cost = 0;
        for piece in pieces {
            total = total.saturating_add(match piece {
                Piece::Text(text) => self.measure_text(text),
                Piece::Literal(id) => id.map_or(0, |id| self.measure_text(self.ir.literal(id))),
                &Piece::Shortest(symbol) => self.measure_symbol(symbol),
                Piece::Many(many) => {
                    let key = many.fresh.as_ref().map_or(0, |(stock, _)| stock.most);
                    let comma = self.measure(&[Piece::Literal(many.comma)]);
                    let each = self.measure(&many.rest).saturating_add(key);
                    each.saturating_add(comma).saturating_mul(many.times.into())
                }
            });
        }
        total
    }

    fn measure_text(&self, text: &[u8]) -> Cost {
        match text.iter().all(|&byte| self.vocabulary.has_token_for(byte)) {
            true => text.len() as Cost,
            false => IMPOSSIBLE,
        }
    }

    fn measure_symbol(&mut self, symbol: Symbol) -> Cost {
        let index = match symbol {
            Symbol::Lexeme(lexeme) => 2 * lexeme as usize,
            Symbol::Rule(rule) => 2 * rule as usize + 1,
        };
        let known = self.memo.measures.len();
        self.memo.measures.resize(known.max(index + 1), 0);
        if self.memo.measures[index] == 0 {
            let text = self.write(vec![Piece::Shortest(symbol)]);
            self.memo.measures[index] = self.measure_text(&text);
        }
        self.memo.measures[index]
    }

    /// Spells out `stack`, whose last piece comes first.
    pub fn write(&mut self, mut stack: Vec<Piece>) -> Vec<u8> {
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
                Piece::Many(many) => {
                    let first = stack.len();
                    let mut fresh = many.fresh.iter().flat_map(|(stock, seen)| {
                        stock.texts.iter().filter(|text| !seen.contains(text))
                    });
                    for index in 0..many.times {
                        stack.push(Piece::Literal(many.comma.filter(|_| index > 0)));
                        if let Some(key) = fresh.next() {
                            stack.push(Piece::Text(key.clone()));
                        }
                        stack.extend_from_slice(&many.rest);
                    }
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

    /// The next byte of the required name that `thread` may be reading.
    pub fn required_byte(&self, thread: &Thread) -> Option<u8> {
        let RuleKind::Object(object) = self.ir.rule(thread.item.frame.rule) else {
            return None;
        };
        let (word, rest) = self.end_name(object, thread.cursor)?;
        let is_required = object.properties[object.word(word).0 as usize].required;
        rest.first().copied().filter(|_| is_required)
    }

    /// Picks among the names still open, a required one if it can, and gives the rest of it.
    fn end_name(&self, object: &ObjectRule, cursor: Cursor) -> Option<(u32, Vec<u8>)> {
        let (automaton, set) = self.lexer.key(cursor.state);
        let words = self.ir.automata.get(*automaton as usize)?.nfa();
        let options = set.iter().map(|&state| {
            // The states of a word are numbered in a row.
            let lacking = words.shortest(state);
            let word = words.tag(state + lacking);
            let property = &object.properties[object.word(word).0 as usize];
            (
                if property.required {
                    0
                } else {
                    property.cost(&self.ir.costs)
                },
                word,
                lacking as usize,
            )
        });
        let (_, word, lacking) = options.min()?;
        let (_, name) = object.word(word);
        Some((word, name[name.len() - lacking..].to_vec()))
    }

    /// A short way from `cursor` to a text outside `seen`, in letters and digits where it can.
    fn end_text(
        &mut self,
        lexeme: LexemeId,
        mut cursor: Cursor,
        mut seen: Seen,
    ) -> Option<Vec<u8>> {
        let limits = self.lexer.limits(lexeme);
        let mut text = Vec::new();
        while self.lexer.tag(limits, cursor) == NO_TAG || seen.has_empty_text() {
            if seen.is_empty() {
                cursor = self.lexer.narrowed(limits, cursor);
            }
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
                // The branch with the fewest texts is the one that keeps them all short.
                let option = (
                    length,
                    !byte.is_ascii_alphanumeric(),
                    rest.len(),
                    rank,
                    byte,
                    next,
                );
                if best.is_none_or(|best| option < best)
                    && self.lexer.has_unseen(lexeme, next, &rest)
                {
                    best = Some(option);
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
        let ir = self.ir;
        let own = lexemes.iter().filter(|&&lexeme| !ir.lexeme(lexeme).is_twin);
        let texts = own.filter_map(|&lexeme| {
            let start = self.lexer.start(lexeme);
            self.end_text(lexeme, start, seen.clone())
        });
        texts.min_by_key(Vec::len)
    }

    /// The stock for `key`: `count` texts of `lexemes` outside `taken`.
    fn stock(
        &mut self,
        key: (RuleId, usize),
        lexemes: &[LexemeId],
        mut taken: Seen,
        count: u32,
    ) -> Arc<Stock> {
        if let Some(known) = self.memo.stocks.get(&key) {
            return known.clone();
        }
        let (mut texts, mut longest, mut most) = (Vec::new(), 0, 0);
        while texts.len() < count as usize
            && let Some(text) = self.unseen_text(lexemes, &taken)
        {
            taken.insert(&text);
            longest = longest.max(text.len() as Cost);
            most = most.max(self.measure_text(&text));
            texts.push(text);
        }
        let stock = Arc::new(Stock {
            texts,
            longest,
            most,
        });
        self.memo.stocks.insert(key, stock.clone());
        stock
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
                    self.last_items(array, frame),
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
                let item = vec![Piece::Shortest(Symbol::Rule(rule))];
                many(times, &array.punctuation, None, item)
            });
            return items.collect();
        };
        let min = array.size.min;
        match min.saturating_sub(frame.count).max(needs_item.into()) {
            0 => Vec::new(),
            1 => Vec::from_iter(self.unseen_text(lexemes, &frame.seen).map(Piece::Text)),
            lacking => {
                let stock = self.stock((frame.rule, 0), lexemes, Seen::default(), min);
                let fresh = Some((stock, frame.seen.clone()));
                vec![many(lacking, &array.punctuation, fresh, Vec::new())]
            }
        }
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
        join(
            self.last_members(object, &frame),
            punctuation,
            frame.phase,
            pieces,
        );
        pieces.push(Piece::Literal(Some(punctuation.close)));
    }

    /// The members still needed. They are the ones that [`ObjectRule::least_cost`] counts, which
    /// is what keeps a recursive schema from being written out for ever.
    fn last_members(&mut self, object: &ObjectRule, frame: &Frame) -> Vec<Piece> {
        let (costs, punctuation) = (&self.ir.costs, &object.punctuation);
        let value = |rule| {
            vec![
                Piece::Literal(punctuation.colon),
                Piece::Shortest(Symbol::Rule(rule)),
            ]
        };
        let member = |key, rule| {
            let mut pieces = value(rule);
            pieces.insert(0, Piece::Text(key));
            many(1, punctuation, None, pieces)
        };
        let mut seen = frame.seen.clone();
        let new_member = |closer: &mut Self, seen: &mut Seen, class: usize, rule| {
            let key = closer.unseen_text(&object.classes[class].keys, seen)?;
            seen.insert(&key);
            Some(member(key, rule))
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
            .filter_map(|(_, class, rule)| new_member(self, &mut seen, class, rule))
            .collect();

        let min = object.size.min;
        let needed = min
            .saturating_sub(frame.count)
            .max((frame.phase == Phase::AfterComma).into());
        let mut lacking = needed.saturating_sub((declared.len() + undeclared.len()) as u32);
        if lacking > 0 {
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
                match undeclared_value {
                    _ if lacking == 0 => break,
                    None => {
                        declared.push(index);
                        lacking -= 1;
                    }
                    Some(rule) if lacking > 1 && object.classes[index].capacity >= min => {
                        let (keys, names) =
                            (&object.classes[index].keys, object.opened(frame).seen);
                        let fresh = Some((self.stock((frame.rule, index), keys, names, min), seen));
                        undeclared.push(many(lacking, punctuation, fresh, value(rule)));
                        break;
                    }
                    Some(rule) => {
                        while lacking > 0
                            && let Some(member) = new_member(self, &mut seen, index, rule)
                        {
                            undeclared.push(member);
                            lacking -= 1;
                        }
                    }
                }
            }
            declared.order();
        }
        let declared = declared.into_iter().map(|index| &object.properties[index]);
        declared
            .filter_map(|property| Some(member(property.name.clone(), property.value?)))
            .chain(undeclared)
            .collect()
    }
}

fn many(
    times: u32,
    punctuation: &Punctuation,
    fresh: Option<(Arc<Stock>, Seen)>,
    rest: Vec<Piece>,
) -> Piece {
    Piece::Many(Box::new(Many {
        times,
        comma: punctuation.comma.filter(|_| times > 1),
        fresh,
        rest,
    }))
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
fn join(entries: Vec<Piece>, punctuation: &Punctuation, phase: Phase, pieces: &mut Vec<Piece>) {
    for (index, entry) in entries.into_iter().enumerate() {
        let follows = index > 0 || phase == Phase::AfterValue;
        pieces.push(Piece::Literal(punctuation.comma.filter(|_| follows)));
        pieces.push(entry);
    }
}
