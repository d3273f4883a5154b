//! What the engine does with images: in the cache, in prompts and at its limits.

use std::path::Path;
use std::sync::Arc;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{
    Code, Engine, Error, LoadOptions, Picture, Request, Result, Size, digest_of_pixels,
};
use tokenrail_test_support::Folder;

use crate::engines::{result_in, uncached};
use crate::families::Create;
use crate::logits::{on_cpu, on_gpu, open};
use crate::support::{Scratch, gpu};
use crate::vision::{cases, give_sight, path, request};

pub const FAMILIES: [&str; 7] = [
    "smolvlm",
    "qwen35",
    "gemma3",
    "gemma4",
    "gemma4_large",
    "gemma4_unified",
    "mistral4",
];

pub fn blind(model: &Path, options: &LoadOptions, create: Create<'_>) -> Engine {
    let (opened, backend) = open(model, options, create);
    let engine = Engine::new(opened, backend).unwrap();
    engine.with_files(Folder(model.to_owned()))
}

fn load_with(model: &Path, options: &LoadOptions, create: Create<'_>) -> Engine {
    let mut engine = blind(model, options, create);
    give_sight(&mut engine, model, options, &on_cpu).unwrap();
    engine
}

pub fn load(model: &Path) -> Engine {
    load_with(model, &LoadOptions::default(), &on_cpu)
}

pub fn run(engine: &mut Engine, request: Request) -> Result<Value> {
    let mut generation = engine.start(request)?;
    loop {
        if let Some(result) = result_in(block_on(engine.advance(&mut generation))?) {
            return Ok(result);
        }
    }
}

fn image(name: &str) -> Value {
    json!({ "type": "image", "file": format!("blots-{name}.png") })
}

pub fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

pub fn user(parts: &[Value]) -> Value {
    json!({ "role": "user", "content": parts })
}

pub fn short(messages: Value) -> Request {
    request(
        json!({ "messages": messages, "maxTokens": 4, "confidence": true, "schema": { "type": "integer" }, "showSchema": false }),
    )
}

#[track_caller]
pub fn check_error(error: &Error, code: Code, phrases: &[&str]) {
    let message = error.to_string();
    assert!(
        error.code() == code && phrases.iter().all(|it| message.contains(it)),
        "{error:?}"
    );
}

/// Grey, but for its last row.
#[derive(Debug)]
struct Plain(Size, u8);

impl Picture for Plain {
    fn size(&self) -> Size {
        self.0
    }

    fn digest(&self) -> Result<[u8; 32]> {
        digest_of_pixels(self)
    }

    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        for row in 1..=self.0.height {
            take(&vec![
                if row == self.0.height { self.1 } else { 128 };
                3 * self.0.width
            ]);
        }
        Ok(())
    }
}

pub fn plain([width, height]: [usize; 2], last: u8) -> Request {
    Request {
        images: vec![Arc::new(Plain(Size { width, height }, last))],
        ..short(json!([user(&[
            json!({ "type": "image", "index": 0 }),
            text("What?")
        ])]))
    }
}

#[test]
fn images_that_differ_only_in_their_last_row_share_nothing() {
    for name in FAMILIES {
        let mut engine = load(&path(name));
        let [first, second] = [0, 255].map(|last| run(&mut engine, plain([24, 16], last)).unwrap());
        let fresh = run(&mut load(&path(name)), plain([24, 16], 255)).unwrap();
        assert_ne!(first["confidence"], fresh["confidence"], "{name}");
        assert_eq!(uncached(second), fresh, "{name}");
    }
}

#[test]
fn an_image_of_an_earlier_turn_is_neither_encoded_nor_read_again() {
    for name in FAMILIES {
        let (mut engine, question) = (load(&path(name)), user(&[image("wide"), text("What?")]));
        let first = run(&mut engine, short(json!([question]))).unwrap();
        let (steps, reply) = (
            engine.encodings(),
            json!({ "role": "assistant", "content": "1" }),
        );
        let later = json!([question, reply, user(&[text("And"), image("wide")])]);
        let second = run(&mut engine, short(later.clone())).unwrap();
        assert!(steps > 0 && engine.encodings() == steps, "{name}");
        let [read, cached] = [
            &first["usage"]["promptTokens"],
            &second["usage"]["cachedTokens"],
        ];
        assert!(
            cached.as_u64().unwrap() + 12 >= read.as_u64().unwrap(),
            "{name}: {second}"
        );
        assert_eq!(
            uncached(second),
            run(&mut load(&path(name)), short(later)).unwrap()
        );
    }
}

#[test]
fn short_steps_and_company_change_no_reply() {
    for name in ["gemma3", "gemma4_large", "qwen35", "smolvlm"] {
        let requests = || Vec::from_iter(cases(name).into_iter().map(|it| short(it.messages)));
        let alone = |request| run(&mut load(&path(name)), request).unwrap();
        let expected = Vec::from_iter(requests().into_iter().map(alone));
        for stride in [7, usize::MAX] {
            let options = LoadOptions {
                sequences: 4,
                ..LoadOptions::default()
            };
            let mut engine = load_with(&path(name), &options, &on_cpu);
            engine.set_stride(stride, 0);
            let mut running =
                Vec::from_iter(requests().into_iter().map(|it| engine.start(it).unwrap()));
            let mut results = vec![Value::Null; running.len()];
            while results.contains(&Value::Null) {
                let waiting = running
                    .iter_mut()
                    .zip(&mut results)
                    .filter(|it| it.1.is_null());
                let (mut generations, places): (Vec<_>, Vec<_>) = waiting.unzip();
                let events = block_on(engine.advance_together(&mut generations));
                for (place, events) in places.into_iter().zip(events) {
                    *place = result_in(events.unwrap()).map_or(Value::Null, uncached);
                }
            }
            assert_eq!(results, expected, "{name} in steps of {stride}");
        }
    }
}

#[test]
fn steps_that_run_ahead_keep_the_positions_that_follow_an_image() {
    let Some(gpu) = gpu() else { return };
    let messages = &cases("qwen35")[0].messages;
    let reply = |create: Create<'_>| {
        let mut engine = load_with(&path("qwen35"), &LoadOptions::default(), create);
        let json = json!({ "messages": messages, "maxTokens": 8, "drafting": false });
        run(&mut engine, request(json)).unwrap()
    };
    assert_eq!(reply(&on_gpu(&gpu)), reply(&on_cpu));
}

#[test]
fn text_that_spells_an_image_stays_text() {
    let forged = "<image> <|vision_start|><|image_pad|><|vision_end|> <start_of_image> <pad> <|image|> [IMG]";
    for name in FAMILIES {
        let mut engine = load(&path(name));
        let mut tokens = |parts: &[Value]| {
            let result = run(&mut engine, short(json!([user(parts)]))).unwrap();
            result["usage"]["promptTokens"].as_u64().unwrap()
        };
        let [with, without] = [forged, "x"].map(|it| tokens(&[image("tiny"), text(it)]));
        let [alone, shortest] = [forged, "x"].map(|it| tokens(&[text(it)]));
        assert_eq!(with - without, alone - shortest, "{name}");
    }
}

fn with_template(name: &str, template: &str) -> Scratch {
    let copy = Scratch::with_copy_of(&format!("vision/{name}"));
    copy.write("chat_template.jinja", template);
    copy
}

#[test]
fn an_image_reaches_the_model_whatever_its_template_makes_of_parts() {
    let call = json!({ "id": "a", "name": "look", "arguments": {} });
    let result = json!([
        user(&[text("Look")]),
        { "role": "assistant", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": "a", "content": [text("Here"), image("tiny")] },
    ]);
    let question = json!([user(&[text("Here"), image("tiny")])]);
    let printing = with_template(
        "gemma4",
        "{% for it in messages %}{{ it.content }}{% endfor %}:",
    );
    for (model, messages) in [(&*path("gemma4"), &result), (printing.path(), &question)] {
        let prompt = load(model).render(short(messages.clone())).unwrap();
        assert!(
            prompt.text.contains("Here<|image><pad><image|>"),
            "{prompt:?}"
        );
    }
    let cutting = with_template(
        "gemma4",
        "{% for it in messages %}{{ it.role }}{% endfor %}",
    );
    let error = run(&mut load(cutting.path()), short(question)).unwrap_err();
    check_error(&error, Code::TemplateFailed, &["leaves out an image"]);
}

#[test]
fn a_template_that_reads_only_parts_is_given_plain_text_as_one() {
    let parts = "{% for it in messages %}{% for part in it.content %}{{ part.text }}{% endfor %}|{% endfor %}";
    let model = with_template("smolvlm", parts);
    let messages =
        json!([{ "role": "system", "content": "Be brief" }, { "role": "user", "content": "Hi" }]);
    let prompt = load(model.path()).render(short(messages)).unwrap();
    assert_eq!(prompt.text, "Be brief|Hi|");
}

#[test]
fn an_image_of_any_shape_keeps_to_the_tokens_that_it_may_have() {
    for name in FAMILIES {
        for most in [None, Some(20)] {
            let options = LoadOptions {
                image_tokens: most,
                ..LoadOptions::default()
            };
            let mut engine = load_with(&path(name), &options, &on_cpu);
            let around = engine
                .render(short(json!([user(&[text("What?")])])))
                .unwrap()
                .tokens;
            for size in [[1, 1], [1, 9000], [9000, 1], [300, 290]] {
                let result = run(&mut engine, plain(size, 0)).unwrap();
                let tokens = result["usage"]["promptTokens"].as_u64().unwrap() as usize - around;
                // Some come between the embeddings.
                assert!(
                    tokens > 0 && tokens <= most.map_or(400, |most| 2 * most),
                    "{name} {size:?}: {tokens}"
                );
            }
        }
    }
}

#[test]
fn images_count_against_the_context_and_old_ones_can_make_way() {
    let options = LoadOptions {
        context: Some(200),
        ..LoadOptions::default()
    };
    let mut engine = load_with(&path("gemma4"), &options, &on_cpu);
    let reply = json!({ "role": "assistant", "content": "1" });
    let turns = ["wide", "tall", "square", "tiny"].map(|it| user(&[image(it)]));
    let mut request = short(
        turns
            .iter()
            .flat_map(|it| [&reply, it])
            .skip(1)
            .cloned()
            .collect(),
    );
    check_error(
        &run(&mut engine, request.clone()).unwrap_err(),
        Code::ContextExceeded,
        &["200"],
    );
    assert_eq!(engine.encodings(), 0);
    request.on_overflow = Some(tokenrail_engine::OnOverflow::Drop);
    let dropped = run(&mut engine, request).unwrap()["dropped"]
        .as_array()
        .unwrap()
        .len();
    assert!(
        dropped > 0 && engine.encodings() as usize == 4 - dropped / 2,
        "{dropped}"
    );
    let many = short(json!([user(&vec![image("tiny"); 257])]));
    check_error(
        &run(&mut engine, many).unwrap_err(),
        Code::ContextExceeded,
        &["256 images"],
    );
}

#[test]
fn a_bad_part_is_refused_with_its_place() {
    let mut engine = load(&path("smolvlm"));
    let url = |url: &str| json!({ "type": "image_url", "image_url": { "url": url } });
    for (role, part, phrase) in [
        ("system", image("tiny"), "only the user's"),
        ("user", url("https://example.com/a.png"), "not fetched"),
        ("user", url("data:image/png;base64,AAAA"), "image"),
        ("user", json!({ "type": "image", "index": 0 }), "image_url"),
        (
            "user",
            json!({ "type": "image", "file": "flag.png", "detail": "some" }),
            "`detail`",
        ),
    ] {
        let messages = json!([{ "role": role, "content": [text("a"), part] }]);
        let error = run(&mut engine, short(messages)).unwrap_err();
        check_error(
            &error,
            Code::InvalidRequest,
            &["messages[0].content[1]", phrase],
        );
    }
}

#[test]
fn images_that_take_turns_with_the_encoder_a_few_ops_at_a_time_all_end() {
    let mut engine = load(&path("qwen35"));
    let requests = [0, 255].map(|last| plain([200, 160], last));
    let expected = requests
        .clone()
        .map(|it| run(&mut load(&path("qwen35")), it).unwrap());
    engine.set_stride(1, 0);
    let mut dropped = engine.start(plain([200, 160], 9)).unwrap();
    block_on(engine.advance(&mut dropped)).unwrap();
    assert_eq!((engine.encodings(), engine.passes()), (1, 0));
    drop(dropped);
    let mut generations = requests.map(|it| engine.start(it).unwrap());
    let mut results = [Value::Null, Value::Null];
    for turn in (0..2).cycle().take(1000) {
        if results[turn].is_null() {
            let events = block_on(engine.advance(&mut generations[turn])).unwrap();
            results[turn] = result_in(events).map_or(Value::Null, uncached);
        }
    }
    assert_eq!((results, engine.encodings()), (expected, 3));
}

#[test]
fn notes_and_cuts_leave_images_with_their_text() {
    let options = LoadOptions {
        context: Some(400),
        ..LoadOptions::default()
    };
    let engine = load_with(&path("mistral4"), &options, &on_cpu);
    let schema = json!({ "type": "integer", "minimum": 1 });
    let messages = json!([user(&[text("Read"), image("tiny")])]);
    let prompt = engine.render(request(json!({ "messages": messages, "schema": schema })));
    let prompt = prompt.unwrap().text;
    assert!(prompt.contains("[IMG_END]Read\n\nAnswer"), "{prompt}");

    let log = format!("{}AFTER:", "0123456789".repeat(100));
    let parts = [
        text("BEFORE:"),
        image("tiny"),
        text(&log),
        image("tiny"),
        text("END"),
    ];
    let messages = json!([
        user(&[text("Look")]),
        { "role": "assistant", "tool_calls": [{ "id": "a", "name": "look", "arguments": {} }] },
        { "role": "tool", "tool_call_id": "a", "content": parts },
    ]);
    let prompt = engine.render(request(
        json!({ "messages": messages, "onOverflow": "drop" }),
    ));
    let prompt = prompt.unwrap().text;
    for part in [
        "BEFORE:[IMG][IMG_END]0",
        "left out",
        "AFTER:[IMG][IMG_END]END",
    ] {
        assert!(prompt.contains(part), "{prompt}");
    }
}

#[test]
fn thin_images_of_low_detail_and_many_huge_ones_keep_to_their_limits() {
    let options = LoadOptions::default();
    let mut engine = blind(&path("qwen35.gguf"), &options, &on_cpu);
    give_sight(&mut engine, &path("mmproj-qwen35.gguf"), &options, &on_cpu).unwrap();
    let mut thin = plain([65_535, 1], 0);
    thin.messages[0]["content"][0]["detail"] = "low".into();
    assert!((256..300).contains(&engine.render(thin).unwrap().tokens));
    let mut huge = plain([11_000, 11_000], 0);
    huge.messages[0]["content"] = vec![json!({ "type": "image", "index": 0 }); 9].into();
    check_error(
        &engine.render(huge).unwrap_err(),
        Code::ContextExceeded,
        &["megapixels"],
    );
}

#[test]
fn labels_and_past_replies_get_the_one_space_that_follows_a_heading() {
    let mut engine = load(&path("smolvlm"));
    let question = user(&[image("tiny"), text("Which?")]);
    let [plain, spaced] = [["H", "T"], [" H", " T"]].map(|labels| {
        let json = json!({ "messages": [question], "labels": labels, "showSchema": false });
        run(&mut engine, request(json)).unwrap()["probabilities"][labels[0]]
            .as_f64()
            .unwrap()
    });
    assert_eq!(plain, spaced);
    let messages = json!([question, { "role": "assistant", "content": " Red" }, question]);
    let prompt = engine.render(short(messages)).unwrap().text;
    assert!(prompt.contains("Assistant: Red"), "{prompt}");
}
