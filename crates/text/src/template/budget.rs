//! What one rendering may spend. A template comes with a model's file, and may be hostile.

use serde_json::{Map, Value};

/// One fuel pays for an instruction, or for making this many bytes.
pub(super) const BYTES_PER_FUEL: u64 = 64;

/// Real templates use a few thousand on a short conversation. This much is 32 MB.
const LEAST_FUEL: u64 = 500_000;
/// This much lasts about a second. It is all that a conversation gets for its text,
const MOST_FUEL: u64 = 10_000_000;
/// on which some templates spend much, as by copying all their output for each message,
const FUEL_PER_BYTE: u64 = 16;
/// or by passing over all the messages for each.
const FUEL_PER_PAIR: u64 = 16;
/// On top of that, so that no number of messages is too many. Real templates use under half.
const FUEL_PER_MESSAGE: u64 = 1024;
/// What a value counts as, apart from its text.
const VALUE_BYTES: u64 = 32;

const LEAST_OUTPUT_BYTES: u64 = 1 << 20;
const OUTPUT_PER_BYTE: u64 = 16;

/// Limits that grow with the conversation.
pub(super) struct Budget {
    pub(super) fuel: u64,
    pub(super) output_bytes: u64,
}

impl Budget {
    pub(super) fn of(variables: &Map<String, Value>) -> Self {
        let messages = variables.get("messages").and_then(Value::as_array);
        let messages = messages.map_or(0, Vec::len) as u64;
        let (mut bytes, mut waiting) = (0, Vec::from_iter(variables.values()));
        while let Some(value) = waiting.pop() {
            bytes += VALUE_BYTES;
            match value {
                Value::String(text) => bytes += text.len() as u64,
                Value::Array(items) => waiting.extend(items),
                Value::Object(map) => {
                    bytes += map.keys().map(|key| key.len() as u64).sum::<u64>();
                    waiting.extend(map.values());
                }
                _ => {}
            }
        }
        let earned = FUEL_PER_BYTE * bytes + FUEL_PER_PAIR * messages * messages;
        Self {
            fuel: MOST_FUEL.min(LEAST_FUEL + earned) + FUEL_PER_MESSAGE * messages,
            output_bytes: LEAST_OUTPUT_BYTES + OUTPUT_PER_BYTE * bytes,
        }
    }
}
