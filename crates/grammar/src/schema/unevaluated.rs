//! `unevaluatedProperties` and `unevaluatedItems`, resolved when the schema is compiled.
//!
//! The schemas that apply to the same value each *cover* some properties or items. Those under
//! `anyOf`, `oneOf`, `if` or `dependentSchemas` do so only when they hold. Covering more can only
//! help, so the keyword holds just when, for some set of those conditions, they all hold and
//! whatever they leave uncovered satisfies it.

use serde_json::Value;
use tokenrail_error::Result;

use super::keywords::{Reader, list, object, text};
use super::references::Located;
use super::terms::{Atom, Formula, Kind, TRUE};
use crate::limits::too_large;

/// Each conditional cover doubles the number of cases.
const CONDITIONAL_COVERS: usize = 10;
/// Schemas that may apply to the one value.
const APPLIED_SCHEMAS: usize = 2000;

#[derive(Clone, Default)]
struct Cover<'a> {
    everything: bool,
    names: Vec<&'a str>,
    prefix: u32,
    /// Names or items that satisfy one of these are covered.
    matching: Vec<Formula>,
}

impl Cover<'_> {
    fn add(&mut self, other: &Self) {
        self.everything |= other.everything;
        self.names.extend(&other.names);
        self.prefix = self.prefix.max(other.prefix);
        self.matching.extend(&other.matching);
    }
}

impl<'a> Reader<'a> {
    /// The formula for `keyword`, the value of an `unevaluated*` keyword of `owner`.
    pub fn unevaluated(
        &mut self,
        kind: Kind,
        keyword: &'a Value,
        owner: Located<'a>,
    ) -> Result<Formula> {
        let resource = owner.1.clone();
        let mut cases = vec![(Vec::new(), Cover::default())];
        let mut conditional = 0;
        for (condition, cover) in self.covers(kind, owner)? {
            let first_changed = if condition == TRUE { 0 } else { cases.len() };
            if condition != TRUE {
                conditional += 1;
                if conditional > CONDITIONAL_COVERS {
                    return Err(too_large(&format!(
                        "more than {CONDITIONAL_COVERS} conditional schemas decide what is unevaluated"
                    )));
                }
                cases.extend_from_within(..);
            }
            for (conditions, covered) in &mut cases[first_changed..] {
                conditions.push(condition);
                covered.add(&cover);
            }
        }
        let mut options = Vec::new();
        for (
            mut parts,
            Cover {
                everything,
                names,
                prefix,
                mut matching,
            },
        ) in cases
        {
            if !everything && kind == Kind::Object {
                let keys = !self.terms.any(matching);
                parts.push(self.members(names, keys, keyword, &resource));
            } else if !everything {
                matching.push(self.inner(keyword, &resource));
                let item = self.terms.any(matching);
                parts.push(self.terms.items(prefix, item));
            }
            options.push(self.terms.all(parts));
        }
        Ok(self.terms.any(options))
    }

    /// What each schema that applies along with `owner` covers, and on what condition.
    fn covers(&mut self, kind: Kind, owner: Located<'a>) -> Result<Vec<(Formula, Cover<'a>)>> {
        let mut covers: Vec<(Formula, Cover<'a>)> = Vec::new();
        let mut applied = vec![(TRUE, owner)];
        let mut next = 0;
        while let Some((condition, located)) = applied.get(next).cloned() {
            let cover = self.own_cover(kind, &located, next > 0);
            next += 1;
            if cover.everything
                || cover.prefix > 0
                || !cover.names.is_empty()
                || !cover.matching.is_empty()
            {
                match covers.iter_mut().find(|known| known.0 == condition) {
                    Some(known) => known.1.add(&cover),
                    None => covers.push((condition, cover)),
                }
            }
            for (more, inner) in self.applied_in_place(kind, &located)? {
                applied.push((
                    if more == TRUE {
                        condition
                    } else {
                        self.terms.all([condition, more])
                    },
                    inner,
                ));
            }
            if applied.len() > APPLIED_SCHEMAS {
                return Err(too_large(
                    "too many schemas, or a loop of them, decide what is unevaluated",
                ));
            }
        }
        Ok(covers)
    }

    fn own_cover(
        &mut self,
        kind: Kind,
        &(schema, ref resource): &Located<'a>,
        is_inner: bool,
    ) -> Cover<'a> {
        let has = |keyword| schema.get(keyword).is_some();
        if kind == Kind::Object {
            let (names, matching) = self.declared_keys(schema);
            return Cover {
                everything: has("additionalProperties") || is_inner && has("unevaluatedProperties"),
                names,
                prefix: 0,
                matching,
            };
        }
        let length = |keyword| schema.get(keyword).and_then(Value::as_array).map(Vec::len);
        Cover {
            everything: has(if length("items").is_some() {
                "additionalItems"
            } else {
                "items"
            }) || is_inner && has("unevaluatedItems"),
            names: Vec::new(),
            prefix: length("prefixItems").max(length("items")).unwrap_or(0) as u32,
            matching: Vec::from_iter(
                schema
                    .get("contains")
                    .map(|item| self.inner(item, resource)),
            ),
        }
    }

    /// The schemas directly within this one that apply to the same value, each with its condition.
    fn applied_in_place(
        &mut self,
        kind: Kind,
        &(schema, ref resource): &Located<'a>,
    ) -> Result<Vec<(Formula, Located<'a>)>> {
        let mut applied = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let mut within = Vec::new();
            match keyword.as_str() {
                "$ref" => applied.push((TRUE, self.references.resolve(text(value)?, resource)?)),
                "$dynamicRef" | "$recursiveRef" => applied.push((
                    TRUE,
                    self.references.resolve_dynamic(text(value)?, resource)?,
                )),
                "allOf" => within.extend(list(value)?.iter().map(|part| (TRUE, part))),
                "anyOf" | "oneOf" => within.extend(
                    list(value)?
                        .iter()
                        .map(|option| (self.inner(option, resource), option)),
                ),
                "if" => {
                    let test = self.inner(value, resource);
                    let branches = [
                        (test, Some(value)),
                        (test, schema.get("then")),
                        (!test, schema.get("else")),
                    ];
                    within.extend(
                        branches
                            .into_iter()
                            .filter_map(|(condition, branch)| Some((condition, branch?))),
                    );
                }
                "dependentSchemas" | "dependencies" if kind == Kind::Object => {
                    within.extend(
                        object(value)?.iter().map(|(name, needs)| {
                            (self.terms.fact(Atom::Required(name), true), needs)
                        }),
                    );
                }
                _ => {}
            }
            applied.extend(
                within
                    .into_iter()
                    .map(|(condition, inner)| (condition, self.references.enter(inner, resource))),
            );
        }
        Ok(applied)
    }
}
