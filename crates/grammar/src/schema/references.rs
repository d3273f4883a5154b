//! Resolves `$ref` within the document. Nothing is ever fetched.

use std::cell::OnceCell;
use std::rc::Rc;

use serde_json::Value;
use tokenrail_error::{Code, Result};

use crate::collections::Map;

/// Keywords whose values are data, in which an `$id` means nothing.
const DATA: [&str; 4] = ["const", "default", "enum", "examples"];
/// Keywords whose values are schemas, or lists of them.
const APPLICATORS: &str = "additionalItems additionalProperties allOf anyOf contains else if items not oneOf \
    prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// Keywords whose values map names to schemas.
const MAPS: [&str; 6] = [
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
/// An `$id` that resolves to more than this is taken for no identifier.
const URI_BYTES: usize = 2048;

/// A schema with a URI of its own, against which the references inside it resolve.
#[derive(Clone)]
pub(super) struct Resource<'a> {
    uri: Rc<str>,
    root: &'a Value,
}

/// A schema, and the resource that it belongs to.
pub(super) type Located<'a> = (&'a Value, Resource<'a>);

#[derive(Default)]
struct Index<'a> {
    /// By URI and anchor. A resource itself has the empty anchor.
    named: Map<(Rc<str>, String), Located<'a>>,
    /// How many `$dynamicAnchor`s have each name. `$recursiveAnchor` has the empty one.
    dynamic: Map<&'a str, usize>,
}

pub(super) struct References<'a> {
    pub top: Resource<'a>,
    /// Whether `id` is an identifier, as it was before draft-06.
    plain_id: bool,
    index: OnceCell<Index<'a>>,
}

impl<'a> References<'a> {
    pub fn new(document: &'a Value, plain_id: bool) -> Self {
        let mut references = Self {
            top: Resource {
                uri: "".into(),
                root: document,
            },
            plain_id,
            index: OnceCell::new(),
        };
        references.top.uri = references
            .id(document)
            .map_or("", |id| split_fragment(id).0)
            .into();
        references
    }

    pub fn document(&self) -> &'a Value {
        self.top.root
    }

    fn id(&self, schema: &'a Value) -> Option<&'a str> {
        schema
            .get("$id")
            .or_else(|| schema.get("id").filter(|_| self.plain_id))?
            .as_str()
    }

    /// Locates `schema`, which is directly within `outer`.
    pub fn enter(&self, schema: &'a Value, outer: &Resource<'a>) -> Located<'a> {
        let address = self
            .id(schema)
            .map(|id| split_fragment(id).0)
            .filter(|address| !address.is_empty());
        let uri = address
            .map(|address| join(&outer.uri, address))
            .filter(|uri| uri.len() <= URI_BYTES);
        (
            schema,
            uri.map_or_else(
                || outer.clone(),
                |uri| Resource {
                    uri: uri.into(),
                    root: schema,
                },
            ),
        )
    }

    fn index(&self) -> &Index<'a> {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            let mut unvisited = vec![(self.top.root, self.top.clone())];
            // People keep schemas under keywords of their own, but an id there yields to a proper one.
            let mut unofficial = Vec::new();
            while let Some((schema, resource)) = unvisited.pop().or_else(|| unofficial.pop()) {
                let text = |keyword| schema.get(keyword).and_then(Value::as_str);
                let own = std::ptr::eq(schema, resource.root).then_some("");
                let by_id = self
                    .id(schema)
                    .map(|id| split_fragment(id).1)
                    .filter(|anchor| !anchor.is_empty());
                for anchor in [own, by_id, text("$anchor"), text("$dynamicAnchor")]
                    .into_iter()
                    .flatten()
                {
                    index
                        .named
                        .entry((resource.uri.clone(), anchor.into()))
                        .or_insert_with(|| (schema, resource.clone()));
                }
                if let Some(name) = dynamic_anchor(schema) {
                    *index.dynamic.entry(name).or_default() += 1;
                }
                for (keyword, value) in schema.as_object().into_iter().flatten() {
                    let is_map = MAPS.contains(&keyword.as_str());
                    let is_official =
                        is_map || APPLICATORS.split(' ').any(|known| known == keyword);
                    let queue = if is_official {
                        &mut unvisited
                    } else {
                        &mut unofficial
                    };
                    let mut visit = |inner| queue.push(self.enter(inner, &resource));
                    match value {
                        _ if DATA.contains(&keyword.as_str()) => {}
                        Value::Object(map) if is_map => map.values().for_each(visit),
                        Value::Array(list) => list.iter().for_each(visit),
                        _ => visit(value),
                    }
                }
            }
            index
        })
    }

    pub fn resolve(&self, reference: &str, from: &Resource<'a>) -> Result<Located<'a>> {
        let (address, fragment) = split_fragment(reference);
        let fragment = percent_decode(fragment);
        let resource = match address {
            "" => from.clone(),
            _ => {
                let remote = || {
                    Code::ConstraintUnsupported.error(format!("{reference:?} is outside the schema, and nothing is fetched; copy it into `$defs`"))
                };
                self.index()
                    .named
                    .get(&(join(&from.uri, address).into(), String::new()))
                    .ok_or_else(remote)?
                    .1
                    .clone()
            }
        };
        let found = if fragment.is_empty() || fragment.starts_with('/') {
            // Many schemas scatter ids about, and still mean their pointers to start at the top.
            self.follow(&resource, &fragment).or_else(|| {
                self.follow(&self.top, &fragment)
                    .filter(|_| address.is_empty())
            })
        } else {
            self.index().named.get(&(resource.uri, fragment)).cloned()
        };
        found.ok_or_else(|| {
            Code::ConstraintInvalid.error(format!("{reference:?} points at nothing in the schema"))
        })
    }

    /// Resolves `$dynamicRef` or `$recursiveRef`, if the path to it makes no difference.
    pub fn resolve_dynamic(&self, reference: &str, from: &Resource<'a>) -> Result<Located<'a>> {
        let target = self.resolve(reference, from)?;
        let name = dynamic_anchor(target.0).filter(|&name| name == split_fragment(reference).1);
        let Some(name) = name.filter(|name| self.index().dynamic.get(name) > Some(&1)) else {
            return Ok(target);
        };
        let outermost = self.index().named.get(&(self.top.uri.clone(), name.into()));
        outermost
            .filter(|(schema, _)| dynamic_anchor(schema) == Some(name))
            .cloned()
            .ok_or_else(|| {
                Code::ConstraintUnsupported
                    .error("what this refers to depends on the path to it; use `$ref`")
            })
    }

    fn follow(&self, resource: &Resource<'a>, pointer: &str) -> Option<Located<'a>> {
        pointer.split('/').skip(1).try_fold(
            (resource.root, resource.clone()),
            |(value, resource), segment| {
                let inner = match value {
                    Value::Array(list) => list.get(segment.parse::<usize>().ok()?),
                    _ => value.get(segment.replace("~1", "/").replace("~0", "~")),
                };
                Some(self.enter(inner?, &resource))
            },
        )
    }
}

fn dynamic_anchor(schema: &Value) -> Option<&str> {
    let recursive = schema
        .get("$recursiveAnchor")
        .filter(|&flag| flag == true)
        .map(|_| "");
    schema
        .get("$dynamicAnchor")
        .and_then(Value::as_str)
        .or(recursive)
}

fn split_fragment(uri: &str) -> (&str, &str) {
    uri.split_once('#').unwrap_or((uri, ""))
}

/// Resolves a relative address against a base, as RFC 3986 does.
fn join(base: &str, address: &str) -> String {
    if address
        .split('/')
        .next()
        .is_some_and(|first| first.contains(':'))
    {
        return address.into();
    }
    if address.starts_with("//") {
        return format!(
            "{}{address}",
            base.split_once("//").map_or("", |(scheme, _)| scheme)
        );
    }
    let after_scheme = base.find("//").map(|slashes| slashes + 2);
    let path_start = after_scheme.map_or(0, |host| {
        base[host..]
            .find('/')
            .map_or(base.len(), |slash| host + slash)
    });
    let (origin, path) = base.split_at(path_start);
    let mut segments: Vec<&str> = if address.starts_with('/') {
        Vec::new()
    } else {
        path.split('/').collect()
    };
    segments.pop();
    for segment in address.split('/') {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    let path = segments.join("/");
    let slash = if origin.is_empty() || path.starts_with('/') {
        ""
    } else {
        "/"
    };
    format!("{origin}{slash}{path}")
}

fn percent_decode(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let escape = part
            .split_at_checked(2)
            .and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        let (byte, rest) = escape.unwrap_or((b'%', part));
        bytes.push(byte);
        bytes.extend(rest.bytes());
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The JSON pointer of each of `parts`, which are borrowed from `document`, with `#` in front.
pub(super) fn pointers(document: &Value, parts: &[&Value]) -> Vec<String> {
    let mut found: Map<*const Value, String> = parts
        .iter()
        .map(|&part| (part as *const Value, String::new()))
        .collect();
    let mut path = String::new();
    let mut unvisited = vec![(0, "#".to_owned(), document)];
    while let Some((prefix, segment, value)) = unvisited.pop() {
        path.truncate(prefix);
        path.push_str(&segment);
        if let Some(pointer) = found.get_mut(&(value as *const Value)) {
            pointer.clone_from(&path);
        }
        let escape = |name: &str| {
            name.replace('~', "~0")
                .replace('/', "~1")
                .replace(char::is_control, "\u{fffd}")
        };
        match value {
            Value::Array(list) => unvisited.extend(
                list.iter()
                    .enumerate()
                    .map(|(index, item)| (path.len(), format!("/{index}"), item)),
            ),
            Value::Object(map) => unvisited.extend(
                map.iter()
                    .map(|(name, item)| (path.len(), format!("/{}", escape(name)), item)),
            ),
            _ => {}
        }
    }
    parts
        .iter()
        .map(|&part| found[&(part as *const Value)].clone())
        .collect()
}

pub(super) fn pointer(document: &Value, part: &Value) -> String {
    pointers(document, &[part]).concat()
}
