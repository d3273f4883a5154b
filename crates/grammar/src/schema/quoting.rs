//! Turns an automaton over a string's characters into one over its spelling, in which each
//! character has length one, however it is written.

use regex_syntax::utf8::Utf8Sequences;

use crate::automaton::EdgeKind::{self, Counted, Empty, Silent};
use crate::automaton::{NO_TAG, Nfa, NfaBuilder};
use crate::notation::Enclosure;

const SHORT_ESCAPES: [(u8, u8); 8] = [
    (b'\'', b'\''),
    (b'"', b'"'),
    (b'\\', b'\\'),
    (0x08, b'b'),
    (0x0c, b'f'),
    (b'\n', b'n'),
    (b'\r', b'r'),
    (b'\t', b't'),
];
/// The state of [`any_string`] between characters.
const INSIDE: u32 = 1;
/// Ranges of bytes, each as its first and its last.
const HEX: &[u8] = b"09afAF";

/// The one spelling of `text` that [`quote`] accepts.
pub(super) fn spell(text: &str) -> Vec<u8> {
    serde_json::to_vec(text).unwrap_or_default()
}

/// Any characters at all.
pub(super) fn any_characters() -> Nfa {
    let mut builder = NfaBuilder::new();
    builder.accept(0, 0);
    // State `n` lacks `n` continuation bytes.
    for lacking in 0..3 {
        let state = builder.state();
        builder.bytes(state, 0x80, 0xbf, lacking);
    }
    for sequence in Utf8Sequences::new('\0', char::MAX) {
        let (first, more) = (sequence.as_slice()[0], sequence.len() as u32 - 1);
        match sequence
            .as_slice()
            .get(1)
            .filter(|second| (second.start, second.end) != (0x80, 0xbf))
        {
            None => builder.bytes(0, first.start, first.end, more),
            Some(second) => {
                let state = builder.state();
                builder.bytes(0, first.start, first.end, state);
                builder.bytes(state, second.start, second.end, more - 1);
            }
        }
    }
    builder.finish()
}

/// Gives each string one spelling, the shortest: only what must be escaped is.
pub(super) fn quote(characters: &Nfa, quote: u8) -> Nfa {
    quote_into(characters, quote, Silent).finish()
}

/// As [`quote`], for a piece of a string, which has no quotes of its own.
pub(super) fn escape(characters: &Nfa, quote: u8) -> Nfa {
    quote_into(characters, quote, Empty).finish()
}

/// Puts the characters between an enclosure's texts. The closing one adds to the length, since its
/// first bytes can't be told from characters until it is whole.
pub(super) fn enclose(characters: &Nfa, enclosure: &Enclosure) -> Nfa {
    const BYTES: [(u8, u8, EdgeKind); 3] = [
        (0, 0x7f, Counted),
        (0x80, 0xbf, Silent),
        (0xc0, 0xff, Counted),
    ];
    fn add_text(builder: &mut NfaBuilder, from: u32, text: &str, kind: EdgeKind) -> u32 {
        text.bytes().fold(from, |from, byte| {
            let to = builder.state();
            builder.edge(from, (byte, byte), kind, to);
            to
        })
    }
    // State `n` of `characters` becomes state `n + 1`.
    let mut builder = NfaBuilder::with_states(characters.states() + 1);
    let opened = add_text(&mut builder, 0, enclosure.open, Silent);
    builder.empty(opened, 1);
    let closing = builder.state();
    let closed = add_text(&mut builder, closing, enclosure.close, Counted);
    builder.accept(closed, 0);
    for state in (0..characters.states() as u32).filter(|&s| characters.tag(s) != NO_TAG) {
        builder.empty(state + 1, closing);
    }
    for (from, edge) in characters.all_edges() {
        if edge.kind == Empty {
            builder.empty(from + 1, edge.to + 1);
            continue;
        }
        for (low, high, kind) in BYTES {
            let (low, high) = (low.max(edge.low), high.min(edge.high));
            if low <= high {
                builder.edge(from + 1, (low, high), kind, edge.to + 1);
            }
        }
    }
    builder.finish()
}

/// Any string, with any escapes but those of lone surrogates.
pub(super) fn any_string() -> Nfa {
    with_escapes(b'"', &[&[b"//"]]).0.finish()
}

/// Any string of Python's, but for `\a`, `\v`, `\U`, `\N` and octal escapes, which a model is likelier
/// to write in a path or a regex than to mean. It may hold line breaks as they are, since chat
/// templates write them so.
pub(super) fn any_python_string(quote: u8) -> Nfa {
    /// After these, the backslash is a character of its own.
    const NO_ESCAPES: &[u8] = b" !#&(/8MOTV[]`cegmoqsswwy~";
    let (mut builder, backslash) = with_escapes(quote, &[&[b"''\"\""], &[b"xx", HEX, HEX]]);
    for range in NO_ESCAPES.chunks(2) {
        builder.bytes(backslash, range[0], range[1], INSIDE);
    }
    builder.bytes(INSIDE, b'\t', b'\n', INSIDE);
    builder.finish()
}

/// Any string that may also have `\u` and these escapes, and its state after a backslash.
fn with_escapes(quote: u8, own: &[&[&[u8]]]) -> (NfaBuilder, u32) {
    let unicode: [&[&[u8]]; 3] = [
        &[b"uu", b"09acACefEF", HEX, HEX, HEX],
        &[b"uu", b"ddDD", b"07", HEX, HEX],
        &[
            b"uu", b"ddDD", b"89abAB", HEX, HEX, b"\\\\", b"uu", b"ddDD", b"cfCF", HEX, HEX,
        ],
    ];
    let mut builder = quote_into(&any_characters(), quote, Silent);
    let backslash = builder.state();
    builder.bytes(INSIDE, b'\\', b'\\', backslash);
    for escape in own.iter().chain(&unicode) {
        let mut from = backslash;
        for (index, ranges) in escape.iter().enumerate() {
            let to = if index + 1 == escape.len() {
                INSIDE
            } else {
                builder.state()
            };
            ranges
                .chunks(2)
                .for_each(|range| builder.edge(from, (range[0], range[1]), Silent, to));
            from = to;
        }
    }
    (builder, backslash)
}

/// State `n` of `characters` becomes state `n + 1`. `quotes` is the kind of their edges.
fn quote_into(characters: &Nfa, quote: u8, quotes: EdgeKind) -> NfaBuilder {
    let unescaped = [
        (b' ', quote - 1, Counted),
        (quote + 1, b'[', Counted),
        (b']', 0x7f, Counted),
        (0x80, 0xbf, Silent),
        (0xc0, 0xff, Counted),
    ];
    let mut builder = NfaBuilder::with_states(characters.states() + 1);
    let end = builder.state();
    builder.accept(end, 0);
    builder.edge(0, (quote, quote), quotes, 1);
    for state in 0..characters.states() as u32 {
        let from = state + 1;
        if characters.tag(state) != NO_TAG {
            builder.edge(from, (quote, quote), quotes, end);
        }
        let mut escapes = Escapes {
            from,
            made: Vec::new(),
        };
        for edge in characters.edges(state) {
            let to = edge.to + 1;
            if edge.kind == Empty {
                builder.empty(from, to);
                continue;
            }
            for (low, high, kind) in unescaped {
                if low <= edge.high && edge.low <= high {
                    builder.edge(from, (low.max(edge.low), high.min(edge.high)), kind, to);
                }
            }
            for byte in (edge.low..=edge.high.min(b'\\'))
                .filter(|&byte| byte < b' ' || byte == quote || byte == b'\\')
            {
                escapes.add(&mut builder, byte, to);
            }
        }
    }
    builder
}

/// The escapes that leave one state, sharing their beginnings.
struct Escapes {
    from: u32,
    /// The edges made so far, as source, byte and target.
    made: Vec<(u32, u8, u32)>,
}

impl Escapes {
    fn add(&mut self, builder: &mut NfaBuilder, byte: u8, to: u32) {
        let long = [b'\\', b'u', b'0', b'0', b'0' + byte / 16];
        let (prefix, last) = match SHORT_ESCAPES.iter().find(|escape| escape.0 == byte) {
            Some(&(_, letter)) => (&long[..1], letter),
            None => (&long[..], b"0123456789abcdef"[usize::from(byte % 16)]),
        };
        let mut state = self.from;
        for &byte in prefix {
            state = match self
                .made
                .iter()
                .find(|edge| (edge.0, edge.1) == (state, byte))
            {
                Some(edge) => edge.2,
                None => {
                    let next = builder.state();
                    builder.edge(
                        state,
                        (byte, byte),
                        if state == self.from { Counted } else { Silent },
                        next,
                    );
                    self.made.push((state, byte, next));
                    next
                }
            };
        }
        builder.edge(state, (last, last), Silent, to);
    }
}
