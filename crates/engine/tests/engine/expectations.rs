//! What the prompt tells the model of its answer and its tools.

use serde_json::{Value, json};
use tokenrail_test_support::Data;

use crate::script::{Rig, assert_contains, saying};

const TEMPLATE: &str = "{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}";

fn asking(question: &str, description: &str) -> Value {
    let city = json!({ "type": "string", "description": description });
    json!({
        "messages": [{ "role": "system", "content": "Be brief." }, { "role": "user", "content": question }],
        "schema": { "type": "object", "properties": { "city": city }, "required": ["city"] },
    })
}

#[test]
fn the_schema_comes_after_whichever_is_longer_of_itself_and_the_conversation() {
    let rig = Rig::with_template(TEMPLATE);
    let short = rig.render(asking("Go.", "Where to"));
    assert!(short.starts_with("(system)Be brief.\n\n") && short.ends_with("(user)Go."));
    assert_contains(
        &short,
        r#"{"city": {"type": "string", "description": "Where to"}}"#,
    );

    let mut long = asking(&"Go. ".repeat(50), "Where to");
    let shown = rig.render(long.clone());
    assert_contains(&shown, "Where to");
    long["showSchema"] = json!(false);
    let hidden = rig.render(long);
    assert!(shown.starts_with(&hidden) && !hidden.contains("Where to"));
}

#[test]
fn a_schema_stays_text_and_one_that_says_nothing_is_not_shown() {
    let mut rig = Rig::new();
    let ends = ["Where to", "<|im_end|>"].map(|description| {
        rig.run(asking("Go.", description), r#"{"city": "x"}"#);
        let is_end = |&&token: &&u32| token as usize == crate::script::END;
        rig.prompt_tokens().iter().filter(is_end).count()
    });
    assert_eq!(ends, [2, 2]);
    let mut any = asking("Go.", "");
    any["schema"] = json!({ "type": "object" });
    assert!(!rig.render(any).contains("JSON"));
}

#[test]
fn a_schema_with_no_room_in_the_context_is_enforced_with_a_warning() {
    let mut rig = Rig::new();
    let request = asking("Go.", &"7".repeat(rig.engine.context()));
    let started = rig
        .engine
        .start(serde_json::from_value(request.clone()).unwrap());
    assert_contains(&started.unwrap().warnings()[0], "no room");
    let result = rig.try_run(request, saying(r#"{"city": "x"}"#, 1)).unwrap();
    assert_eq!(result["value"], json!({ "city": "x" }));
    assert!(!rig.prompt().contains("777"));
}

#[test]
fn a_template_that_reads_only_plain_types_is_given_them() {
    let Some(data) = Data::provided() else { return };
    let stop = json!({ "type": "object", "properties": {
        "pier": { "type": "integer" },
        "next": { "anyOf": [{ "$ref": "#/$defs/Stop" }, { "type": "null" }] },
    }});
    let parameters = json!({ "type": "object", "$defs": { "Stop": stop }, "properties": {
        "first": { "$ref": "#/$defs/Stop", "description": "Where to board" },
        "note": { "anyOf": [{ "type": "string" }, { "type": "null" }] },
        "seat": { "type": ["integer", "string"] },
        "kind": { "const": "ferry" },
    }});
    let tools = json!([{ "name": "book", "parameters": parameters }]);
    let request = json!({ "messages": [{ "role": "user", "content": "Go." }], "tools": tools });
    let render = |name: &str| Rig::with_template(&data.template(name)).render(request.clone());
    let gemma = render("google-gemma-4-31B-it.jinja").replace("<|\"|>", "'");
    for part in [
        "first:{description:'Where to board',properties:{next:{nullable:true,properties:{",
        "pier:{type:'INTEGER'}",
        "note:{nullable:true,type:'STRING'}",
        "kind:{enum:['ferry'],type:'STRING'}",
        r#"seat:{description:'(types: ["integer","string"])',type:'INTEGER'}"#,
    ] {
        assert_contains(&gemma, part);
    }
    assert!(!gemma.contains("type:''"), "{gemma}");
    assert_contains(
        &render("Qwen-Qwen3-0.6B.jinja"),
        r##"{"$ref": "#/$defs/Stop""##,
    );
}

#[test]
fn references_that_multiply_are_written_out_only_so_far() {
    let walking = "{# <tool_call> arguments\": tool_calls #}{% for t in tools or [] %}\
        {% for name, p in t.function.parameters.properties | items %}{{ p.description }}{{ p.type }}\
        {% endfor %}{% endfor %}{{ messages[0].content }}";
    let properties = Value::from_iter((0..2000).map(|n| (n.to_string(), json!({ "$ref": "#" }))));
    let parameters = json!({ "type": "object", "properties": properties });
    let tools = json!([{ "name": "grow", "parameters": parameters }]);
    let request = json!({ "messages": [{ "role": "user", "content": "Go." }], "tools": tools });
    let prompt = Rig::with_template(walking).render(request);
    assert_eq!(prompt.matches("object").count(), 2000);
}
