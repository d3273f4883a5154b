//! A rule's progress, and the moves that it may make next.

use std::sync::Arc;

use super::{Ir, LexemeId, Punctuation, RuleId, RuleKind, Seen, Symbol};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    #[default]
    Start,
    /// Within a production, or just inside an opening bracket.
    Open,
    AfterComma,
    AfterKey,
    AfterColon,
    AfterValue,
    Done,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub rule: RuleId,
    pub phase: Phase,
    /// Whitespace has just been read, so no more may follow.
    pub spaced: bool,
    /// The production, the object's current key, or the array's state.
    pub slot: u32,
    /// Symbols of the production, members or items so far.
    pub count: u32,
    /// A bit for each of the object's demands that a member has met.
    pub met: u8,
    /// A bit for each declared property that has been written.
    pub written: Option<Arc<[u32]>>,
    pub seen: Seen,
}

impl Frame {
    pub fn start(rule: RuleId) -> Self {
        Self {
            rule,
            ..Self::default()
        }
    }

    pub fn done(rule: RuleId) -> Self {
        Self {
            rule,
            phase: Phase::Done,
            ..Self::default()
        }
    }

    pub fn then(&self, phase: Phase) -> Self {
        Self {
            phase,
            spaced: false,
            ..self.clone()
        }
    }
}

/// Something to read, and the frame that follows it.
pub(crate) enum Move {
    Read(Symbol, Frame),
    /// One of these words of the lexeme: the names of the properties that may come next.
    ReadName(LexemeId, Vec<u32>, Frame),
    /// A text of the lexeme that the frame hasn't seen, and then has.
    ReadUnseen(LexemeId, Frame),
}

/// Collects a frame's moves.
pub(crate) trait Moves {
    fn push(&mut self, next: Move);

    /// Whether the lexeme has a text outside `seen`.
    fn has_unseen(&mut self, lexeme: LexemeId, seen: &Seen) -> bool;

    fn read(&mut self, lexeme: LexemeId, then: Frame) {
        self.push(Move::Read(Symbol::Lexeme(lexeme), then));
    }

    fn comma(&mut self, punctuation: &Punctuation, frame: &Frame) {
        if let Some(comma) = punctuation.comma {
            self.read(comma, frame.then(Phase::AfterComma));
        }
    }

    /// Offers whitespace, if `frame` is between two tokens and has had none.
    fn space(&mut self, punctuation: &Punctuation, frame: &Frame) {
        if let Some(space) = punctuation
            .space
            .filter(|_| !frame.spaced && frame.phase != Phase::Start)
        {
            self.read(
                space,
                Frame {
                    spaced: true,
                    ..frame.clone()
                },
            );
        }
    }
}

impl Ir {
    /// Lists what may come next in an unfinished frame. Every move leaves a way to finish.
    pub fn moves(&self, frame: &Frame, out: &mut impl Moves) {
        match self.rule(frame.rule) {
            RuleKind::Object(object) => object.moves(frame, out),
            RuleKind::Array(array) => array.moves(frame, out),
            RuleKind::Choice(productions) => {
                let slots = match frame.phase {
                    Phase::Start => 0..productions.len() as u32,
                    _ => frame.slot..frame.slot + 1,
                };
                for slot in slots {
                    let then = Frame {
                        phase: Phase::Open,
                        slot,
                        count: frame.count + 1,
                        ..Frame::start(frame.rule)
                    };
                    match productions[slot as usize][frame.count as usize..] {
                        // The parser steps over rules that can be empty.
                        [] => {}
                        [last] => out.push(Move::Read(last, Frame::done(frame.rule))),
                        [next, ..] => out.push(Move::Read(next, then)),
                    }
                }
            }
        }
    }
}
