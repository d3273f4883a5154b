//! The objects and arrays of an answer's schema, as far as they are plain, and the schema that the
//! model is held to in them.
//!
//! A small model writes every field that it is offered, so it is let write `null` for an optional
//! one, and the [sieve](crate::reply::sieve) takes that out again. That is sound only where nothing
//! but its own schema speaks of a member. Everything else is left as it is.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::{Map, Value, json};

use crate::reply::json_cursor::pointer_step;

/// The keywords by which an object or array says more of its parts than their own schemas do.
const ENTANGLING: &str = "allOf anyOf oneOf not if enum const $ref patternProperties propertyNames \
    unevaluatedProperties minProperties maxProperties dependencies dependentRequired \
    dependentSchemas uniqueItems contains prefixItems unevaluatedItems extends";
/// Those that only describe a value.
const NOTES: &str =
    "description title default examples deprecated $schema $comment $defs definitions";
/// Those that any string of one length satisfies alike.
const OF_FREE_TEXT: &str = "type nullable minLength maxLength x-quote";

const NULL_STEPS: usize = 64;
/// A schema is left as it is if the pointers to its parts take more, as only absurd names make them.
const MAX_POINTER_BYTES: usize = 1 << 22;

/// The first is the whole answer's.
#[derive(Debug, Default)]
pub(crate) struct Shapes(Vec<Shape>);

#[derive(Debug, Default)]
pub(crate) struct Shape {
    /// Another shape that this is, if it is not null.
    same_as: Option<usize>,
    pub(crate) members: HashMap<String, Member>,
    pub(crate) item: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) shape: usize,
    pub(crate) is_required: bool,
    /// Whether the request's own schema is known to allow null,
    is_nullable: bool,
    /// or known not to, in a member that may be left out.
    pub(crate) null_is_absence: bool,
    /// Whether it is a string of no set form, which the sieve may take for made up.
    pub(crate) is_free_text: bool,
    /// Whether it is free text that the sieve has to hold to `x-quote`, since the masks don't.
    pub(crate) is_quote: bool,
}

impl Member {
    pub(crate) fn may_be_absent(&self) -> bool {
        !self.is_required || self.is_nullable
    }
}

fn is_among(list: &str, keyword: &str) -> bool {
    list.split_ascii_whitespace().any(|own| own == keyword)
}

/// Whether a schema has nothing but notes and these keywords.
fn has_only(schema: &Value, list: &str) -> bool {
    let is_known = |key: &String| is_among(list, key) || is_among(NOTES, key);
    schema.as_object().is_some_and(|it| it.keys().all(is_known))
}

/// If a schema is a choice between null and one other, the pointer from it to that.
fn beside_null(schema: &Value) -> Option<String> {
    let is_null = |option: &Value| option["type"] == "null" && has_only(option, "type");
    let keyword = ["anyOf", "oneOf"]
        .into_iter()
        .find(|it| schema.get(it).is_some())?;
    has_only(schema, &format!("{keyword} x-quote")).then_some(())?;
    match &schema[keyword].as_array()?[..] {
        [first, second] if is_null(first) != is_null(second) => {
            Some(format!("/{keyword}/{}", usize::from(is_null(first))))
        }
        _ => None,
    }
}

fn has_type(schema: &Value, name: &str) -> bool {
    let types = &schema["type"];
    types == name || (types.as_array()).is_some_and(|all| all.iter().any(|own| own == name))
}

/// Whether a schema is sure to, as far as can be told in so many `steps`.
fn rejects_null(schema: &Value, root: &Value, steps: &mut Range<usize>) -> bool {
    if steps.next().is_none() || schema["nullable"] == true {
        return false;
    }
    if let Some(reference) = schema["$ref"].as_str() {
        let target = reference.strip_prefix('#').and_then(|it| root.pointer(it));
        return target.is_some_and(|target| rejects_null(target, root, steps));
    }
    let mut each_rejects = |keyword| {
        let options = schema.get(keyword).and_then(Value::as_array);
        options.is_some_and(|all| all.iter().all(|it| rejects_null(it, root, steps)))
    };
    schema.get("type").is_some() && !has_type(schema, "null") && !has_type(schema, "any")
        || (schema["enum"].as_array()).is_some_and(|all| !all.contains(&Value::Null))
        || !schema["const"].is_null()
        || each_rejects("anyOf")
        || each_rejects("oneOf")
}

/// How many objects within a value pass a test.
pub(crate) fn count_objects(value: &Value, test: &dyn Fn(&Map<String, Value>) -> bool) -> usize {
    let (mut count, mut pending) = (0, vec![value]);
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten());
        if let Value::Object(object) = value {
            count += usize::from(test(object));
            pending.extend(object.values());
        }
    }
    count
}

impl Shapes {
    /// The shapes of a valid schema, and what the model may write under it. Objects that list their
    /// properties take no others, and those that are optional may be null.
    pub(crate) fn of(schema: &Value) -> Option<(Self, Value)> {
        let mut walk = Walk {
            schema,
            pointers: vec![String::new()],
            edits: Vec::new(),
            pointer_bytes: 0,
        };
        let (mut shapes, mut targets) = (Self::default(), HashMap::from([(String::new(), 0)]));
        let mut followed = 0;
        while let Some(pointer) = walk.pointers.get(shapes.0.len()).cloned() {
            let (node, mut shape) = (schema.pointer(&pointer)?, Shape::default());
            if let Some(target) = node["$ref"].as_str().filter(|_| has_only(node, "$ref")) {
                let target = target.strip_prefix('#').filter(|it| is_definition(it))?;
                let known = targets.entry(target.to_owned());
                shape.same_as = Some(*known.or_insert_with(|| walk.add(target.to_owned())));
                followed += 1;
            } else if let Some(rest) = beside_null(node) {
                shape.same_as = Some(walk.add(pointer + &rest));
            } else if (node.as_object())
                .is_some_and(|it| !it.keys().any(|k| is_among(ENTANGLING, k)))
            {
                shape.item =
                    (node["items"].is_object()).then(|| walk.add(format!("{pointer}/items")));
                shape.members = walk.members(node, &pointer)?;
            }
            shapes.0.push(shape);
        }
        // Any other reference might lead into what is changed, from a place where that is unsound.
        let has = |keys: &'static str| {
            let is_one =
                move |(key, value): (&String, &Value)| is_among(keys, key) && value.is_string();
            move |object: &Map<String, Value>| object.iter().any(is_one)
        };
        let references = count_objects(schema, &has("$ref $dynamicRef $recursiveRef"));
        let has_id = schema.as_object().is_some_and(has("$id id"));
        let has_inner_ids = count_objects(schema, &has("$id id")) > usize::from(has_id);
        if references > followed || references > 0 && has_inner_ids {
            return None;
        }
        let mut written = schema.clone();
        // The innermost first, since an edit may move what is inside.
        for (pointer, edit) in walk.edits.into_iter().rev() {
            edit(written.pointer_mut(&pointer)?);
        }
        Some((shapes, written))
    }

    pub(crate) fn get(&self, mut index: usize) -> Option<&Shape> {
        // Only a schema that is refused has a loop of references.
        for _ in 0..self.0.len() {
            let shape = self.0.get(index)?;
            let Some(other) = shape.same_as else {
                return Some(shape);
            };
            index = other;
        }
        None
    }

    pub(crate) fn may_lack_members(&self) -> bool {
        let mut members = self.0.iter().flat_map(|shape| shape.members.values());
        members.any(Member::may_be_absent)
    }
}

/// Whether a pointer is to the whole schema or to one of its definitions, which no edit moves.
fn is_definition(pointer: &str) -> bool {
    let name = (pointer.strip_prefix("/$defs/")).or(pointer.strip_prefix("/definitions/"));
    pointer.is_empty() || name.is_some_and(|name| !name.contains(['/', '%']))
}

type Edit = fn(&mut Value);

struct Walk<'a> {
    schema: &'a Value,
    /// To the schema of each shape.
    pointers: Vec<String>,
    edits: Vec<(String, Edit)>,
    pointer_bytes: usize,
}

impl Walk<'_> {
    fn add(&mut self, pointer: String) -> usize {
        self.pointer_bytes += pointer.len();
        self.pointers.push(pointer);
        self.pointers.len() - 1
    }

    fn members(&mut self, node: &Value, pointer: &str) -> Option<HashMap<String, Member>> {
        let Some(properties) = node["properties"].as_object().filter(|it| !it.is_empty()) else {
            return Some(HashMap::new());
        };
        let required = node["required"].as_array().into_iter().flatten();
        let required: HashSet<&str> = required.filter_map(Value::as_str).collect();
        let is_listed = |name: &&str| properties.contains_key(*name);
        if node.get("additionalProperties").is_none() && required.iter().all(is_listed) {
            let close: Edit = |schema| schema["additionalProperties"] = false.into();
            self.edits.push((pointer.to_owned(), close));
        }
        let mut members = HashMap::new();
        for (name, schema) in properties {
            if self.pointer_bytes > MAX_POINTER_BYTES {
                return None;
            }
            let pointer = format!("{pointer}/properties{}", pointer_step(name));
            let beside = beside_null(schema);
            let inner = pointer.clone() + beside.as_deref().unwrap_or_default();
            let text = self.schema.pointer(&inner).unwrap_or(schema);
            let says_null = has_type(text, "null") || text["nullable"] == true;
            let quotes = schema["x-quote"] == true || text["x-quote"] == true;
            let is_exempt = schema["x-quote"] == false || text["x-quote"] == false;
            // Under `oneOf`, a null that both options allow is no valid value.
            let has_null_twice = beside.is_some() && says_null;
            let is_plain_string = has_type(text, "string") && has_only(text, OF_FREE_TEXT);
            let mut member = Member {
                shape: self.add(pointer.clone()),
                is_required: required.contains(name.as_str()) || schema["required"] == true,
                is_nullable: beside.is_some() || says_null,
                null_is_absence: false,
                is_free_text: is_plain_string && !is_exempt && !has_null_twice,
                is_quote: false,
            };
            if !member.is_required && rejects_null(schema, self.schema, &mut (0..NULL_STEPS)) {
                member.null_is_absence = true;
                let or_null: Edit = |it| *it = json!({ "anyOf": [it.take(), { "type": "null" }] });
                self.edits.push((pointer.clone(), or_null));
            }
            if member.may_be_absent() && member.is_free_text && quotes {
                let loosen: Edit = |it| it["x-quote"] = false.into();
                self.edits.extend([(pointer, loosen), (inner, loosen)]);
                member.is_quote = true;
            }
            members.insert(name.clone(), member);
        }
        Some(members)
    }
}
