//! A second lazy DFA, whose states are whole parser *positions*: every way to read the text so far.
//!
//! The parser runs once for each position, however many tokens lead there. Everything here is a
//! cache: a [`Saved`] position outlives it, and is all that is needed to carry on.

use std::sync::Arc;

use super::lexer::{Lexer, Span, StateKey, UNKNOWN};
use super::parser::{Expansion, Parser, Role, Thread};
use super::stack::Tail;
use crate::automaton::NO_TAG;
use crate::collections::IndexSet;
use crate::ir::{Ir, RuleId, Seen, Supply};
use crate::limits::STEPS_PER_READING;

pub(super) type PositionId = u32;

/// The position of a text that can't be finished.
pub(super) const STUCK: PositionId = 0;
/// Stands for a position that depends on a key whose text isn't known.
pub(super) const DOUBTFUL: PositionId = UNKNOWN - 1;

/// Beyond this many threads, duplicates are found by hashing.
const FEW_THREADS: usize = 8;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    threads: Vec<Thread>,
    /// The text is complete, by a lexeme that the parser has already acted on.
    is_complete: bool,
}

#[derive(Default)]
struct Position {
    /// Set with the expansion, once something needs it.
    span: Option<Span>,
    expansion: Expansion,
    /// Some thread needs its text kept.
    records: bool,
    /// Such a thread ends here.
    needs_text: bool,
}

/// A position that owes nothing to the cache.
#[derive(Clone)]
pub(super) struct Saved {
    threads: Vec<(Thread, StateKey)>,
    is_complete: bool,
}

pub(super) struct Positions {
    pub lexer: Lexer,
    /// The steps that the parser may yet take for the mask in hand.
    pub allowance: usize,
    parser: Parser,
    keys: IndexSet<Key>,
    positions: Vec<Position>,
    table: Vec<PositionId>,
    thread_bytes: usize,
}

impl Positions {
    pub fn new(ir: Arc<Ir>, start: RuleId) -> Self {
        let mut positions = Self {
            lexer: Lexer::new(ir),
            allowance: 0,
            parser: Parser::new(start),
            keys: IndexSet::default(),
            positions: Vec::new(),
            table: Vec::new(),
            thread_bytes: 0,
        };
        positions.intern(Vec::new(), false);
        positions
    }

    pub fn heap_bytes(&self) -> usize {
        let own = self.thread_bytes + 4 * self.table.capacity() + 128 * self.positions.capacity();
        own + self.lexer.heap_bytes() + self.parser.heap_bytes
    }

    pub fn begin(&mut self) -> PositionId {
        let expansion = self.parser.begin(&mut self.lexer);
        self.intern(expansion.threads, expansion.is_complete)
    }

    pub fn intern(&mut self, mut threads: Vec<Thread>, is_complete: bool) -> PositionId {
        let repeats = |(index, thread)| threads[..index].contains(thread);
        if threads.len() > FEW_THREADS || threads.iter().enumerate().any(repeats) {
            threads = IndexSet::from_iter(threads).into_iter().collect();
        }
        let (index, is_new) = self.keys.insert_full(Key {
            threads,
            is_complete,
        });
        if is_new {
            let threads = &self.keys[index].threads;
            let mut recording = threads
                .iter()
                .filter(|thread| matches!(thread.role, Role::Unseen(_)));
            let records = recording.clone().next().is_some();
            let needs_text = recording.any(|thread| thread.ends != NO_TAG);
            self.thread_bytes += thread_bytes(threads);
            self.positions.push(Position {
                records,
                needs_text,
                ..Position::default()
            });
        }
        index as PositionId
    }

    /// The bytes that may lead on from `position`.
    #[inline(always)]
    pub fn span(&mut self, position: PositionId) -> Span {
        self.positions[position as usize]
            .span
            .unwrap_or_else(|| self.expand(position as usize))
    }

    #[cold]
    fn expand(&mut self, index: usize) -> Span {
        let threads = &self.keys[index].threads;
        let mut expansion = self.parser.expand(&mut self.lexer, threads, None);
        expansion.steps += STEPS_PER_READING * (threads.len() + expansion.threads.len());
        self.allowance = self.allowance.saturating_sub(expansion.steps);
        let spans = threads
            .iter()
            .chain(&expansion.threads)
            .map(|thread| self.lexer.state(thread.cursor.state).span.bytes());
        let span = Span::allocate(spans, &mut self.table);
        self.thread_bytes += thread_bytes(&expansion.threads);
        self.positions[index].expansion = expansion;
        self.positions[index].span = Some(span);
        span
    }

    /// Every thread that may read the next byte. [`Self::span`] must have been called.
    pub fn threads(&self, position: PositionId) -> impl Iterator<Item = &Thread> {
        self.keys[position as usize]
            .threads
            .iter()
            .chain(&self.positions[position as usize].expansion.threads)
    }

    /// The parser's work for the byte that led to `position`.
    pub fn steps(&mut self, position: PositionId) -> usize {
        self.span(position);
        self.positions[position as usize].expansion.steps
    }

    pub fn is_complete(&mut self, position: PositionId) -> bool {
        self.span(position);
        self.keys[position as usize].is_complete
            || self.positions[position as usize].expansion.is_complete
    }

    /// The position after `byte`, for a walk that keeps no text. It may be [`DOUBTFUL`].
    #[inline(always)]
    pub fn next(&mut self, position: PositionId, byte: u8) -> PositionId {
        let Some(index) = self.span(position).index(byte) else {
            return STUCK;
        };
        if self.table[index] == UNKNOWN {
            self.table[index] = self.work_out(position as usize, byte);
        }
        self.table[index]
    }

    #[cold]
    fn work_out(&mut self, index: usize, byte: u8) -> PositionId {
        let expansion = &self.positions[index].expansion;
        let mut is_doubtful = expansion.is_doubtful;
        let mut threads = Vec::new();
        for thread in self.keys[index].threads.iter().chain(&expansion.threads) {
            if self
                .lexer
                .state(thread.cursor.state)
                .span
                .index(byte)
                .is_none()
            {
                continue;
            }
            let limits = self.lexer.limits(thread.lexeme);
            let Some(cursor) = self.lexer.step(limits, thread.cursor, byte) else {
                continue;
            };
            let mut ends = self.lexer.tag(limits, cursor);
            let mut role = thread.role.clone();
            if let Role::Unseen(seen) = &mut role {
                *seen = seen.after(byte);
                if !self.lexer.has_unseen(thread.lexeme, cursor, seen) {
                    continue;
                }
                is_doubtful |= seen.has_unknown
                    && (ends != NO_TAG
                        || self.lexer.ir.lexeme(thread.lexeme).supply != Supply::Endless);
                if seen.has_empty_text() {
                    ends = NO_TAG;
                }
            }
            threads.reserve_exact(usize::from(threads.is_empty()));
            threads.push(Thread {
                lexeme: thread.lexeme,
                cursor,
                ends,
                role,
                item: thread.item.clone(),
            });
        }
        match threads.is_empty() {
            true => STUCK,
            false if is_doubtful => DOUBTFUL,
            false => self.intern(threads, false),
        }
    }

    /// The position after `byte` in a known text, whose last bytes `tail` keeps as needed.
    pub fn read(&mut self, position: PositionId, tail: &mut Tail, byte: u8) -> PositionId {
        let next = self.next(position, byte);
        let Some(position) = self.positions.get(next as usize) else {
            return STUCK;
        };
        if !position.records {
            *tail = Tail::default();
            return next;
        }
        tail.push(byte);
        if !position.needs_text {
            return next;
        }
        let threads = &self.keys[next as usize].threads;
        let expansion = self.parser.expand(&mut self.lexer, threads, Some(tail));
        let ended = threads.iter().filter(|thread| thread.ends != NO_TAG);
        let lengths = ended.map(|thread| tail.text_of(self.lexer.ir.lexeme(thread.lexeme)).len());
        self.thread_bytes += Seen::BYTES_PER_NODE * lengths.max().unwrap_or(0);
        let going_on = threads.iter().filter(|thread| {
            !self
                .lexer
                .state(thread.cursor.state)
                .span
                .bytes()
                .is_empty()
        });
        let threads = going_on
            .map(|thread| Thread {
                ends: NO_TAG,
                ..thread.clone()
            })
            .chain(expansion.threads)
            .collect();
        self.intern(threads, expansion.is_complete)
    }

    pub fn save(&self, position: PositionId) -> Saved {
        let key = &self.keys[position as usize];
        let threads = key
            .threads
            .iter()
            .map(|thread| (thread.clone(), self.lexer.key(thread.cursor.state).clone()));
        Saved {
            threads: threads.collect(),
            is_complete: key.is_complete,
        }
    }

    pub fn restore(&mut self, saved: &Saved) -> PositionId {
        let revive = |(thread, key): &(Thread, StateKey)| {
            let mut thread = thread.clone();
            thread.cursor.state = self.lexer.intern(key.clone());
            thread
        };
        let threads = saved.threads.iter().map(revive).collect();
        self.intern(threads, saved.is_complete)
    }
}

fn thread_bytes(threads: &Vec<Thread>) -> usize {
    let written = threads
        .first()
        .and_then(|thread| thread.item.frame.written.as_ref());
    16 + threads.capacity() * size_of::<Thread>() + written.map_or(0, |bits| 4 * bits.len())
}
