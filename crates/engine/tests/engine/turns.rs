//! An agent's turns: the next prompt goes on from the last one and its reply.

use serde_json::{Value, json};
use tokenrail_test_support::Data;

use crate::script::{Rig, assert_contains, calls, saying, tools};

/// Each writes a past reply with the layout of a family's own template.
const QWEN: &str = "{# <tool_call> <function= <parameter= #}{% for m in messages %}\
    {% if m.role == 'system' and not loop.first %}{{ raise_exception('Late') }}{% endif %}\
    ({{ m.role }}){% if m.role == 'assistant' %}\
    {{ '<think>\\n' + m.reasoning_content | trim + '\\n</think>\\n\\n' }}{% endif %}\
    {{ m.content | trim }}{% for c in m.tool_calls %}{{ '\\n\\n' if m.content }}\
    {{ '<tool_call>\\n<function=' + c.function.name + '>\\n</function>\\n</tool_call>' }}\
    {% endfor %}{% endfor %}{{ '(assistant)<think>\\n' }}";
const GEMMA: &str = "{# <|\"|> #}{{ '<|think|>' if enable_thinking }}{% for m in messages %}\
    {% if m.role == 'user' %}{{ m.content }}(model){% elif m.role == 'assistant' %}\
    {{ '<|channel>thought\\n' + m.reasoning + '\\n<channel|>' if m.reasoning }}\
    <|tool_call>call:{{ m.tool_calls[0].function.name }}{}<tool_call|>\
    ({{ loop.nextitem.content }}){{ m.content + '<turn|>' if m.content }}{% endif %}{% endfor %}";
const MISTRAL: &str = "{% if reasoning_effort | default('none') not in ['none', 'high'] %}\
    {{ raise_exception('Effort') }}{% endif %}({{ reasoning_effort }}){% for m in messages %}\
    {% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}\
    {{ part.text if part.type == 'text' else '[THINK]' + part.thinking + '[/THINK]' }}\
    {% endfor %}{% endif %}{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{}\
    {% endfor %}{% endfor %}";

/// A family's markers, and a reply in which it thinks, speaks and calls.
type Family = (&'static [&'static str], &'static str);
const QWEN_3: Family = (
    &["<think>", "</think>"],
    "<think>\nHm.\n</think>\n\nWait.\n<tool_call>\n{\"name\": \"ping\", \"arguments\": {}}\n</tool_call>",
);
const QWEN_3_5: Family = (
    &["<think>", "</think>"],
    "Hm.\n</think>\n\nWait.\n\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
);
const GEMMA_4: Family = (
    &["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"],
    "<|channel>thought\nHm.\n<channel|><|tool_call>call:ping{}<tool_call|>",
);
const MISTRAL_4: Family = (
    &["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"],
    "[THINK]Hm.\n[/THINK]Wait.[TOOL_CALLS]ping[ARGS]{}",
);

fn question() -> Value {
    json!({ "messages": [{ "role": "user", "content": "Go." }], "tools": [tools()[2]],
            "reasoningBudget": 99 })
}

/// Adds a reply and the result of its call to a request.
fn answer(request: &mut Value, reply: &Value) {
    let messages = request["messages"].as_array_mut().unwrap();
    messages.extend([
        json!({ "role": "assistant", "content": reply["text"], "reasoning": reply["reasoning"],
                "tool_calls": reply["toolCalls"] }),
        json!({ "role": "tool", "tool_call_id": reply["toolCalls"][0]["id"], "content": "pong" }),
    ]);
}

fn assert_turns_go_on(template: &str, (markers, said): Family) {
    let (mut rig, mut request) = (Rig::with_markers(template, markers), question());
    let mut so_far = String::new();
    for _ in 0..3 {
        let reply = rig.try_run(request.clone(), saying(said, usize::MAX));
        let (reply, prompt) = (reply.unwrap(), rig.prompt());
        assert_eq!(calls(&reply), json!([["ping", {}]]), "{reply}");
        assert_eq!(reply["reasoning"].as_str().unwrap().trim(), "Hm.");
        assert_eq!(prompt.get(..so_far.len()), Some(so_far.as_str()));
        so_far = prompt + said;
        answer(&mut request, &reply);
    }
}

#[test]
fn a_reply_comes_back_as_it_was_written() {
    assert_turns_go_on(QWEN, QWEN_3_5);
    assert_turns_go_on(GEMMA, GEMMA_4);
    assert_turns_go_on(MISTRAL, MISTRAL_4);
}

#[test]
fn so_it_does_in_real_templates() {
    let Some(data) = Data::provided() else { return };
    for (name, family) in [
        ("Qwen-Qwen3-0.6B", QWEN_3),
        ("Qwen3.5-4B", QWEN_3_5),
        ("google-gemma-4-31B-it", GEMMA_4),
        ("mistralai-Ministral-3-14B-Reasoning-2512", MISTRAL_4),
    ] {
        assert_turns_go_on(&data.template(&format!("{name}.jinja")), family);
    }
}

/// Each choice finds in the cache all that the last one read, but for the end of the last message.
fn assert_choices_share(mut rig: Rig) {
    let mut request = question();
    request["tools"] = tools();
    request["maxTokens"] = 150.into();
    for _ in 0..2 {
        let auto = rig.render(request.clone());
        rig.try_run(request.clone(), saying("", 1)).unwrap();
        let said = if auto.contains("pong") { "pong" } else { "Go." };
        let (start, end) = auto.split_at(auto.rfind(said).unwrap() + said.len());
        let tokens = rig.prompt_tokens().len();
        for choice in ["none", "required", "ping", "auto"] {
            request["toolChoice"] = choice.into();
            let result = rig.try_run(request.clone(), saying("", 1)).unwrap();
            let prompt = rig.render(request.clone());
            assert!(
                prompt.starts_with(start) && prompt.ends_with(end),
                "{prompt}"
            );
            assert_eq!(prompt == auto, choice != "none");
            let cached = result["usage"]["cachedTokens"].as_u64().unwrap() as usize;
            assert!(cached + end.len() + 1 >= tokens, "{choice}: {result}");
        }
        let calls = json!([{ "id": "abcDEF123", "name": "ping" }]);
        answer(&mut request, &json!({ "toolCalls": calls }));
    }
}

#[test]
fn the_tool_choice_leaves_the_prompts_start_alone() {
    assert_choices_share(Rig::new());
    let Some(data) = Data::provided() else { return };
    for (name, (markers, _)) in [
        ("Qwen-Qwen3-0.6B", QWEN_3),
        ("Qwen3.5-4B", QWEN_3_5),
        ("google-gemma-4-31B-it", GEMMA_4),
        ("mistralai-Ministral-3-14B-Reasoning-2512", MISTRAL_4),
    ] {
        let template = data.template(&format!("{name}.jinja"));
        assert_choices_share(Rig::with_markers(&template, markers));
    }
}

#[test]
fn a_budget_turns_reasoning_on_or_off_by_the_templates_own_switch() {
    for (template, budget, prompt) in [
        (GEMMA, json!(null), "Go.(model)"),
        (GEMMA, json!(0), "Go.(model)"),
        (GEMMA, json!(9), "<|think|>Go.(model)"),
        (MISTRAL, json!(null), "()Go."),
        (MISTRAL, json!(0), "(none)Go."),
        (MISTRAL, json!(9), "(high)Go."),
    ] {
        let mut rig = Rig::with_template(template);
        rig.run(json!({ "reasoningBudget": budget }), "Hi");
        assert_eq!(rig.prompt(), prompt);
    }
}

#[test]
fn a_labelled_block_may_be_opened_on_no_budget_and_is_closed_at_once() {
    let mut rig = Rig::with_markers(GEMMA, GEMMA_4.0);
    let model = saying("<|channel>thought\n<channel|>Hi", usize::MAX);
    let result = rig.try_run(json!({ "reasoningBudget": 0 }), model).unwrap();
    assert_eq!([&result["reasoning"], &result["text"]], ["", "Hi"]);
}

#[test]
fn the_templates_line_breaks_surround_the_closing_tag_whoever_writes_it() {
    // The model can only go on with its text if the engine writes what it would have.
    let mut rig = Rig::with_markers(QWEN, QWEN_3_5.0);
    for budget in [1, 99] {
        let request = json!({ "regex": "no|yes", "reasoningBudget": budget });
        let result = rig
            .try_run(request, saying("?\n</think>\n\nyes", 8))
            .unwrap();
        assert_eq!(result["text"], "yes", "{result}");
    }
}

#[test]
fn text_beside_a_call_does_not_end_the_models_turn() {
    let (mut rig, mut request) = (Rig::with_markers(GEMMA, GEMMA_4.0), question());
    let reply = rig.run(request.clone(), "Wait.<|tool_call>call:ping{}<tool_call|>");
    answer(&mut request, &reply);
    rig.run(request, "Hi");
    let turn = "thought\nWait.\n<channel|><|tool_call>call:ping{}<tool_call|>(pong)";
    assert!(rig.prompt().ends_with(turn), "{}", rig.prompt());
}

#[test]
fn a_conversation_that_the_template_refuses_is_rearranged() {
    let roles = ["system", "developer", "user", "system", "user"].into_iter();
    let message = |(role, text): (&str, char)| json!({ "role": role, "content": text });
    let messages: Vec<_> = roles.zip('a'..).map(message).collect();
    let mut rig = Rig::with_template(QWEN);
    rig.run(json!({ "messages": messages }), "</think>Hi");
    assert_contains(&rig.prompt(), "(system)a\n\nb(user)c\n\nd\n\ne(assistant)");
}

#[test]
fn another_servers_ids_are_made_to_fit_a_template_that_insists_on_nine_characters() {
    let mut rig = Rig::with_template(
        "{# [TOOL_CALLS] #}{% for m in messages %}{% for c in m.tool_calls %}{{ c.id }} \
         {% endfor %}{{ m.tool_call_id }}{% endfor %}",
    );
    let mut request = question();
    let call = |id| json!({ "id": id, "name": "ping" });
    let calls = ["toolu_01A", "call_2", "abcDEF123"].map(call);
    answer(&mut request, &json!({ "toolCalls": calls }));
    rig.run(request, "Hi");
    let prompt = rig.prompt();
    let ids: Vec<_> = prompt.split(' ').collect();
    let is_plain = |id: &&str| id.len() == 9 && id.chars().all(char::is_alphanumeric);
    assert!(ids.iter().all(is_plain) && ids[0] != ids[1], "{prompt}");
    assert_eq!(ids[2..], ["abcDEF123", ids[0]]);
}
