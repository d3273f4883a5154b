//! A page's CPU back end pauses in the middle of a long step, and the step may be given up there.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Backend, Engine, Event, Plan, Result};
use tokenrail_plan::LocalFuture;
use tokenrail_wasm_bridge::{Client, Server, Transport};

use crate::engines::{digits, load, start};
use crate::logits::on_cpu;
use crate::support::fixture;

/// It pauses before every op.
#[derive(Default)]
struct Restless(RefCell<Server>);

impl Transport for Restless {
    fn call(&self, message: &[u8], payload: &[u8], reply: &mut Vec<f32>) -> Result<()> {
        let mut server = self.0.borrow_mut();
        *reply = (server.serve(message, payload, &|plan| Ok(on_cpu(plan)))?).into_owned();
        Ok(())
    }

    fn pause(&self) -> LocalFuture<'_, ()> {
        let mut has_paused = false;
        Box::pin(poll_fn(move |context| {
            if std::mem::replace(&mut has_paused, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        }))
    }
}

fn bridged(plan: Arc<Plan>) -> Box<dyn Backend> {
    Box::new(Client::new(Restless::default(), plan).unwrap())
}

/// A reply's tokens, with their probabilities and those of their rivals.
fn tokens(engine: &mut Engine, request: &Value) -> Vec<Value> {
    let (mut generation, mut tokens) = (start(engine, request).unwrap(), Vec::new());
    loop {
        for event in block_on(engine.advance(&mut generation)).unwrap() {
            match event {
                Event::Token(_) => tokens.push(serde_json::to_value(event).unwrap()),
                Event::Result { .. } => return tokens,
                _ => {}
            }
        }
    }
}

#[test]
fn a_step_that_pauses_or_is_given_up_leaves_no_mark_on_a_reply() {
    let request = |text: &str| json!({ "prompt": text, "maxTokens": 4, "topTokens": 3 });
    let shared = digits(30, 1);
    let [first, second] = [2, 3].map(|seed| request(&(shared.clone() + &digits(30, seed))));
    for name in ["llama3", "qwen35", "granite4_hybrid"] {
        let model = fixture(&format!("families/{name}"));
        let expected = [&first, &second].map(|it| tokens(&mut load(&model, on_cpu), it));
        assert!(!expected[1].is_empty());
        let mut engine = load(&model, bridged);
        let mut is_cut_short = |pauses: usize| {
            assert_eq!(tokens(&mut engine, &first), expected[0]);
            let mut generation = start(&mut engine, &second).unwrap();
            let is_cut_short = {
                let mut step = pin!(engine.advance(&mut generation));
                let context = &mut Context::from_waker(Waker::noop());
                (0..pauses).all(|_| step.as_mut().poll(context).is_pending())
            };
            assert_eq!(tokens(&mut engine, &second), expected[1]);
            is_cut_short
        };
        let places = (1..).step_by(3).take_while(|&pauses| is_cut_short(pauses));
        assert!(places.count() > 3, "{name}");
    }
}
