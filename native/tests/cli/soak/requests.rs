//! The requests that a soak draws on.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::engines::digits;

/// Short requests of every kind, many of which start alike. Some are refused, and some fail late.
pub fn ordinary(rng: &mut Rng, count: usize) -> Vec<Value> {
    let parameters = json!({ "type": "object", "properties": { "n": { "enum": [1, 22] } } });
    let tools =
        json!([{ "type": "function", "function": { "name": "f", "parameters": parameters } }]);
    let request = |index: usize| {
        let opening = digits([0, 20, 140][rng.usize(..3)], rng.u64(..2));
        let mut messages = vec![json!({ "role": "system", "content": opening })];
        for (turn, role) in ["user", "assistant", "user"]
            .iter()
            .take(1 + 2 * rng.usize(..2))
            .enumerate()
        {
            let content = digits(5 + 9 * turn, rng.u64(..2));
            messages.push(json!({ "role": role, "content": content }));
        }
        let mut request = match index % 10 {
            0 => json!({ "schema": { "type": "array", "items": { "type": "boolean" } } }),
            1 => json!({ "regex": "[a-f]{2,30}" }),
            2 => json!({ "tools": tools, "toolChoice": "required", "maxTokens": 40 }),
            3 | 4 => json!({ "temperature": 1.0, "seed": index }),
            5 => json!({ "regex": "[a-f]{5,}x", "onLimit": "error", "logitBias": { "90": -50 } }),
            6 if index % 20 == 6 => json!({ "regex": "(" }),
            _ => json!({}),
        };
        if request["maxTokens"].is_null() {
            request["maxTokens"] = rng.u32(6..10).into();
        }
        match index % 10 {
            9 => request["prompt"] = digits(rng.usize(1..300), 0).into(),
            _ => request["messages"] = messages.into(),
        }
        request
    };
    (0..count).map(request).collect()
}

/// A long prompt, one that adds to it and whose reply runs out of context, and one that doesn't fit.
pub fn long(context: usize) -> [Value; 3] {
    [context - 100, context - 4, context + 1]
        .map(|tokens| json!({ "prompt": digits(tokens, 9), "maxTokens": 8 }))
}
