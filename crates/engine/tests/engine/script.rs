//! A back end whose logits come from a function, and helpers to run requests on it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{
    Backend, Checker, Engine, Event, Files, LoadOptions, Model, Outcome, Request, Result, Source,
    Step, Text,
};
use tokenrail_plan::{
    BufferId, Chooser, Keeper, LocalFuture, Probe, Rounding, RowSource, Traits, WeightId,
};
use tokenrail_test_support::fixture;

pub const END: usize = 2;
/// What a policy is given as the reply after a prompt that is shorter than the request's.
pub const UNASKED: &str = "(no question)";

/// The fixture's files, some of them replaced.
struct Folder(HashMap<String, Vec<u8>>);

impl Folder {
    fn with(replaced: &HashMap<String, String>) -> Self {
        let entries = std::fs::read_dir(fixture("tiny-llama"))
            .unwrap()
            .map(|entry| {
                let entry = entry.unwrap();
                let name = entry.file_name().into_string().unwrap();
                (name, std::fs::read(entry.path()).unwrap())
            });
        let changes = replaced
            .iter()
            .map(|(name, text)| (name.clone(), text.clone().into()));
        Self(entries.chain(changes).collect())
    }
}

impl Files for Folder {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.0.get(name).map(|bytes| bytes.len() as u64))
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.0[name][offset as usize..][..into.len()]);
        Ok(())
    }
}

/// Each token's bytes, or a control token's name.
pub type Pieces = [Vec<u8>];
/// From the tokens and the reply so far to the logits.
type Policy = Box<dyn FnMut(&Pieces, &[u8]) -> Vec<f32>>;

struct State {
    pieces: Vec<Vec<u8>>,
    policy: Policy,
    /// What the cache holds.
    slots: Vec<u32>,
    reply_start: usize,
    rows_run: usize,
    steps_run: usize,
}

impl State {
    fn text(&self, tokens: &[u32]) -> Vec<u8> {
        let pieces = tokens.iter().map(|&id| &self.pieces[id as usize]);
        pieces.flatten().copied().collect()
    }
}

struct Scripted(Rc<RefCell<State>>, Vec<f32>);

impl Backend for Scripted {
    fn traits(&self) -> Traits {
        Traits {
            rounding: Rounding::None,
            rewind: None,
        }
    }

    fn read_on_demand(&mut self, _: WeightId, _: RowSource) -> bool {
        false
    }

    fn write_rows(&mut self, _: BufferId, _: &[f32]) -> Result<()> {
        Ok(())
    }

    fn keeper(&mut self) -> Option<&mut dyn Keeper> {
        None
    }

    fn chooser(&mut self) -> Option<&mut dyn Chooser> {
        None
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        None
    }

    fn write_weight(&mut self, _: WeightId, _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, step: Step<'_>) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        for row in step.rows {
            assert!(row.slot() <= state.slots.len(), "a gap in the cache");
            state.slots.truncate(row.slot());
            state.slots.push(row.token);
        }
        state.rows_run += step.rows.len();
        self.1.clear();
        state.steps_run += 1;
        for &output in step.outputs {
            let end = step.rows[output as usize].slot() + 1;
            let reply = state.slots.get(state.reply_start..end);
            let reply = reply.map_or(UNASKED.into(), |tokens| state.text(tokens));
            self.1.extend((state.policy)(&state.pieces, &reply));
        }
        // Each logit that is said not to matter becomes the largest.
        let width = state.pieces.len();
        for (logits, mask) in self.1.chunks_mut(width).zip((step.wanted)()) {
            let Some(mask) = mask else { continue };
            for id in (0..width).filter(|id| mask[id / 32] >> (id % 32) & 1 == 0) {
                logits[id] = 1e9;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async { Ok(self.1.as_slice()) })
    }
}

pub struct Rig {
    pub engine: Engine,
    /// The files that differ from the fixture's.
    pub replaced: HashMap<String, String>,
    /// Those of every request so far.
    pub notes: Vec<tokenrail_engine::TokenNote>,
    state: Rc<RefCell<State>>,
}

impl Rig {
    pub fn new() -> Self {
        Self::with_files([])
    }

    pub fn with_template(template: &str) -> Self {
        Self::with_files([("chat_template.jinja", template.to_owned())])
    }

    /// The tokenizer's last tokens, which no merge needs, give way to these control tokens.
    pub fn with_markers(template: &str, markers: &[&str]) -> Self {
        let tokenizer = std::fs::read(fixture("tiny-llama/tokenizer.json")).unwrap();
        let mut tokenizer: Value = serde_json::from_slice(&tokenizer).unwrap();
        for marker in markers {
            let merge = tokenizer["model"]["merges"].as_array_mut().unwrap().pop();
            let merge: Vec<String> = serde_json::from_value(merge.unwrap()).unwrap();
            let vocabulary = tokenizer["model"]["vocab"].as_object_mut().unwrap();
            let id = vocabulary.remove(&merge.concat()).unwrap();
            vocabulary.insert((*marker).to_owned(), id.clone());
            let mut added = tokenizer["added_tokens"][0].clone();
            (added["id"], added["content"]) = (id, json!(marker));
            tokenizer["added_tokens"]
                .as_array_mut()
                .unwrap()
                .push(added);
        }
        Self::with_files([
            ("chat_template.jinja", template.to_owned()),
            ("tokenizer.json", tokenizer.to_string()),
        ])
    }

    pub fn with_files<const N: usize>(replaced: [(&str, String); N]) -> Self {
        let replaced = HashMap::from(replaced.map(|(name, text)| (name.to_owned(), text)));
        let mut files = Folder::with(&replaced);
        let options = LoadOptions::default();
        let model = block_on(Model::open(&mut files, &Source::Folder, &options)).unwrap();
        let tokenizer = &model.text().tokenizer;
        let piece = |id| match tokenizer.token_bytes(id) {
            Some(bytes) => bytes.to_vec(),
            None => tokenizer.token_text(id).unwrap_or_default().into_bytes(),
        };
        let state = Rc::new(RefCell::new(State {
            pieces: (0..model.plan().tokens as u32).map(piece).collect(),
            policy: Box::new(saying("", 1)),
            slots: Vec::new(),
            reply_start: 0,
            rows_run: 0,
            steps_run: 0,
        }));
        let backend = Box::new(Scripted(Rc::clone(&state), Vec::new()));
        let engine = Engine::new(model, backend).unwrap();
        Self {
            engine,
            replaced,
            notes: Vec::new(),
            state,
        }
    }

    /// Runs a request, to which a question is added if it has none. Checks that the streamed
    /// events add up to the result, and gives that as JSON.
    pub fn try_run(
        &mut self,
        mut request: Value,
        policy: impl FnMut(&Pieces, &[u8]) -> Vec<f32> + 'static,
    ) -> Result<Value> {
        if request.get("messages").or(request.get("prompt")).is_none() {
            request["messages"] = json!([{ "role": "user", "content": "Go." }]);
        }
        Ok(serde_json::to_value(self.try_outcome(&request, policy)?).unwrap())
    }

    pub fn try_outcome(
        &mut self,
        request: &Value,
        policy: impl FnMut(&Pieces, &[u8]) -> Vec<f32> + 'static,
    ) -> Result<Outcome> {
        {
            let mut state = self.state.borrow_mut();
            (state.policy, state.rows_run, state.steps_run) = (Box::new(policy), 0, 0);
        }
        let request = Request::from_json(&request.to_string())?;
        let mut generation = self.engine.start(request)?;
        self.state.borrow_mut().reply_start = generation.usage().prompt_tokens;
        let (mut text, mut reasoning, mut arguments) = (String::new(), String::new(), Vec::new());
        loop {
            for event in block_on(self.engine.advance(&mut generation))? {
                match event {
                    Event::Text { text: more } => text += &more,
                    Event::Reasoning { text } => reasoning += &text,
                    Event::ToolCall {
                        index,
                        id,
                        name,
                        arguments: more,
                    } => {
                        arguments.extend(id.zip(name).map(|(id, name)| (id, name, String::new())));
                        arguments[index].2 += &more;
                    }
                    Event::Token(note) => self.notes.push(note),
                    Event::Result { result } => {
                        assert_eq!([&text, &reasoning], [&result.text, &result.reasoning]);
                        for call in &result.tool_calls {
                            let json = call.arguments.get().to_owned();
                            assert!(arguments.contains(&(
                                call.id.clone(),
                                call.name.clone(),
                                json
                            )));
                        }
                        // Only the end of a loop of calls shows which of them to keep apart.
                        let kept = result.tool_calls.len() + result.forced_calls.len();
                        let has_looped = arguments.len() > kept;
                        for (id, _, json) in arguments.iter().filter(|_| !has_looped) {
                            let is_withheld = result.forced_calls.iter().any(|c| c.id == *id);
                            assert!(!is_withheld || serde_json::from_str::<Value>(json).is_err());
                        }
                        return Ok(result);
                    }
                }
            }
        }
    }

    /// The result when the model wants to say `text`, which has to be the same however the text is
    /// split into tokens.
    #[track_caller]
    pub fn run(&mut self, request: Value, text: &str) -> Value {
        let [bytewise, mut result] = [1, usize::MAX].map(|longest| {
            self.try_run(request.clone(), saying(text, longest))
                .unwrap()
        });
        let usage = std::mem::replace(&mut result["usage"], bytewise["usage"].clone());
        assert_eq!(result, bytewise);
        result["usage"] = usage;
        result
    }

    /// The code and message with which a request is refused.
    #[track_caller]
    pub fn refusal(&mut self, request: Value) -> String {
        let error = self.try_run(request, saying("", 1)).unwrap_err();
        assert_eq!(self.rows_run(), 0, "refused only after prefill");
        format!("{}: {error}", error.code().as_str())
    }

    /// What `tokenrail match` answers with this model's tokens.
    pub fn check(&self, line: &Value) -> Value {
        let text = block_on(Text::open(
            &mut Folder::with(&self.replaced),
            &Source::Folder,
        ));
        let checker = Checker::new(Some(text.unwrap())).unwrap();
        serde_json::from_str(&checker.check_line(&line.to_string())).unwrap()
    }

    /// The text of a request's prompt.
    #[track_caller]
    pub fn render(&self, request: Value) -> String {
        let request = Request::from_json(&request.to_string()).unwrap();
        self.engine.render(request).unwrap().text
    }

    pub fn pieces(&self) -> Vec<Vec<u8>> {
        self.state.borrow().pieces.clone()
    }

    /// The last request's prompt as text.
    pub fn prompt(&self) -> String {
        String::from_utf8(self.state.borrow().text(&self.prompt_tokens())).unwrap()
    }

    pub fn prompt_tokens(&self) -> Vec<u32> {
        let state = self.state.borrow();
        state.slots[..state.reply_start].to_vec()
    }

    /// How many tokens the last request ran through the model.
    pub fn rows_run(&self) -> usize {
        self.state.borrow().rows_run
    }

    /// How many forward passes that took.
    pub fn steps_run(&self) -> usize {
        self.state.borrow().steps_run
    }
}

/// A model that wants to say `text` in tokens of at most `longest` bytes, and then end. Pushed off
/// its text, it wants to close whatever is open.
pub fn saying(text: &str, longest: usize) -> impl FnMut(&Pieces, &[u8]) -> Vec<f32> + use<> {
    let text = text.as_bytes().to_vec();
    move |pieces, reply| {
        let rest = text.strip_prefix(reply).unwrap_or_default();
        let logit = |piece: &Vec<u8>| match piece.as_slice() {
            [] => -9.0,
            _ if piece.len() <= longest && rest.starts_with(piece) => 10.0 + piece.len() as f32,
            b"]" | b"}" => 3.0,
            b"\"" => 4.0,
            [b'!'..=b'~'] => 1.0,
            _ => 0.0,
        };
        let mut logits: Vec<f32> = pieces.iter().map(logit).collect();
        logits[END] = 5.0;
        logits
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub fn tools() -> Value {
    json!([
        { "type": "function", "function": {
            "name": "weather", "description": "Today's weather.",
            "parameters": { "type": "object", "required": ["city"], "properties": {
                "city": { "type": "string" },
                "unit": { "enum": ["C", "F"] },
            }},
        }},
        { "type": "function", "function": {
            "name": "weather.week",
            "parameters": { "type": "dict", "required": ["days"], "properties": {
                "days": { "type": "tuple", "items": { "type": "float" } },
            }},
        }},
        { "type": "function", "function": { "name": "ping" } },
    ])
}

/// A result's calls as `[name, arguments]` pairs.
pub fn calls(result: &Value) -> Value {
    pairs(&result["toolCalls"])
}

/// The same for those that are kept apart.
pub fn forced_calls(result: &Value) -> Value {
    pairs(&result["forcedCalls"])
}

fn pairs(calls: &Value) -> Value {
    let calls = calls.as_array().unwrap().iter();
    calls
        .map(|call| json!([call["name"], call["arguments"]]))
        .collect()
}

/// A model that has these probabilities for the next text after each reply. Elsewhere it is sure of
/// `text`.
pub fn wavering(
    text: &str,
    forks: &[(&str, &[(&str, f32)])],
) -> impl FnMut(&Pieces, &[u8]) -> Vec<f32> + use<> {
    let own = |&(next, probability): &(&str, f32)| (next.as_bytes().to_vec(), probability);
    let fork = |&(reply, options): &(&str, &[(&str, f32)])| {
        (
            reply.as_bytes().to_vec(),
            Vec::from_iter(options.iter().map(own)),
        )
    };
    let (forks, mut sure): (Vec<_>, _) = (forks.iter().map(fork).collect(), saying(text, 1));
    move |pieces, reply| {
        let Some((_, options)) = forks.iter().find(|(end, _)| reply.ends_with(end)) else {
            return sure(pieces, reply)
                .iter()
                .map(|logit| 9.0 * logit)
                .collect();
        };
        let logit = |piece: &Vec<u8>| options.iter().find(|(next, _)| next == piece);
        (pieces
            .iter()
            .map(|piece| logit(piece).map_or(-50.0, |(_, p)| p.ln())))
        .collect()
    }
}
