//! A schema as a Boolean formula over atoms.

use std::ops::Not;
use std::rc::Rc;

use serde_json::Value;

use super::decimal::Decimal;
use super::formats::Format;
use super::references::pointer;
use crate::collections::{IndexMap, Map};

/// The kinds of JSON value, told apart as far as their first byte does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Null,
        Self::False,
        Self::True,
        Self::Number,
        Self::String,
        Self::Array,
        Self::Object,
    ];

    pub fn bit(self) -> u8 {
        1 << self as u8
    }

    /// How JSON and Python write it, if it has only one value.
    pub fn words(self) -> Option<[&'static str; 2]> {
        match self {
            Self::Null => Some(["null", "None"]),
            Self::False => Some(["false", "False"]),
            Self::True => Some(["true", "True"]),
            _ => None,
        }
    }
}

/// A term, or its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Formula(u32);

pub(super) const TRUE: Formula = Formula(0);
pub(super) const FALSE: Formula = Formula(1);

impl Formula {
    pub fn is_negated(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn negated_if(self, negate: bool) -> Self {
        Self(self.0 ^ u32::from(negate))
    }

    fn index(self) -> usize {
        self.0 as usize / 2
    }
}

impl Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        self.negated_if(true)
    }
}

/// That an atom holds, or that it doesn't.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Fact {
    pub atom: u32,
    pub holds: bool,
}

impl Not for Fact {
    type Output = Self;

    fn not(self) -> Self {
        Self {
            holds: !self.holds,
            ..self
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Term {
    All(Vec<Formula>),
    Any(Vec<Formula>),
    ExactlyOne(Vec<Formula>),
    /// The value is of one of these kinds, each a bit.
    Kinds(u8),
    /// If the value is of the kind that the atom speaks of, the fact is so.
    Fact(Fact),
}

/// One statement about one kind of value. Upper bounds are lower bounds that don't hold.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Atom<'a> {
    MinLength(u32),
    Pattern(&'a str),
    /// All of it matches this regex,
    Regex(&'a str),
    /// or this grammar.
    Lark(&'a str),
    Format(&'static Format),
    /// It is a passage of the quotable texts.
    Quote,
    /// Sorted.
    Strings(Vec<&'a str>),

    Integer,
    Above {
        bound: Decimal,
        or_equal: bool,
    },
    MultipleOf(Decimal),
    /// Sorted.
    Numbers(Vec<Decimal>),

    MinItems(u32),
    /// The item at this index, if there is one, satisfies the formula.
    Item(u32, Formula),
    /// At least `times` items, from index `from` on, satisfy `item`.
    Contains {
        from: u32,
        item: Formula,
        times: u32,
    },
    Unique,

    MinProperties(u32),
    Required(&'a str),
    /// Each named property, if present, satisfies its formula. Sorted by name; `order` is the
    /// schema's own, where that is to be kept.
    Properties {
        entries: Vec<(&'a str, Formula)>,
        order: Vec<&'a str>,
    },
    /// Each property whose name satisfies `keys`, and isn't in the sorted `except`, satisfies `value`.
    Members {
        except: Vec<&'a str>,
        keys: Formula,
        value: Formula,
    },
}

impl Atom<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::MinLength(_)
            | Self::Pattern(_)
            | Self::Regex(_)
            | Self::Lark(_)
            | Self::Format(_)
            | Self::Quote
            | Self::Strings(_) => Kind::String,
            Self::Integer | Self::Above { .. } | Self::MultipleOf(_) | Self::Numbers(_) => {
                Kind::Number
            }
            Self::MinItems(_) | Self::Item(..) | Self::Contains { .. } | Self::Unique => {
                Kind::Array
            }
            Self::MinProperties(_)
            | Self::Required(_)
            | Self::Properties { .. }
            | Self::Members { .. } => Kind::Object,
        }
    }
}

pub(super) struct Terms<'a> {
    document: &'a Value,
    /// Each term, with the part of the document that it first came from.
    terms: Vec<(Rc<Term>, &'a Value)>,
    known: Map<Rc<Term>, Formula>,
    atoms: IndexMap<Rc<Atom<'a>>, &'a Value>,
    /// The part of the document being read.
    pub here: &'a Value,
}

impl<'a> Terms<'a> {
    pub fn new(document: &'a Value) -> Self {
        let mut terms = Self {
            document,
            terms: Vec::new(),
            known: Map::default(),
            atoms: IndexMap::default(),
            here: document,
        };
        terms.add(Term::All(Vec::new()));
        terms
    }

    pub fn add(&mut self, term: Term) -> Formula {
        *self.known.entry(Rc::new(term)).or_insert_with_key(|term| {
            self.terms.push((term.clone(), self.here));
            Formula(2 * (self.terms.len() as u32 - 1))
        })
    }

    /// A formula for `schema`, to be [defined](Self::define) once that has been read.
    pub fn declare(&mut self, schema: &'a Value) -> Formula {
        self.terms.push((self.terms[0].0.clone(), schema));
        Formula(2 * (self.terms.len() as u32 - 1))
    }

    pub fn define(&mut self, formula: Formula, parts: Vec<Formula>) {
        self.terms[formula.index()].0 = Rc::new(Term::All(parts));
    }

    pub fn term(&self, formula: Formula) -> &Rc<Term> {
        &self.terms[formula.index()].0
    }

    pub fn atom(&self, fact: Fact) -> Rc<Atom<'a>> {
        self.atoms.keys()[fact.atom as usize].clone()
    }

    pub fn fact(&mut self, atom: Atom<'a>, holds: bool) -> Formula {
        let entry = self.atoms.entry(Rc::new(atom));
        let fact = Fact {
            atom: entry.index() as u32,
            holds,
        };
        entry.or_insert(self.here);
        self.add(Term::Fact(fact))
    }

    pub fn all(&mut self, parts: impl Into<Vec<Formula>>) -> Formula {
        self.add(Term::All(parts.into()))
    }

    pub fn any(&mut self, options: impl Into<Vec<Formula>>) -> Formula {
        self.add(Term::Any(options.into()))
    }

    pub fn of_kind(&mut self, kind: Kind) -> Formula {
        self.add(Term::Kinds(kind.bit()))
    }

    /// The property `name`, if present, satisfies `value`.
    pub fn property(&mut self, name: &'a str, value: Formula) -> Formula {
        self.fact(
            Atom::Properties {
                entries: vec![(name, value)],
                order: Vec::new(),
            },
            true,
        )
    }

    /// The property `name` is present, and satisfies `value`.
    pub fn has_property(&mut self, name: &'a str, value: Formula) -> Formula {
        let parts = [
            self.fact(Atom::Required(name), true),
            self.property(name, value),
        ];
        self.all(parts)
    }

    /// Every item from index `from` on satisfies `item`.
    pub fn items(&mut self, from: u32, item: Formula) -> Formula {
        self.fact(
            Atom::Contains {
                from,
                item: !item,
                times: 1,
            },
            false,
        )
    }

    /// The kinds that no `type` among `formulas` rules out.
    pub fn possible_kinds(&self, formulas: &[Formula]) -> impl Iterator<Item = Kind> + use<> {
        let allowed =
            formulas
                .iter()
                .fold(u8::MAX, |allowed, &formula| match **self.term(formula) {
                    Term::Kinds(kinds) if formula.is_negated() => allowed & !kinds,
                    Term::Kinds(kinds) => allowed & kinds,
                    _ => allowed,
                });
        Kind::ALL
            .into_iter()
            .filter(move |kind| allowed & kind.bit() != 0)
    }

    /// A formula that is part of itself, with no property or item on the way. It means nothing.
    pub fn find_loop(&self) -> Option<Formula> {
        // `None` until it is met, then whether it is on the path from the start.
        let mut on_path = vec![None; self.terms.len()];
        let mut path = Vec::new();
        for start in 0..self.terms.len() {
            path.extend(on_path[start].is_none().then_some((start, 0)));
            while let Some((index, next)) = path.pop() {
                let part = match &*self.terms[index].0 {
                    Term::All(parts) | Term::Any(parts) | Term::ExactlyOne(parts) => {
                        parts.get(next)
                    }
                    Term::Kinds(_) | Term::Fact(_) => None,
                };
                on_path[index] = Some(part.is_some());
                let Some(&part) = part else { continue };
                path.push((index, next + 1));
                match on_path[part.index()] {
                    Some(true) => return Some(part),
                    Some(false) => {}
                    None => path.push((part.index(), 0)),
                }
            }
        }
        None
    }

    pub fn pointer_to(&self, formula: Formula) -> String {
        pointer(self.document, self.terms[formula.index()].1)
    }

    /// Finding a pointer takes a search, so it is put off until there is an error to report.
    pub fn pointer_to_fact(&self, fact: Fact) -> impl Fn() -> String + use<'a> {
        let (document, keyword) = (self.document, self.atoms[fact.atom as usize]);
        move || pointer(document, keyword)
    }
}
