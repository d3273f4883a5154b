//! transformers' `tojson`, which is Python's `json.dumps` with `ensure_ascii` off.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, State, Value};
use tokenrail_order::Order;

use super::{MAX_NESTING, raise};
use crate::guard::stood_for;

const MAX_INDENT: i64 = 256;

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<Value>,
    indent: Option<Value>,
    named: Kwargs,
) -> Result<String, Error> {
    let option = |name| named.get::<Option<Value>>(name);
    let indent = match indent.or(option("indent")?) {
        None => None,
        Some(indent) => Some(match indent.as_str() {
            Some(text) => text.to_owned(),
            None => " ".repeat(i64::try_from(indent)?.clamp(0, MAX_INDENT) as usize),
        }),
    };
    let (comma, colon) = match option("separators")? {
        Some(pair) => (
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    let is_on = |flag: Option<Value>| flag.is_some_and(|flag| flag.is_true());
    let writer = Writer {
        state,
        ensure_ascii: is_on(ensure_ascii.or(option("ensure_ascii")?)),
        sort_keys: is_on(option("sort_keys")?),
        indent,
        comma,
        colon,
    };
    named.assert_all_used()?;
    let mut json = String::new();
    writer.value(value, 0, &mut json)?;
    Ok(json)
}

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Writer<'_, '_, '_> {
    /// Pays before writing, since shared values can make the output exponentially long.
    fn write(&self, text: &str, json: &mut String) -> Result<(), Error> {
        self.state.consume_fuel(1 + text.len() as u64 / 16)?;
        json.push_str(text);
        Ok(())
    }

    fn value(&self, value: &Value, depth: usize, json: &mut String) -> Result<(), Error> {
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth >= MAX_NESTING => Err(
                raise(format!("tojson's value nests over {MAX_NESTING} deep")),
            ),
            ValueKind::Seq | ValueKind::Iterable => self.container(value, false, depth, json),
            ValueKind::Map => self.container(value, true, depth, json),
            ValueKind::String => self.string(&scalar(value)?, json),
            _ => self.write(&scalar(value)?, json),
        }
    }

    fn container(
        &self,
        value: &Value,
        is_map: bool,
        depth: usize,
        json: &mut String,
    ) -> Result<(), Error> {
        let mut items = Vec::new();
        for item in value.try_iter()? {
            self.state.consume_fuel(1)?;
            items.push(item);
        }
        if is_map && self.sort_keys {
            items.order();
        }
        json.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.write(&self.comma, json)?;
            }
            self.new_line(depth + 1, json)?;
            if is_map {
                self.string(&scalar(item)?, json)?;
                self.write(&self.colon, json)?;
                self.value(&value.get_item(item)?, depth + 1, json)?;
            } else {
                self.value(item, depth + 1, json)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth, json)?;
        }
        json.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&self, depth: usize, json: &mut String) -> Result<(), Error> {
        let Some(indent) = &self.indent else {
            return Ok(());
        };
        json.push('\n');
        (0..depth).try_for_each(|_| self.write(indent, json))
    }

    fn string(&self, text: &str, json: &mut String) -> Result<(), Error> {
        // serde_json escapes exactly what Python does.
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return self.write(&quoted, json);
        }
        self.state.consume_fuel(quoted.len() as u64 / 4)?;
        for character in quoted.chars() {
            // A stand-in is written as what it stands for would be.
            let (mut units, stood_for) = ([0; 2], stood_for(character));
            let units = match &stood_for {
                Some(unit) => std::slice::from_ref(unit),
                None => character.encode_utf16(&mut units),
            };
            if units[0] <= u16::from(b'~') {
                json.push(character);
            } else {
                for unit in units {
                    json.push_str(&format!("\\u{unit:04x}"));
                }
            }
        }
        Ok(())
    }
}

/// A scalar as JSON spells it, without quotes.
fn scalar(value: &Value) -> Result<String, Error> {
    Ok(match value.kind() {
        ValueKind::None => "null".into(),
        ValueKind::Bool => value.is_true().to_string(),
        ValueKind::Number if !value.is_integer() => float(f64::try_from(value.clone())?),
        ValueKind::Number | ValueKind::String => value.to_string(),
        kind => return Err(raise(format!("tojson can't write a value that is {kind}"))),
    })
}

/// Python's `repr`. Rust's `Debug` has the same digits and the same thresholds for an exponent,
/// but writes `1e-7` where Python writes `1e-07`.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    let Some((digits, exponent)) = text.split_once('e') else {
        return text;
    };
    match exponent.strip_prefix('-') {
        Some(magnitude) => format!("{digits}e-{magnitude:0>2}"),
        None => format!("{digits}e+{exponent:0>2}"),
    }
}
