//! Writes instances as the data sets mean them. The benchmark uses this file too.

use serde_json::Value;

/// As Python's `json.dumps` spaces it.
pub fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(spaced)).join(", ")),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(name, value)| format!("{}: {}", Value::from(&**name), spaced(value)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
        scalar => scalar.to_string(),
    }
}
