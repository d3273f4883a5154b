//! Keeps the values that a template assigns shallow, and pays fuel for their true size.
//!
//! minijinja prints, compares and drops values by recursion, and its slices and joined lists are
//! lazy views of one another. So `ns.x = [ns.x]` in a loop would overflow the stack, and
//! `x = [x, x]` would cheaply make a value that takes for ever to print. Every `set` is therefore
//! rewritten to pass its value through one of the two filters here.

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, State, Value};

use super::{MAX_NESTING, raise};

pub(super) const VARIABLE_FILTER: &str = "_settle_variable";
pub(super) const FIELD_FILTER: &str = "_settle_field";

pub(super) fn install(environment: &mut Environment) {
    // A variable may name a namespace, a loop or a macro, which must stay itself.
    environment.add_filter(VARIABLE_FILTER, |state: &State, value: Value| {
        let copied = copy(state, &value, 0)?;
        let is_view = value.kind() == ValueKind::Iterable;
        Ok::<_, Error>(if is_view { copied } else { value })
    });
    // A namespace's field always gets the copy, so no value can come to hold itself.
    environment.add_filter(FIELD_FILTER, |state: &State, value: Value| {
        copy(state, &value, 0)
    });
}

fn copy(state: &State, value: &Value, depth: usize) -> Result<Value, Error> {
    state.consume_fuel(1 + value.as_str().map_or(0, |text| text.len() as u64 / 1024))?;
    let inner = |value: &Value| copy(state, value, depth + 1);
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth >= MAX_NESTING => {
            Err(raise(format!("a value nests over {MAX_NESTING} deep")))
        }
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.map(|it| inner(&it)).collect(),
        ValueKind::Map => {
            let entry = |key: Value| Ok((inner(&key)?, inner(&value.get_item(&key)?)?));
            let entries: Result<Vec<_>, Error> = value.try_iter()?.map(entry).collect();
            entries.map(Value::from_pairs)
        }
        _ => Ok(value.clone()),
    }
}
