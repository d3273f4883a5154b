//! Times the engine alone over a million tokens of text that keeps nearly starting a tool call and
//! nearly ending in a stop string. `cargo xtask bench --only guards` runs it.

use std::error::Error;
use std::ops::Range;
use std::time::Instant;

use pollster::block_on;
use tokenrail_engine::{Backend, Engine, Files, LoadOptions, Model, Request, Result, Source, Step};
use tokenrail_plan::{
    BufferId, Chooser, LocalFuture, Probe, Rounding, RowSource, Traits, WeightId,
};

const TOKENS: usize = 1_000_000;
const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../tests/fixtures/tiny-llama"
);

/// The tiny model, with a context of two million.
struct Stretched;

impl Stretched {
    fn file(name: &str) -> Option<Vec<u8>> {
        let bytes = std::fs::read(format!("{FIXTURE}/{name}")).ok()?;
        let stretch = || String::from_utf8_lossy(&bytes).replace("2048", "2000000");
        Some(if name == "config.json" {
            stretch().into()
        } else {
            bytes
        })
    }
}

impl Files for Stretched {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(Self::file(name).map(|bytes| bytes.len() as u64))
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let bytes = Self::file(name).unwrap_or_default();
        into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
        Ok(())
    }
}

/// A back end that costs nothing, and says the token that `text` has at each position.
struct Reciter {
    text: Vec<u32>,
    vocabulary: usize,
    logits: Vec<f32>,
}

impl Backend for Reciter {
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

    fn copy_slots(&mut self, _: usize, _: usize, _: Range<usize>) -> bool {
        false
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
        self.logits = vec![0.0; step.outputs.len() * self.vocabulary];
        for (logits, &row) in self.logits.chunks_mut(self.vocabulary).zip(step.outputs) {
            let position = step.rows[row as usize].slot();
            logits[self.text[position % self.text.len()] as usize] = 1.0;
        }
        Ok(())
    }

    fn finish(&mut self) -> LocalFuture<'_, Result<&[f32]>> {
        Box::pin(async { Ok(self.logits.as_slice()) })
    }
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let options = LoadOptions {
        context: Some(2 * TOKENS),
        ..LoadOptions::default()
    };
    let model = block_on(Model::open(&mut Stretched, &Source::Folder, &options))?;
    let lines = (0..5000).map(|line| format!("<tool_call {} THE EN\n", line * 7919));
    let backend = Reciter {
        text: model.text().tokenizer.encode(&lines.collect::<String>())?,
        vocabulary: model.plan().tokens,
        logits: Vec::new(),
    };
    let mut engine = Engine::new(model, Box::new(backend))?;
    let mut generation = engine.start(Request::from_json(
        r#"{"messages": [{"role": "user", "content": "Go."}], "tools": [{"name": "ping"}],
            "stop": ["THE END"]}"#,
    )?)?;

    println!("tokens so far  microseconds a token");
    for goal in (1..=10).map(|tenth| tenth * TOKENS / 10) {
        let start = Instant::now();
        while generation.usage().completion_tokens < goal {
            let events = block_on(engine.advance(&mut generation))?;
            if let Some(tokenrail_engine::Event::Result { result }) = events.last() {
                return Err(format!("the text ended early: {:?}", result.finish_reason).into());
            }
        }
        let each = start.elapsed().as_secs_f64() * 1e6 / (TOKENS / 10) as f64;
        println!("{goal:>13}  {each:.1}");
    }
    Ok(())
}
