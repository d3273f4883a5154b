//! Keeps a template's values shallow, and pays fuel for their true size.
//!
//! minijinja prints, compares and drops values by recursion, and charges nothing for what values
//! share. So `[x]` in a loop would overflow the stack, and `[x, x]` or `[x] * n` would cheaply make
//! a value that fills memory when it is printed. [`rewrite`](super::rewrite) therefore passes
//! whatever can make a larger value through one of the two filters here.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters, functions};

use super::{BYTES_PER_FUEL, MAX_NESTING, raise};

/// For a value that is named or passed on. A namespace, a loop or a macro stays itself.
pub(super) const PASSED: &str = "|_passed";
/// For a value that goes into another. A namespace is copied, so that it can't grow there unpaid
/// for, or come to hold itself.
pub(super) const STORED: &str = "|_stored";

pub(super) fn install(environment: &mut Environment) {
    environment.add_filter(&PASSED[1..], |state: &State, value: Value| {
        match value.kind() {
            ValueKind::String => Ok(value),
            ValueKind::Map if is_live(&value) => stored(state, &value).map(|_| value),
            _ => stored(state, &value),
        }
    });
    environment.add_filter(&STORED[1..], stored);
    environment.add_function(
        "dict",
        |state: &State, base: Option<Value>, named: Kwargs| {
            stored(state, &functions::dict(base, named)?)
        },
    );
    environment.add_function("namespace", |state: &State, all: Option<ValueOrKwargs>| {
        let fields = all.map(|fields| stored(state, &fields.into_value()));
        functions::namespace(fields.transpose()?.map(ValueOrKwargs::from))
    });
    environment.add_filter(
        "format",
        |state: &mut State, format: &Value, arguments: Rest<ValueOrKwargs>| {
            let values = arguments.iter().map(|each| each.clone().into_value());
            let fields = format.as_str().unwrap_or_default().matches('%').count();
            pay_for_fields(state, fields, &values.collect::<Vec<_>>())?;
            filters::format(state, format, arguments)
        },
    );
    // Jinja has none of these, and they make views or output that nothing pays for beforehand.
    environment.remove_filter("chain");
    environment.remove_filter("zip");
    environment.remove_global("debug");
}

/// Pays for formatting, where each field might repeat any of the arguments.
pub(super) fn pay_for_fields(state: &State, fields: usize, values: &[Value]) -> Result<(), Error> {
    let pay = |value| settle(state, value, 0).map(drop);
    (0..fields).try_for_each(|_| values.iter().try_for_each(pay))
}

fn stored(state: &State, value: &Value) -> Result<Value, Error> {
    Ok(settle(state, value, 0)?.unwrap_or_else(|| value.clone()))
}

/// Whether a map is of any kind but the plain one, which can't change.
fn is_live(map: &Value) -> bool {
    let type_of = |value: &Value| value.as_object().map(|object| object.type_name());
    type_of(map) != type_of(&Value::from_pairs::<_, Value, Value>([]))
}

/// Pays for a value. If it is or holds a view or a live map, gives a copy that does not.
fn settle(state: &State, value: &Value, depth: usize) -> Result<Option<Value>, Error> {
    let bytes = value.as_str().map_or(0, str::len) as u64;
    state.consume_fuel(1 + bytes / BYTES_PER_FUEL)?;
    let mut changed = match value.kind() {
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth >= MAX_NESTING => {
            return Err(raise(format!("a value nests over {MAX_NESTING} deep")));
        }
        ValueKind::Seq => false,
        ValueKind::Iterable => true,
        ValueKind::Map => is_live(value),
        _ => return Ok(None),
    };
    let mut inner = |item: Value| {
        let copy = settle(state, &item, depth + 1)?;
        changed |= copy.is_some();
        Ok::<_, Error>(copy.unwrap_or(item))
    };
    if value.kind() == ValueKind::Map {
        let entry = |key: Value| Ok((inner(key.clone())?, inner(value.get_item(&key)?)?));
        let entries: Vec<_> = value.try_iter()?.map(entry).collect::<Result<_, Error>>()?;
        Ok(changed.then(|| Value::from_pairs(entries)))
    } else {
        let items: Vec<_> = value.try_iter()?.map(inner).collect::<Result<_, _>>()?;
        // A pair from `groupby` has names that a copy would lose, and its view is of no other.
        let is_group = value.get_attr("list").is_ok_and(|it| !it.is_undefined());
        Ok((changed && !is_group).then(|| items.into()))
    }
}
