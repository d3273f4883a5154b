//! `const` and `enum`, as formulas.

use serde_json::Value;
use tokenrail_error::Result;

use super::decimal::Decimal;
use super::terms::{Atom, FALSE, Formula, Kind, TRUE, Term, Terms};
use crate::collections::Order;
use crate::limits::{NESTING, too_large};

impl<'a> Terms<'a> {
    /// The value equals one of `values`, which lie `depth` levels inside a constant.
    pub fn constants(&mut self, values: &'a [Value], depth: usize) -> Result<Formula> {
        if depth > NESTING {
            return Err(too_large(&format!(
                "the constant nests more than {NESTING} deep"
            )));
        }
        let (mut kinds, mut strings, mut numbers) = (0, Vec::new(), Vec::new());
        let mut options = Vec::new();
        for value in values {
            match value {
                Value::Null => kinds |= Kind::Null.bit(),
                Value::Bool(false) => kinds |= Kind::False.bit(),
                Value::Bool(true) => kinds |= Kind::True.bit(),
                Value::Number(number) => numbers.push(Decimal::new(number)),
                Value::String(string) => strings.push(string.as_str()),
                Value::Array(items) => options.push(self.constant_array(items, depth)?),
                Value::Object(members) => options.push(self.constant_object(members, depth)?),
            }
        }
        let mut scalar = Vec::new();
        if !strings.is_empty() {
            kinds |= Kind::String.bit();
            strings.order();
            strings.dedup();
            scalar.push(self.fact(Atom::Strings(strings), true));
        }
        if !numbers.is_empty() {
            kinds |= Kind::Number.bit();
            numbers.order();
            numbers.dedup();
            scalar.push(self.fact(Atom::Numbers(numbers), true));
        }
        scalar.push(self.add(Term::Kinds(kinds)));
        options.push(self.all(scalar));
        Ok(self.any(options))
    }

    fn constant_array(&mut self, items: &'a [Value], depth: usize) -> Result<Formula> {
        let length = items.len() as u32;
        let mut parts = vec![
            self.of_kind(Kind::Array),
            self.fact(Atom::MinItems(length), true),
            self.fact(Atom::MinItems(length + 1), false),
        ];
        for (index, item) in (0..).zip(items.chunks(1)) {
            let item = self.constants(item, depth + 1)?;
            parts.push(self.fact(Atom::Item(index, item), true));
        }
        Ok(self.all(parts))
    }

    fn constant_object(
        &mut self,
        members: &'a serde_json::Map<String, Value>,
        depth: usize,
    ) -> Result<Formula> {
        let mut parts = vec![self.of_kind(Kind::Object)];
        let mut entries = Vec::new();
        for (name, value) in members {
            parts.push(self.fact(Atom::Required(name), true));
            entries.push((
                name.as_str(),
                self.constants(std::slice::from_ref(value), depth + 1)?,
            ));
        }
        entries.order();
        let except = entries.iter().map(|entry| entry.0).collect();
        parts.push(self.fact(
            Atom::Properties {
                entries,
                order: Vec::new(),
            },
            true,
        ));
        parts.push(self.fact(
            Atom::Members {
                except,
                keys: TRUE,
                value: FALSE,
            },
            true,
        ));
        Ok(self.all(parts))
    }
}
