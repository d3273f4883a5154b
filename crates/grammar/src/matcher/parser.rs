//! What happens when lexemes end: rules advance, finish and call others, until every one of them
//! is waiting for a lexeme again. This is Earley's algorithm, so ambiguity and left recursion are
//! no special cases.
//!
//! Ambiguity has a cost, since each place where a rule may have begun is a reading of its own. The
//! usual kind, as in `sum: sum "+" sum`, costs nothing: those places all have the same future, and
//! only the latest is kept. For the other kinds the steps are counted, and the matcher has a limit.

use std::sync::Arc;

use super::lexer::{Cursor, Lexer};
use super::stack::{Item, Row, RowRef, Tail};
use crate::automaton::NO_TAG;
use crate::collections::{IndexSet, Set};
use crate::ir::{Frame, Ir, LexemeId, Move, Moves, Phase, RuleId, RuleKind, Seen, Supply, Symbol};
use crate::limits::STEPS_PER_READING;
use crate::notation::python;

/// What reading a lexeme does to the frame that waits for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Plain,
    /// The tag says which property was named.
    Name,
    /// The text joins the frame's seen set. It must not go on to be one of these.
    Unseen(Seen),
}

/// One way to read the text so far: a lexeme in progress, and the item that follows it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Thread {
    pub lexeme: LexemeId,
    pub cursor: Cursor,
    /// The tag with which the lexeme ends here, until the parser has acted on it.
    pub ends: u32,
    pub role: Role,
    pub item: Item,
}

/// The outcome of acting on the lexemes that end at one place.
#[derive(Default)]
pub(super) struct Expansion {
    /// The lexemes that begin there.
    pub threads: Vec<Thread>,
    pub is_complete: bool,
    /// The threads depend on a key whose text wasn't known.
    pub is_doubtful: bool,
    /// The work that it took.
    pub steps: usize,
}

pub(super) struct Parser {
    start: RuleId,
    rows: Set<Arc<Row>>,
    items: IndexSet<Item>,
    callers: IndexSet<(RuleId, Item)>,
    moves: Vec<Move>,
    pub heap_bytes: usize,
}

struct Collector<'a> {
    lexer: &'a mut Lexer,
    moves: &'a mut Vec<Move>,
    is_doubtful: &'a mut bool,
}

impl Moves for Collector<'_> {
    fn push(&mut self, next: Move) {
        self.moves.push(next);
    }

    fn has_unseen(&mut self, lexeme: LexemeId, seen: &Seen) -> bool {
        if self.lexer.ir.lexeme(lexeme).supply != Supply::Finite {
            return true;
        }
        *self.is_doubtful |= seen.has_unknown;
        let start = self.lexer.start(lexeme);
        self.lexer.has_unseen(lexeme, start, seen)
    }
}

impl Thread {
    /// The item once the lexeme has ended. Without `tail`, its text isn't known.
    pub fn finished_item(&self, ir: &Ir, tail: Option<&Tail>) -> Item {
        let mut item = self.item.clone();
        match (&self.role, tail, ir.rule(item.frame.rule)) {
            (Role::Name, _, RuleKind::Object(object)) => object.named(&mut item.frame, self.ends),
            (Role::Unseen(_), Some(tail), _) => {
                let text = tail.text_of(ir.lexeme(self.lexeme));
                item.frame.seen.insert(&text);
                if let Some(twin) = ir.twins.and_then(|part| part.enter(|| python::twin(&text))) {
                    item.frame.seen.insert(&twin);
                }
            }
            (Role::Unseen(_), None, _) => item.frame.seen.has_unknown = true,
            _ => {}
        }
        item
    }
}

impl Parser {
    /// Nothing calls `start`.
    pub fn new(start: RuleId) -> Self {
        Self {
            start,
            rows: Set::default(),
            items: IndexSet::default(),
            callers: IndexSet::default(),
            moves: Vec::new(),
            heap_bytes: 0,
        }
    }

    pub fn begin(&mut self, lexer: &mut Lexer) -> Expansion {
        self.items.insert(Item {
            frame: Frame::start(self.start),
            origin: None,
        });
        let mut expansion = self.run(lexer);
        expansion.is_complete |= lexer.ir.costs.of_rule(self.start) == 0;
        expansion
    }

    pub fn expand(
        &mut self,
        lexer: &mut Lexer,
        threads: &[Thread],
        tail: Option<&Tail>,
    ) -> Expansion {
        let ending = threads.iter().filter(|thread| thread.ends != NO_TAG);
        self.items
            .extend(ending.map(|thread| thread.finished_item(&lexer.ir, tail)));
        if self.items.is_empty() {
            Expansion::default()
        } else {
            self.run(lexer)
        }
    }

    fn run(&mut self, lexer: &mut Lexer) -> Expansion {
        let ir = lexer.ir.clone();
        let mut out = Expansion::default();
        let mut moves = std::mem::take(&mut self.moves);
        let mut next = 0;
        while let Some(item) = self.items.get_index(next) {
            next += 1;
            let (rule, origin) = (item.frame.rule, item.origin.clone());
            if item.frame.phase == Phase::Done {
                out.is_complete |= rule == self.start;
                // A rule that began in this row was empty, and its callers have stepped over it.
                for caller in origin.iter().flat_map(|origin| origin.callers_of(rule)) {
                    self.items.insert(caller);
                    out.steps += 1;
                }
                continue;
            }
            ir.moves(
                &item.frame,
                &mut Collector {
                    lexer,
                    moves: &mut moves,
                    is_doubtful: &mut out.is_doubtful,
                },
            );
            for next in moves.drain(..) {
                let item = |frame| Item {
                    frame,
                    origin: origin.clone(),
                };
                if let Move::Read(symbol, frame) = &next
                    && ir.costs.of(*symbol) == 0
                {
                    self.items.insert(item(frame.clone()));
                }
                let (lexeme, cursor, role, frame) = match next {
                    Move::Read(Symbol::Rule(callee), frame) => {
                        out.steps += self.call(callee, item(frame));
                        continue;
                    }
                    Move::Read(Symbol::Lexeme(lexeme), frame) => {
                        (lexeme, lexer.start(lexeme), Role::Plain, frame)
                    }
                    Move::ReadName(lexeme, names, frame) => (
                        lexeme,
                        lexer.start_of_words(lexeme, &names),
                        Role::Name,
                        frame,
                    ),
                    Move::ReadUnseen(lexeme, frame) => (
                        lexeme,
                        lexer.start(lexeme),
                        Role::Unseen(frame.seen.clone()),
                        frame,
                    ),
                };
                out.threads.push(Thread {
                    lexeme,
                    cursor,
                    ends: NO_TAG,
                    role,
                    item: item(frame),
                });
            }
        }
        self.moves = moves;
        self.items.clear();
        if out
            .threads
            .iter()
            .any(|thread| thread.item.origin.is_none())
        {
            let row = self.finish_row();
            out.steps += STEPS_PER_READING * row.0.callers.len();
            for thread in &mut out.threads {
                thread.item.origin.get_or_insert_with(|| row.clone());
            }
        }
        self.callers.clear();
        out
    }

    /// Returns the steps that it took.
    fn call(&mut self, callee: RuleId, caller: Item) -> usize {
        self.items.insert(Item {
            frame: Frame::start(callee),
            origin: None,
        });
        let (mut next, mut steps) = (self.callers.len(), 0);
        self.callers.insert((callee, caller));
        // A tail call returns straight to the caller's own callers. Without this, each turn of a
        // right recursion would unwind all the turns before it.
        while let Some((_, caller)) = self.callers.get_index(next) {
            next += 1;
            if let Some(origin) = self.passes_through(caller).cloned() {
                let rule = caller.frame.rule;
                for caller in origin.callers_of(rule) {
                    self.callers.insert((callee, caller));
                    steps += 1;
                }
            }
        }
        steps
    }

    /// The origin of a caller that has nothing left to do but return there.
    fn passes_through<'a>(&self, caller: &'a Item) -> Option<&'a RowRef> {
        caller
            .origin
            .as_ref()
            .filter(|_| caller.frame.phase == Phase::Done && caller.frame.rule != self.start)
    }

    /// Whether this row has `frame` begun in itself, as a caller of `callee`.
    fn begins_here(&self, callee: RuleId, frame: &Frame) -> bool {
        let (frame, origin) = (frame.clone(), None);
        self.callers.contains(&(callee, Item { frame, origin }))
    }

    /// Whether `caller` adds nothing to its twin that begins in this row, because whatever can
    /// follow its rule in its own row can follow it in this one.
    fn is_redundant(&self, callee: RuleId, caller: &Item) -> bool {
        let has_twin = |_: &&RowRef| self.begins_here(callee, &caller.frame);
        let Some(row) = caller.origin.as_ref().filter(has_twin) else {
            return false;
        };
        let (mut rules, mut next) = (vec![caller.frame.rule], 0);
        while let Some(&rule) = rules.get(next) {
            next += 1;
            for older in row.callers_of(rule) {
                let above = older.frame.rule;
                if self.callers.contains(&(rule, older.clone())) {
                    continue;
                } else if older.origin != caller.origin || !self.begins_here(rule, &older.frame) {
                    return false;
                } else if !rules.contains(&above) {
                    rules.push(above);
                }
            }
        }
        true
    }

    fn finish_row(&mut self) -> RowRef {
        let kept = self.callers.iter().filter(|(callee, caller)| {
            self.passes_through(caller).is_none() && !self.is_redundant(*callee, caller)
        });
        let mut row = Row {
            callers: kept.cloned().collect(),
        };
        row.callers.sort_by_key(|&(callee, _)| callee);
        RowRef(self.rows.get(&row).cloned().unwrap_or_else(|| {
            self.heap_bytes += 80 + 2 * row.callers.capacity() * size_of::<Item>();
            let row = Arc::new(row);
            self.rows.insert(row.clone());
            row
        }))
    }
}
