//! What one rendering may spend. A template comes with a model's file, and may be hostile.

use serde_json::Value;

/// One fuel pays for an instruction, or for making this many bytes.
pub(super) const BYTES_PER_FUEL: u64 = 64;

/// Real templates use a few thousand on a short conversation. This much is 32 MB.
const LEAST_FUEL: u64 = 500_000;
/// This much lasts about a second.
const MOST_FUEL: u64 = 10_000_000;
/// Some templates pass over all the messages, or copy all their output, once for each message.
const FUEL_PER_BYTE: u64 = 16;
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
    pub(super) fn of<'a>(variables: impl Iterator<Item = &'a Value>) -> Self {
        let (mut bytes, mut waiting) = (0, Vec::from_iter(variables));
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
        Self {
            fuel: MOST_FUEL.min(LEAST_FUEL + FUEL_PER_BYTE * bytes),
            output_bytes: LEAST_OUTPUT_BYTES + OUTPUT_PER_BYTE * bytes,
        }
    }
}
