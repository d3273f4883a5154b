//! Times the engine alone over a million tokens of text that keeps nearly starting a tool call and
//! nearly ending in a stop string. `cargo xtask bench --only guards` runs it.

mod scripted;

use std::error::Error;
use std::time::Instant;

use pollster::block_on;
use tokenrail_engine::Request;

const TOKENS: usize = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let model = scripted::model()?;
    let lines = (0..5000).map(|line| format!("<tool_call {} THE EN\n", line * 7919));
    let text = model.text().tokenizer.encode(&lines.collect::<String>())?;
    let mut engine = scripted::engine(model, move |position, _| text[position % text.len()])?;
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
