//! Reads a schema, and each keyword that holds no further schema, into a formula.

use serde_json::{Map as Object, Value};
use tokenrail_error::{Code, Error, Result};

use super::decimal::Decimal;
use super::formats::{self, Format};
use super::references::{Located, References, Resource, pointer, pointers};
use super::terms::{Atom, Formula, Kind, TRUE, Term, Terms};
use crate::automaton::INFINITE;
use crate::collections::Map;

/// Warnings past this many are dropped.
const WARNINGS: usize = 100;
/// The keywords that are worth a warning when `$ref` hides them.
const ASSERTIONS: &str = "additionalProperties allOf anyOf const contains dependencies enum exclusiveMaximum \
    exclusiveMinimum format if items maxItems maxLength maxProperties maximum minItems minLength \
    minProperties minimum multipleOf not oneOf pattern patternProperties properties propertyNames \
    required uniqueItems x-lark x-quote x-regex";

pub(super) struct Reader<'a> {
    pub terms: Terms<'a>,
    pub references: References<'a>,
    /// Up to draft-07, `$ref` hides the keywords beside it.
    pub ref_hides_siblings: bool,
    can_quote: bool,
    formulas: Map<*const Value, Formula>,
    unread: Vec<(Formula, Located<'a>)>,
    warnings: Vec<(&'a Value, String)>,
}

/// Reads every schema that `document` can reach. Returns the terms, its formula and any warnings.
pub(super) fn read(document: &Value, can_quote: bool) -> Result<(Terms<'_>, Formula, Vec<String>)> {
    let dialect = document
        .get("$schema")
        .and_then(Value::as_str)
        .unwrap_or_default();
    let is_draft = |drafts: &[&str]| drafts.iter().any(|draft| dialect.contains(draft));
    let mut reader = Reader {
        terms: Terms::new(document),
        references: References::new(document, !is_draft(&["draft-06", "draft-07", "/draft/20"])),
        ref_hides_siblings: is_draft(&["draft-0"]),
        can_quote,
        formulas: Map::default(),
        unread: Vec::new(),
        warnings: Vec::new(),
    };
    let root = reader.formula((document, reader.references.top.clone()));
    let mut next = 0;
    while let Some((formula, (schema, resource))) = reader.unread.get(next).cloned() {
        next += 1;
        let parts = reader
            .schema(schema, &resource)
            .map_err(|error| error.at(pointer(document, reader.terms.here)))?;
        reader.terms.define(formula, parts);
    }
    if let Some(formula) = reader.terms.find_loop() {
        let message = "this refers to itself without passing through a property or item";
        let place = reader.terms.pointer_to(formula);
        return Err(Code::ConstraintInvalid.error(message).at(place));
    }
    let (places, messages): (Vec<_>, Vec<_>) = reader.warnings.into_iter().unzip();
    let places = if places.is_empty() {
        Vec::new()
    } else {
        pointers(document, &places)
    };
    let warnings = places
        .iter()
        .zip(messages)
        .map(|(place, message)| format!("{place}: {message}"));
    Ok((reader.terms, root, warnings.collect()))
}

pub(super) fn expected(what: &str) -> Error {
    Code::ConstraintInvalid.error(format!("this must be {what}"))
}

pub(super) fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| expected("a string"))
}

pub(super) fn list(value: &Value) -> Result<&Vec<Value>> {
    value.as_array().ok_or_else(|| expected("an array"))
}

pub(super) fn object(value: &Value) -> Result<&Object<String, Value>> {
    value.as_object().ok_or_else(|| expected("an object"))
}

fn number(value: &Value) -> Result<Decimal> {
    value
        .as_number()
        .map(Decimal::new)
        .ok_or_else(|| expected("a number"))
}

/// Counts too large to reach all come to the same.
pub(super) fn count(value: &Value) -> Result<u32> {
    let count = value
        .as_f64()
        .filter(|count| *count >= 0.0 && count.fract() == 0.0);
    count
        .map(|count| (count as u32).min(INFINITE - 2))
        .ok_or_else(|| expected("a whole number, zero or more"))
}

impl<'a> Reader<'a> {
    /// The formula for a schema, which is read later if it is new.
    pub fn formula(&mut self, located: Located<'a>) -> Formula {
        *self.formulas.entry(located.0).or_insert_with(|| {
            let formula = self.terms.declare(located.0);
            self.unread.push((formula, located));
            formula
        })
    }

    pub fn inner(&mut self, schema: &'a Value, resource: &Resource<'a>) -> Formula {
        self.formula(self.references.enter(schema, resource))
    }

    fn warn(&mut self, message: String) {
        if self.warnings.len() < WARNINGS {
            self.warnings.push((self.terms.here, message));
        }
    }

    fn schema(&mut self, schema: &'a Value, resource: &Resource<'a>) -> Result<Vec<Formula>> {
        self.terms.here = schema;
        let keywords = match schema {
            Value::Bool(holds) => return Ok(vec![TRUE.negated_if(!holds)]),
            Value::Object(keywords) => keywords,
            _ => return Err(expected("a schema: an object, `true` or `false`")),
        };
        let only_ref = self.ref_hides_siblings && keywords.contains_key("$ref");
        let mut parts = Vec::new();
        for (keyword, value) in keywords {
            self.terms.here = value;
            if only_ref && keyword != "$ref" {
                if ASSERTIONS.split(' ').any(|assertion| assertion == keyword) {
                    self.warn(
                        "this draft ignores keywords beside `$ref`; put both in an `allOf`".into(),
                    );
                }
                continue;
            }
            parts.push(self.keyword(keyword, value, schema, resource)?);
        }
        parts.retain(|&part| part != TRUE);
        Ok(parts)
    }

    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        schema: &'a Value,
        resource: &Resource<'a>,
    ) -> Result<Formula> {
        let is_set = |flag: &str| schema.get(flag).is_some_and(|flag| flag == true);
        let (atom, holds) = match keyword {
            "minLength" => (Atom::MinLength(count(value)?), true),
            "maxLength" => (Atom::MinLength(count(value)? + 1), false),
            "pattern" => (Atom::Pattern(text(value)?), true),
            "x-regex" => (Atom::Regex(text(value)?), true),
            "x-lark" => (Atom::Lark(text(value)?), true),
            "minimum" => (
                Atom::Above {
                    bound: number(value)?,
                    or_equal: !is_set("exclusiveMinimum"),
                },
                true,
            ),
            "maximum" => (
                Atom::Above {
                    bound: number(value)?,
                    or_equal: is_set("exclusiveMaximum"),
                },
                false,
            ),
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => return Ok(TRUE),
            "exclusiveMinimum" => (
                Atom::Above {
                    bound: number(value)?,
                    or_equal: false,
                },
                true,
            ),
            "exclusiveMaximum" => (
                Atom::Above {
                    bound: number(value)?,
                    or_equal: true,
                },
                false,
            ),
            "multipleOf" | "divisibleBy" if number(value)?.sign().is_le() => {
                return Err(expected("above zero"));
            }
            "multipleOf" | "divisibleBy" => (Atom::MultipleOf(number(value)?), true),
            "minItems" => (Atom::MinItems(count(value)?), true),
            "maxItems" => (Atom::MinItems(count(value)? + 1), false),
            "uniqueItems" | "x-quote"
                if !value
                    .as_bool()
                    .ok_or_else(|| expected("`true` or `false`"))? =>
            {
                return Ok(TRUE);
            }
            "uniqueItems" => (Atom::Unique, true),
            "x-quote" if self.can_quote => (Atom::Quote, true),
            "x-quote" => {
                let message = "`x-quote` needs a conversation to quote from";
                return Err(Code::ConstraintUnsupported.error(message));
            }
            "minProperties" => (Atom::MinProperties(count(value)?), true),
            "maxProperties" => (Atom::MinProperties(count(value)? + 1), false),
            "format" => match Format::named(text(value)?) {
                Some(format) => (Atom::Format(format), true),
                None => {
                    if !formats::is_annotation(text(value)?) {
                        self.warn(format!(
                            "the format {value} is unknown, so it isn't enforced"
                        ));
                    }
                    return Ok(TRUE);
                }
            },
            "type" => return self.types(value, is_set("nullable")),
            "const" => return self.terms.constants(std::slice::from_ref(value), 0),
            "enum" => return self.terms.constants(list(value)?, 0),
            // Draft-03's flag, which `properties` reads.
            "required" if value.is_boolean() => return Ok(TRUE),
            "required" => return self.required(value),
            // OpenAPI's tag. Pydantic rejects an object without it, even where it has a default.
            "discriminator" if schema.get("oneOf").or(schema.get("anyOf")).is_some() => {
                match value["propertyName"].as_str() {
                    Some(name) => (Atom::Required(name), true),
                    None => return Ok(TRUE),
                }
            }
            "extends" | "disallow" if self.is_draft_03() => {
                return Err(Code::ConstraintUnsupported.error(format!(
                    "draft-03's `{keyword}` isn't supported; use `allOf` or `not`"
                )));
            }
            _ => return self.applicator(keyword, value, schema, resource),
        };
        Ok(self.terms.fact(atom, holds))
    }

    fn is_draft_03(&self) -> bool {
        self.references
            .document()
            .get("$schema")
            .and_then(Value::as_str)
            .is_some_and(|dialect| dialect.contains("draft-03"))
    }

    /// `nullable` is OpenAPI 3.0's way to add `null`.
    fn types(&mut self, value: &Value, nullable: bool) -> Result<Formula> {
        let (mut kinds, mut integer) = (if nullable { Kind::Null.bit() } else { 0 }, false);
        for name in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
        {
            match name.as_str().unwrap_or_default() {
                "null" => kinds |= Kind::Null.bit(),
                "boolean" => kinds |= Kind::False.bit() | Kind::True.bit(),
                "integer" => integer = true,
                "number" => kinds |= Kind::Number.bit(),
                "string" => kinds |= Kind::String.bit(),
                "array" => kinds |= Kind::Array.bit(),
                "object" => kinds |= Kind::Object.bit(),
                "any" => kinds = u8::MAX,
                _ => {
                    return Err(expected(
                        "null, boolean, integer, number, string, array or object, or a list of these",
                    ));
                }
            }
        }
        if !integer || kinds & Kind::Number.bit() != 0 {
            return Ok(self.terms.add(Term::Kinds(kinds)));
        }
        let parts = [
            self.terms.add(Term::Kinds(kinds | Kind::Number.bit())),
            self.terms.fact(Atom::Integer, true),
        ];
        Ok(self.terms.all(parts))
    }

    pub fn required(&mut self, names: &'a Value) -> Result<Formula> {
        let names = names
            .as_array()
            .and_then(|names| names.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
        let names = names.ok_or_else(|| expected("an array of property names"))?;
        let parts: Vec<_> = names
            .into_iter()
            .map(|name| self.terms.fact(Atom::Required(name), true))
            .collect();
        Ok(self.terms.all(parts))
    }
}
