//! What transformers computed, as `tests/reference/record_logits.py` wrote it down.

use serde::Deserialize;
use serde_json::Value;

use crate::support::{Program, TINY, fixture};

pub const REAL: &str = "smollm2-135m-instruct";

#[derive(Deserialize)]
pub struct Record {
    pub stride: usize,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    messages: Vec<Value>,
    pub prompt: Vec<u32>,
    pub greedy: Vec<u32>,
    pub greedy_text: String,
    /// The least lead that a greedy token had over the runner-up.
    pub greedy_margin: f32,
    pub logits: Vec<Logits>,
}

#[derive(Deserialize)]
pub struct Logits {
    pub position: usize,
    pub top: Vec<(usize, f32)>,
    pub strided: Vec<f32>,
}

impl Record {
    pub fn of(model: &str) -> Self {
        let json = std::fs::read(fixture(&format!("{model}.logits.json"))).unwrap();
        serde_json::from_slice(&json).unwrap()
    }
}

impl Case {
    /// A case of the tiny model with a system message, and no near tie among its greedy tokens.
    pub fn tiny() -> Self {
        Record::of(TINY).cases.swap_remove(1)
    }

    /// Completes a `tokenrail run MODEL` with this conversation and length.
    pub fn ask(&self, mut run: Program) -> Program {
        for message in &self.messages {
            if message["role"] == "system" {
                run = run.arg("--system");
            }
            run = run.arg(message["content"].as_str().unwrap());
        }
        run.words(&format!("--json --max-tokens {}", self.greedy.len()))
    }

    /// Checks that a `tokenrail run MODEL` gives transformers' reply.
    #[track_caller]
    pub fn check(&self, run: Program) {
        let result = self.ask(run).succeeds().json();
        assert_eq!(result["text"], self.greedy_text);
        assert_eq!(result["usage"]["promptTokens"], self.prompt.len());
        assert_eq!(result["usage"]["completionTokens"], self.greedy.len());
    }

    /// The prompt as text, for models whose template is ChatML and adds no system message.
    pub fn chatml(&self) -> String {
        let turn = |message: &Value| {
            let [role, content] = ["role", "content"].map(|key| message[key].as_str().unwrap());
            format!("<|im_start|>{role}\n{content}<|im_end|>\n")
        };
        self.messages.iter().map(turn).collect::<String>() + "<|im_start|>assistant\n"
    }
}
