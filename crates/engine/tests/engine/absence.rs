//! Optional members that the model leaves out or makes up, and values that are quoted.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::script::{Pieces, Rig, assert_contains, calls, saying, wavering};

const TEXT: &str = "Book 😀 a table in Osage City for seven";

fn object(properties: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": properties, "required": required })
}

fn strings(names: &str, schema: Value) -> Value {
    Value::from_iter(names.split(' ').map(|name| (name, schema.clone())))
}

fn asking(schema: &Value) -> Value {
    let messages = [
        json!({ "role": "system", "content": "Extract." }),
        json!({ "role": "user", "content": TEXT }),
    ];
    json!({ "messages": messages, "schema": schema, "showSchema": false })
}

/// The result when the model says `text`, and gave null these probabilities after these keys.
fn doubting(schema: &Value, text: &str, doubts: &[(&str, f32)]) -> Value {
    let starts = Vec::from_iter(doubts.iter().map(|(key, _)| format!("\"{key}\": ")));
    let options = Vec::from_iter(doubts.iter().map(|&(_, p)| [("n", p), ("\"", 1.0 - p)]));
    let forks = Vec::from_iter(
        starts
            .iter()
            .zip(&options)
            .map(|(a, b)| (a.as_str(), &b[..])),
    );
    Rig::new()
        .try_run(asking(schema), wavering(text, &forks))
        .unwrap()
}

#[test]
fn null_for_an_optional_member_leaves_it_out_unless_the_schema_allows_null() {
    let inner = object(strings("x y", json!({ "type": "integer" })), &[]);
    let mut properties = strings("a b c", json!({ "enum": ["p", "q"] }));
    properties["kept"] = json!({ "type": ["integer", "null"] });
    properties["list"] = json!({ "type": "array", "items": { "$ref": "#/$defs/inner" } });
    let mut schema = object(properties, &[]);
    schema["$defs"] = json!({ "inner": inner });
    for (said, given) in [
        (r#"{"a": null, "b": "p", "c": null}"#, r#"{"b": "p"}"#),
        (r#"{"a":null,"b":null}"#, "{}"),
        (
            "{\n \"a\": null,\n \"kept\": null\n}",
            "{\n \"kept\": null\n}",
        ),
        (
            r#"{"list": [{"x": null, "y": 1}, {"x": 2, "y": null}], "a": null}"#,
            r#"{"list": [{"y": 1}, {"x": 2}]}"#,
        ),
    ] {
        assert_eq!(Rig::new().run(asking(&schema), said)["text"], given);
    }
}

#[test]
fn a_null_that_the_schema_may_allow_stays() {
    let three = json!([{ "type": "string" }, { "type": "integer" }, { "type": "null" }]);
    for member in [
        json!({ "anyOf": three }),
        json!({ "enum": ["x", null] }),
        json!({ "const": null }),
        json!({ "$ref": "#/$defs/maybe" }),
        json!({}),
    ] {
        let mut schema = object(json!({ "a": member }), &[]);
        schema["$defs"] = json!({ "maybe": { "type": ["integer", "null"] } });
        let result = Rig::new().run(asking(&schema), r#"{"a": null}"#);
        assert_eq!(result["value"], json!({ "a": null }), "{member}");
    }
}

#[test]
fn an_array_under_a_schema_that_also_lists_properties_is_left_alone() {
    let schema = json!({ "properties": { "a": { "type": "string" } } });
    let said = r#"[1, 1, "x"]"#;
    assert_eq!(Rig::new().run(asking(&schema), said)["text"], said);
}

#[test]
fn an_answer_that_is_cut_off_says_what_was_still_in_doubt() {
    let mut request = asking(&object(strings("a b", json!({ "type": "string" })), &["b"]));
    (request["onLimit"], request["maxTokens"]) = (json!("truncate"), json!(24));
    let forks: [(&str, &[(&str, f32)]); 1] = [(r#""a": "#, &[("n", 0.1), ("\"", 0.9)])];
    let policy = wavering(r#"{"a": "1", "b": "1234567890123456"}"#, &forks);
    let result = Rig::new().try_run(request, policy).unwrap();
    assert_eq!(result["doubted"], json!({ "/a": "1" }), "{result}");
}

#[test]
fn a_plain_list_of_properties_takes_no_others() {
    let said = r#"{"answer": 4, "steps": []}"#;
    let mut schema = object(json!({ "answer": { "type": "integer" } }), &["answer"]);
    assert_eq!(
        Rig::new().run(asking(&schema), said)["value"],
        json!({ "answer": 4 })
    );
    schema["additionalProperties"] = json!(true);
    assert_eq!(Rig::new().run(asking(&schema), said)["text"], said);
}

#[test]
fn doubtful_strings_are_left_out_of_an_extract_and_stay_in_any_other_answer() {
    let mut properties = strings(
        "cuisine city size country place",
        json!({ "type": "string" }),
    );
    properties["state"] = json!({ "anyOf": [{ "type": "string" }, { "type": "null" }] });
    properties["mood"] = json!({ "type": "string", "x-quote": false });
    let schema = object(properties, &["state"]);
    let doubts = [
        ("cuisine", 0.01),
        ("state", 0.01),
        ("mood", 0.3),
        ("city", 0.03),
        ("country", 0.001),
        ("place", 0.03),
    ];
    let said = r#"{"cuisine": "Thai", "state": "Iowa", "mood": "glad", "city": "Osage City", "size": "seven", "country": "US", "place": "Osage City"}"#;
    let extract = doubting(&schema, said, &doubts);
    let kept = json!({ "state": null, "mood": "glad", "city": "Osage City", "size": "seven", "country": "US" });
    assert_eq!(extract["value"], kept);
    let doubted = json!({ "/cuisine": "Thai", "/state": "Iowa", "/place": "Osage City" });
    assert_eq!(extract["doubted"], doubted);

    let said = r#"{"cuisine": "Thai", "state": "Iowa", "size": "seven"}"#;
    let invention = doubting(&schema, said, &doubts);
    assert_eq!(
        invention["value"],
        serde_json::from_str::<Value>(said).unwrap()
    );
    assert_eq!(invention.get("doubted"), None);

    let summary = "word ".repeat(20);
    let said = format!(r#"{{"state": "a table", "size": "seven", "cuisine": "{summary}"}}"#);
    assert_eq!(
        doubting(&schema, &said, &doubts)["value"]["cuisine"],
        summary
    );
}

#[test]
fn an_optional_quote_is_a_passage_as_it_stands_or_is_absent() {
    let mut properties = strings(
        "city dish part size",
        json!({ "type": "string", "x-quote": true }),
    );
    // As Pydantic writes it.
    properties["state"] =
        json!({ "anyOf": [{ "type": "string" }, { "type": "null" }], "x-quote": true });
    let said = r#"{"dish": "soup", "city": "osage city", "part": "sage", "state": "Iowa", "size": "seven"}"#;
    let result = doubting(&object(properties, &["state"]), said, &[("size", 0.2)]);
    assert_eq!(
        result["value"],
        json!({ "city": "Osage City", "state": null })
    );
    let quote = json!({ "pointer": "/city", "message": 1, "start": 19, "end": 29 });
    assert_eq!(result["quotes"], json!([quote]));
    let units = Vec::from_iter(TEXT.encode_utf16());
    assert_eq!(String::from_utf16(&units[19..29]).unwrap(), "Osage City");
}

#[test]
fn the_masks_hold_any_other_quote_to_the_conversation() {
    let schema = object(
        json!({ "city": { "type": "string", "x-quote": true } }),
        &["city"],
    );
    let result = Rig::new().run(asking(&schema), r#"{"city": "Osage Town"}"#);
    assert!(
        result["value"]["city"]
            .as_str()
            .unwrap()
            .starts_with("Osage City"),
        "{result}"
    );

    let mut request = asking(&Value::Null);
    request["tools"] = json!([{ "name": "book", "parameters": schema }]);
    let call = r#"<tool_call>[{"name": "book", "arguments": {"city": "a table"}}]</tool_call>"#;
    let result = Rig::new().run(request, call);
    assert_eq!(calls(&result), json!([["book", { "city": "a table" }]]));
    assert_eq!(result["quotes"][0]["pointer"], "/0/arguments/city");

    let line = json!({ "kind": "json_schema", "source": schema, "texts": [] });
    assert_contains(
        &Rig::new().check(&line)["error"].to_string(),
        "needs a conversation",
    );
}

#[test]
fn errors_and_warnings_name_places_in_the_schema_as_it_was_given() {
    let mut rig = Rig::new();
    let broken = object(json!({ "a": { "minLength": "x" } }), &[]);
    assert_contains(&rig.refusal(asking(&broken)), "#/properties/a/minLength");
    let odd = asking(&object(json!({ "a": { "format": "odd" } }), &[]));
    let generation = rig.engine.start(serde_json::from_value(odd).unwrap());
    assert_contains(&generation.unwrap().warnings()[0], "#/properties/a/format");
}

#[test]
fn the_given_start_of_an_answer_stays_as_it_is() {
    let mut request = asking(&object(json!({ "a": { "type": "string" } }), &[]));
    let start = json!({ "role": "assistant", "content": r#"{"own": 1, "a": "# });
    request["messages"].as_array_mut().unwrap().push(start);
    let result = Rig::new().try_run(request, saying(r#""x"}"#, 1)).unwrap();
    assert_eq!(result["value"], json!({ "own": 1, "a": "x" }));
}

fn random_schema(rng: &mut Rng, depth: u32) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 12 }) {
        0 => json!({ "type": "string", "maxLength": 9 }),
        1 => json!({ "type": "string", "x-quote": true }),
        2 => json!({ "type": ["string", "null"], "x-quote": rng.bool() }),
        3 => json!({ "type": "integer" }),
        4 => json!({ "type": ["string", "null"], "enum": ["a"] }),
        5 => {
            json!({ "type": "array", "items": random_schema(rng, depth - 1), "uniqueItems": rng.bool() })
        }
        6 => {
            json!({ ["anyOf", "oneOf"][rng.usize(..2)]: [random_schema(rng, depth - 1), { "type": "null" }] })
        }
        7 => json!({ "$ref": "#/$defs/shared" }),
        _ => {
            let names = ["a", "b/~", "c"];
            let properties = Value::from_iter(names.map(|it| (it, random_schema(rng, depth - 1))));
            let mut schema = object(properties, &names[..rng.usize(..3)]);
            match rng.u8(..8) {
                0 => schema["minProperties"] = json!(2),
                1 => schema["dependentRequired"] = json!({ "a": ["c"] }),
                2 => schema["additionalProperties"] = json!({ "type": "string" }),
                4 => schema["type"] = json!(["object", "array"]),
                3 => schema["not"] = json!({ "$ref": "#/$defs/shared" }),
                _ => {}
            }
            schema
        }
    }
}

#[test]
fn whatever_is_taken_out_of_an_answer_leaves_it_valid() {
    let (mut rig, mut sifted) = (Rig::new(), 0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let members = Value::from_iter(["x", "y", "z"].map(|it| (it, random_schema(&mut rng, 2))));
        let mut schema = object(members, &[]);
        schema["$defs"] =
            json!({ "shared": object(json!({ "a": random_schema(&mut rng, 0) }), &[]) });
        let mut request = asking(&schema);
        request["maxTokens"] = json!(rng.u8(10..70));
        let policy = move |pieces: &Pieces, _: &[u8]| {
            let logit = |piece: &Vec<u8>| match piece.as_slice() {
                b"\"" | b"," | b"a" | b"n" | b"{" | b"[" => 6.0 * rng.f32(),
                _ => 3.0 * rng.f32(),
            };
            pieces.iter().map(logit).collect()
        };
        let result = rig.try_run(request, policy).unwrap();
        let is_valid = jsonschema::is_valid(&schema, &result["value"]);
        assert!(is_valid, "{result} under {schema}");
        for name in ["x", "y", "z"]
            .into_iter()
            .filter(|&it| schema["properties"][it]["x-quote"] == true)
        {
            let quote = result["value"][name].as_str();
            assert!(
                quote.is_none_or(|it| TEXT.contains(it) || "Extract.".contains(it)),
                "{result}"
            );
        }
        sifted += usize::from(result.get("doubted").is_some());
    }
    assert!(sifted >= 10, "only {sifted} answers had a string taken out");
}

#[test]
fn digits_for_a_quoted_number_become_its_word_if_the_conversation_has_that() {
    let quote = json!({ "type": "string", "x-quote": true });
    let mut properties = strings("people tables", quote);
    properties["plain"] = json!({ "type": "string", "x-quote": false });
    let said = r#"{"people": "7", "tables": "1", "plain": "7"}"#;
    let result = doubting(&object(properties, &[]), said, &[]);
    assert_eq!(result["value"], json!({ "people": "seven", "plain": "7" }));
    let quote = json!({ "pointer": "/people", "message": 1, "start": 34, "end": 39 });
    assert_eq!(result["quotes"], json!([quote]));
}
