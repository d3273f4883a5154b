//! What templates expect of Python's Jinja and of transformers, and minijinja lacks or does
//! differently.

use minijinja::value::{Kwargs, ValueKind, from_args};
use minijinja::{Environment, Error, State, Value};
use minijinja_contrib::pycompat;

use super::{BYTES_PER_FUEL, clock, raise, settle, tojson};

/// Of a field in a format, and of its precision.
const MAX_WIDTH: u64 = 9999;

pub(super) fn install(environment: &mut Environment) {
    environment.set_unknown_method_callback(method);
    environment.add_filter("tojson", tojson::tojson);
    environment.set_formatter(|out, state, value| {
        minijinja::escape_formatter(out, state, &with_python_float(value))
    });
    environment.add_filter("string", |state: &State, value: &Value| {
        minijinja::filters::string(state, &with_python_float(value))
    });
    // What is no number becomes zero. Mixtral's template tries each result of a tool so.
    environment.add_filter(
        "int",
        |state: &State, value: &Value, default, base, named| {
            minijinja::filters::int(state, value, or_zero(default, &named, 0), base, named)
        },
    );
    environment.add_filter("float", |state: &State, value: &Value, default, named| {
        minijinja::filters::float(state, value, or_zero(default, &named, 0.0), named)
    });
    environment.add_function(clock::NAME, clock::strftime_now);
    environment.add_function("raise_exception", |message: String| {
        Err::<Value, _>(raise(message))
    });
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    // In Python anything with a length and subscripts is a sequence.
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Iterable, Map, Seq, String, Undefined};
        matches!(value.kind(), Seq | Iterable | Map | String | Undefined)
    });
}

fn or_zero(default: Option<Value>, named: &Kwargs, zero: impl Into<Value>) -> Option<Value> {
    default.or_else(|| (!named.has("default")).then(|| zero.into()))
}

/// Spells a float as Python's `str` does, with an exponent when it is very large or small.
fn with_python_float(value: &Value) -> Value {
    let is_float = value.kind() == ValueKind::Number && !value.is_integer();
    match is_float.then(|| f64::try_from(value.clone())) {
        Some(Ok(number)) if number.is_finite() => tojson::float(number).into(),
        _ => value.clone(),
    }
}

fn method(state: &mut State, value: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    let Some(text) = value.as_str() else {
        return pycompat::unknown_method_callback(state, value, name, args);
    };
    state.consume_fuel(text.len() as u64 / BYTES_PER_FUEL)?;
    let argument = || from_args::<(&str,)>(args).map(|(only,)| only);
    Ok(match name {
        "removeprefix" => text.strip_prefix(argument()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(argument()?).unwrap_or(text).into(),
        "partition" | "rpartition" => {
            let separator = argument()?;
            let (found, otherwise) = match name {
                "partition" => (text.split_once(separator), [text, "", ""]),
                _ => (text.rsplit_once(separator), ["", "", text]),
            };
            let parts = found.map_or(otherwise, |(before, after)| [before, separator, after]);
            parts.into_iter().collect()
        }
        "format" if has_huge_width(text) => return Err(raise("a format's width is too large")),
        "format" => {
            let fields = text.matches('{').count();
            state.consume_fuel(fields as u64 * MAX_WIDTH / BYTES_PER_FUEL)?;
            settle::pay_for_fields(state, fields, args)?;
            pycompat::unknown_method_callback(state, value, name, args)?
        }
        "rsplit" => {
            let (separator, most): (&str, Option<i64>) = from_args(args)?;
            let most = most.and_then(|most| usize::try_from(most).ok());
            let pieces = most.map_or(usize::MAX, |most| most.saturating_add(1));
            state.consume_fuel(text.rsplitn(pieces, separator).count() as u64)?;
            let parts: Vec<&str> = text.rsplitn(pieces, separator).collect();
            parts.into_iter().rev().collect()
        }
        _ => pycompat::unknown_method_callback(state, value, name, args)?,
    })
}

/// minijinja allocates a field's padding before it charges fuel for it.
fn has_huge_width(format: &str) -> bool {
    let fields = format
        .split('{')
        .skip(1)
        .filter_map(|rest| rest.split_once('}'));
    let mut numbers =
        fields.flat_map(|(field, _)| field.split(|each: char| !each.is_ascii_digit()));
    numbers.any(|digits| digits.len() > MAX_WIDTH.to_string().len())
}
