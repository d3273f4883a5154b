//! On a GPU a draft changes no bit of the logits, so not even a tie can fall the other way.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::json;
use tokenrail_conformance::meddled::{Meddled, Meddler};
use tokenrail_plan::Row;
use tokenrail_test_support::steps::bits;

use crate::engines::{digits, load, reply};
use crate::logits::on_gpu;
use crate::support::{fixture, gpu};

/// Its token in the tiny models.
const X: &str = "90";

#[derive(Default)]
struct Record {
    /// Of the latest step's outputs.
    positions: Vec<u32>,
    /// The last at each position, and so those that its token was picked from.
    logits: BTreeMap<u32, Vec<u32>>,
    /// The rows of each step.
    sizes: Vec<usize>,
}

struct Recorder(Rc<RefCell<Record>>);

impl Meddler for Recorder {
    fn before(&mut self, rows: &mut [Row], outputs: &[u32]) {
        let mut record = self.0.borrow_mut();
        record.positions = Vec::from_iter(outputs.iter().map(|&row| rows[row as usize].position));
        record.sizes.push(rows.len());
    }

    fn after(&mut self, values: &mut [f32]) {
        let mut record = self.0.borrow_mut();
        let positions = std::mem::take(&mut record.positions);
        if let Some(width) = values.len().checked_div(positions.len()) {
            (record.logits).extend(positions.into_iter().zip(values.chunks(width).map(bits)));
        }
    }
}

/// The constraint allows an `x` in place of any digit of the `text`, so that no token is forced.
fn assert_same_bits(family: &str, prompt: &str, text: &str) {
    let regex: String = text.chars().map(|digit| format!("[{digit}x]")).collect();
    let Some(gpu) = gpu() else { return };
    let [plain, drafted] = [false, true].map(|drafting| {
        let record = Rc::<RefCell<Record>>::default();
        let create = |plan| Meddled::boxed(on_gpu(&gpu)(plan), Recorder(Rc::clone(&record)));
        let mut engine = load(&fixture(&format!("families/{family}")), create);
        let request = json!({
            "prompt": prompt, "regex": regex, "logitBias": { X: -100 }, "drafting": drafting
        });
        assert_eq!(reply(&mut engine, &request).unwrap()["text"], text);
        record.take()
    });
    let sizes = &drafted.sizes;
    assert!(2 * sizes.len() < plain.sizes.len(), "{sizes:?}");
    let differs =
        |(position, logits)| (drafted.logits.get(position) != Some(logits)).then_some(position);
    let first = plain.logits.iter().find_map(differs);
    assert_eq!(first, None, "{family}, in steps of {sizes:?}");
}

#[test]
fn when_what_held_of_a_draft_runs_again_for_a_recurrent_state() {
    // The first draft follows the later passage past its `x`, and the next one the earlier.
    let text = digits(60, 1);
    let prompt = format!("{text} {}x{} ", &text[..26], &text[27..40]);
    assert_same_bits("qwen35", &prompt, &text);
}

#[test]
fn when_a_draft_follows_straight_on_the_prompt() {
    let text = digits(50, 1);
    assert_same_bits("llama3", &format!("{text} {}", &text[..20]), &text[20..]);
}
