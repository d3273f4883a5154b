//! LFM2's calls, which are written as in Python.

use serde_json::{Value, json};
use tokenrail_test_support::{Data, run_script};

use crate::script::{Pieces, Rig, assert_contains, calls, saying, tools};

const MARKERS: [&str; 2] = ["<|tool_call_start|>", "<|tool_call_end|>"];
/// Lists the tools and drops past calls, as the first templates do.
const DROPPING: &str = "{% if tools %}List of tools: {{ tools | tojson }}{% endif %}\
    {% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}\
    <|im_start|>assistant:";
/// Writes them in single quotes with no escapes, as later ones do.
const PASTING: &str = "{% if tools %}List of tools: {{ tools | tojson }}{% endif %}\
    {% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}\
    <|tool_call_start|>[{{ c.function.name }}({% for k, v in c.function.arguments | items %}\
    {{ k }}='{{ v }}'{% endfor %})]<|tool_call_end|>{% endfor %}<|im_end|>{% endfor %}\
    <|im_start|>assistant:";

fn assert_turns_go_on(template: &str, city: &str) {
    let said = format!(
        "Wait.<|tool_call_start|>[weather(city={city}), weather.week(days=[1.5, -2]), ping()]\
         <|tool_call_end|>"
    );
    let mut rig = Rig::with_markers(template, &MARKERS);
    let mut messages = vec![json!({ "role": "user", "content": "Go." })];
    let reply = rig.run(json!({ "messages": messages, "tools": tools() }), &said);
    let expected = json!([
        ["weather", { "city": "L'Aquila \"1\"\n" }],
        ["weather.week", { "days": [1.5, -2] }],
        ["ping", {}],
    ]);
    assert_eq!((calls(&reply), &reply["text"]), (expected, &json!("Wait.")));
    messages.extend([
        json!({ "role": "assistant", "content": "Wait.", "tool_calls": reply["toolCalls"] }),
        json!({ "role": "tool", "content": "pong" }),
    ]);
    let so_far = rig.prompt() + &said;
    rig.run(json!({ "messages": messages, "tools": tools() }), "Done.");
    assert_contains(&rig.prompt(), &so_far);
    assert_contains(&rig.prompt(), "pong");
    let pieces = rig.pieces();
    let tokens = rig.prompt_tokens().into_iter();
    let tags = tokens.filter(|&id| pieces[id as usize].starts_with(b"<|tool_call"));
    assert_eq!(tags.count(), 2);
}

#[test]
fn past_calls_come_back_as_python_in_the_templates_own_quotes() {
    assert_turns_go_on(DROPPING, r#""L'Aquila \"1\"\n""#);
    assert_turns_go_on(PASTING, r#"'L\'Aquila "1"\n'"#);
    if let Some(data) = Data::provided() {
        let template = data.template("LFM2.5-Instruct.jinja");
        assert_turns_go_on(&template, r#""L'Aquila \"1\"\n""#);
    }
}

#[test]
fn names_need_not_be_identifiers() {
    let parameters = json!({ "properties": { "from": {}, "user-id": {} } });
    let tools = json!([{ "name": "2fa/send-code:now", "parameters": parameters }]);
    let said = "<|tool_call_start|>[2fa/send-code:now(from=None, user-id=True)]<|tool_call_end|>";
    let result = Rig::with_markers(DROPPING, &MARKERS).run(json!({ "tools": tools }), said);
    let call = json!(["2fa/send-code:now", { "from": null, "user-id": true }]);
    assert_eq!(calls(&result), json!([call]));
}

#[test]
fn an_empty_list_is_no_call_and_no_tag_reaches_the_text() {
    let mut rig = Rig::with_markers(DROPPING, &MARKERS);
    for (choice, said) in [
        ("auto", "No.<|tool_call_start|>[]<|tool_call_end|>"),
        ("auto", "No.<|tool_call_end|>"),
        ("none", "No.<|tool_call_start|>[ping()]<|tool_call_end|>"),
    ] {
        let request = json!({ "tools": tools(), "toolChoice": choice });
        let result = rig.try_run(request, saying(said, usize::MAX)).unwrap();
        assert_eq!(
            (calls(&result), &result["text"]),
            (json!([]), &json!("No."))
        );
    }
}

#[test]
fn random_calls_are_valid_and_read_as_python_reads_them() {
    let point = json!({ "type": "object", "required": ["it's"], "properties": {
        "it's": { "type": ["boolean", "null"] }, "x": { "type": "number", "maximum": 3 },
    }});
    let schema = json!({ "type": "object", "required": ["points", "text"], "properties": {
        "points": { "type": "array", "items": point, "minItems": 1, "uniqueItems": true },
        "text": { "type": "string", "maxLength": 6 },
        "any": {},
    }});
    let tools = json!([{ "name": "map.draw", "parameters": schema }, { "name": "ping" }]);
    let (mut rig, mut lines) = (Rig::with_markers(DROPPING, &MARKERS), String::new());
    for seed in 0..60 {
        let request = json!({ "tools": tools, "toolChoice": "required", "onLimit": "close",
            "messages": [{ "role": "user", "content": "Go." }],
            "maxTokens": 40 + 2 * seed, "temperature": 1, "seed": seed, "topTokens": 0,
            "loopLimit": 0, "stopWhenDone": false });
        let likes_punctuation = |pieces: &Pieces, _: &[u8]| {
            let logit = |piece: &Vec<u8>| match piece[..] {
                [b'\'' | b'"' | b'\\' | b','] => 4.0,
                [b'm'] => 6.0,
                [byte] if byte.is_ascii_whitespace() => -1.0,
                [byte] if byte.is_ascii_punctuation() => 2.0,
                _ => 0.0,
            };
            pieces.iter().map(logit).collect()
        };
        let outcome = rig.try_outcome(&request, likes_punctuation).unwrap();
        let mut pairs = Vec::new();
        for call in &outcome.tool_calls {
            let arguments: Value = serde_json::from_str(call.arguments.get()).unwrap();
            assert!(call.name == "ping" || jsonschema::is_valid(&schema, &arguments));
            pairs.push(format!("[{:?}, {}]", call.name, call.arguments));
        }
        let written = rig.notes.drain(..).flat_map(|note| note.token.bytes);
        let written = String::from_utf8(written.collect()).unwrap();
        let list = written.strip_prefix(MARKERS[0]).unwrap();
        let list = list.strip_suffix(MARKERS[1]).unwrap();
        lines += &format!("{}\n", json!([list, format!("[{}]", pairs.join(","))]));
    }
    assert!(lines.matches("map.draw(").count() > 40);
    let differing = run_script("PYTHON", &["parse_calls.py"], lines);
    assert_eq!(differing.unwrap_or_default(), "");
}
