//! Reads the keywords that hold schemas.

use serde_json::Value;
use tokenrail_error::Result;

use super::keywords::{Reader, count, list, object, text};
use super::references::Resource;
use super::terms::{Atom, FALSE, Formula, Kind, TRUE, Term};
use crate::collections::Order;

impl<'a> Reader<'a> {
    /// Reads a keyword that holds schemas. Any other is an annotation.
    pub fn applicator(
        &mut self,
        keyword: &str,
        value: &'a Value,
        schema: &'a Value,
        resource: &Resource<'a>,
    ) -> Result<Formula> {
        let term = match keyword {
            "$ref" => return Ok(self.formula(self.references.resolve(text(value)?, resource)?)),
            "$dynamicRef" | "$recursiveRef" => {
                return Ok(self.formula(self.references.resolve_dynamic(text(value)?, resource)?));
            }
            "allOf" => Term::All(self.inner_list(value, resource)?),
            "anyOf" => Term::Any(self.inner_list(value, resource)?),
            "oneOf" => Term::ExactlyOne(self.inner_list(value, resource)?),
            "not" => return Ok(!self.inner(value, resource)),
            "if" if schema.get("then").or(schema.get("else")).is_some() => {
                let condition = self.inner(value, resource);
                let [then, otherwise] = ["then", "else"].map(|branch| {
                    schema
                        .get(branch)
                        .map_or(TRUE, |branch| self.inner(branch, resource))
                });
                Term::Any(vec![
                    self.terms.all([condition, then]),
                    self.terms.all([!condition, otherwise]),
                ])
            }
            "dependencies" | "dependentRequired" | "dependentSchemas" => {
                Term::All(self.dependencies(value, resource)?)
            }
            "properties" => Term::All(self.properties(value, resource)?),
            "patternProperties" => {
                let members = object(value)?.iter().map(|(pattern, schema)| {
                    self.terms.here = schema;
                    let keys = self.terms.fact(Atom::Pattern(pattern), true);
                    self.members(Vec::new(), keys, schema, resource)
                });
                Term::All(members.collect())
            }
            "additionalProperties" => {
                let (except, patterns) = self.declared_keys(schema);
                let keys = self
                    .terms
                    .all(Vec::from_iter(patterns.into_iter().map(|pattern| !pattern)));
                return Ok(self.members(except, keys, value, resource));
            }
            "propertyNames" => {
                let keys = !self.inner(value, resource);
                return Ok(self.terms.fact(
                    Atom::Members {
                        except: Vec::new(),
                        keys,
                        value: FALSE,
                    },
                    true,
                ));
            }
            "prefixItems" | "items" if keyword == "prefixItems" || value.is_array() => {
                let items = self.inner_list(value, resource)?;
                Term::All(
                    (0..)
                        .zip(items)
                        .map(|(index, item)| self.terms.fact(Atom::Item(index, item), true))
                        .collect(),
                )
            }
            "items" | "additionalItems" => {
                let prefix = schema
                    .get(if keyword == "items" {
                        "prefixItems"
                    } else {
                        "items"
                    })
                    .and_then(Value::as_array);
                if keyword == "additionalItems" && prefix.is_none() {
                    return Ok(TRUE);
                }
                let item = self.inner(value, resource);
                return Ok(self.terms.items(prefix.map_or(0, Vec::len) as u32, item));
            }
            "contains" => {
                let item = self.inner(value, resource);
                let [min, max] = ["minContains", "maxContains"]
                    .map(|bound| schema.get(bound).map(count).transpose());
                let bounds = [
                    Some((min?.unwrap_or(1), true)),
                    max?.map(|max| (max + 1, false)),
                ];
                Term::All(
                    bounds
                        .into_iter()
                        .flatten()
                        .map(|(times, holds)| {
                            self.terms.fact(
                                Atom::Contains {
                                    from: 0,
                                    item,
                                    times,
                                },
                                holds,
                            )
                        })
                        .collect(),
                )
            }
            "unevaluatedProperties" => {
                return self.unevaluated(Kind::Object, value, (schema, resource.clone()));
            }
            "unevaluatedItems" => {
                return self.unevaluated(Kind::Array, value, (schema, resource.clone()));
            }
            _ => return Ok(TRUE),
        };
        Ok(self.terms.add(term))
    }

    fn inner_list(&mut self, schemas: &'a Value, resource: &Resource<'a>) -> Result<Vec<Formula>> {
        Ok(list(schemas)?
            .iter()
            .map(|schema| self.inner(schema, resource))
            .collect())
    }

    fn properties(&mut self, value: &'a Value, resource: &Resource<'a>) -> Result<Vec<Formula>> {
        let properties = object(value)?;
        let mut entries: Vec<_> = properties
            .iter()
            .map(|(name, schema)| (name.as_str(), self.inner(schema, resource)))
            .collect();
        let order = entries.iter().map(|entry| entry.0).collect();
        entries.order();
        let mut parts = vec![self.terms.fact(Atom::Properties { entries, order }, true)];
        for (name, _) in properties
            .iter()
            .filter(|(_, schema)| schema.get("required").is_some_and(|flag| flag == true))
        {
            parts.push(self.terms.fact(Atom::Required(name), true));
        }
        Ok(parts)
    }

    /// The names in a schema's `properties`, and the patterns in its `patternProperties`.
    pub fn declared_keys(&mut self, schema: &'a Value) -> (Vec<&'a str>, Vec<Formula>) {
        let entries = |keyword| {
            schema
                .get(keyword)
                .and_then(Value::as_object)
                .into_iter()
                .flatten()
        };
        let patterns = entries("patternProperties").map(|(pattern, schema)| {
            let here = std::mem::replace(&mut self.terms.here, schema);
            let formula = self.terms.fact(Atom::Pattern(pattern), true);
            self.terms.here = here;
            formula
        });
        (
            entries("properties")
                .map(|(name, _)| name.as_str())
                .collect(),
            patterns.collect(),
        )
    }

    pub fn members(
        &mut self,
        mut except: Vec<&'a str>,
        keys: Formula,
        schema: &'a Value,
        resource: &Resource<'a>,
    ) -> Formula {
        except.order();
        let value = self.inner(schema, resource);
        self.terms.fact(
            Atom::Members {
                except,
                keys,
                value,
            },
            true,
        )
    }

    fn dependencies(&mut self, value: &'a Value, resource: &Resource<'a>) -> Result<Vec<Formula>> {
        let mut parts = Vec::new();
        for (name, needs) in object(value)? {
            self.terms.here = needs;
            let needs = match needs {
                Value::Array(_) => self.required(needs)?,
                Value::String(other) => self.terms.fact(Atom::Required(other), true),
                _ => self.inner(needs, resource),
            };
            let [absent, present] =
                [false, true].map(|holds| self.terms.fact(Atom::Required(name), holds));
            let met = self.terms.all([present, needs]);
            parts.push(self.terms.any([absent, met]));
        }
        Ok(parts)
    }
}
