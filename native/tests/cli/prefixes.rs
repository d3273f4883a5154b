//! A prefix is read once: conversations share it, and a stored one serves another engine.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::ready;
use std::rc::Rc;

use pollster::block_on;
use serde_json::{Value, json};
use tokenrail_engine::{Code, Engine, LocalFuture, Result, Shelf, Shelved};

use crate::engines::{digits, lengthened, load, load_for, reply, uncached};
use crate::logits::{on_both, on_cpu, on_cuda, on_gpu};
use crate::support::{Scratch, TINY, gpu};

/// Plain layers, layers with a window, and recurrent ones.
const MODELS: [&str; 3] = [TINY, "families/gemma3", "families/qwen35"];
const SYSTEM: usize = 530;

/// Each file's bytes and time, a clock, and whether the disk is full.
#[derive(Clone, Default)]
pub struct Folder(Rc<RefCell<Files>>, Rc<Cell<u64>>, Rc<Cell<bool>>);
type Files = BTreeMap<String, (Vec<u8>, u64)>;

impl Shelf for Folder {
    fn list(&mut self) -> LocalFuture<'_, Result<Vec<Shelved>>> {
        let files = self.0.borrow();
        let files = files.iter().map(|(name, (bytes, written))| Shelved {
            name: name.clone(),
            bytes: bytes.len() as u64,
            written: *written,
        });
        Box::pin(ready(Ok(files.collect())))
    }

    fn read<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        into: &'a mut [u8],
    ) -> LocalFuture<'a, Result<()>> {
        let files = self.0.borrow();
        let bytes = files[name]
            .0
            .get(offset as usize..offset as usize + into.len());
        let read = bytes.map(|bytes| into.copy_from_slice(bytes));
        Box::pin(ready(read.ok_or_else(|| Code::Io.error("too short"))))
    }

    fn write<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        bytes: &'a [u8],
    ) -> LocalFuture<'a, Result<()>> {
        if self.2.get() && offset > 0 {
            return Box::pin(ready(Err(Code::Io.error("the disk is full"))));
        }
        let (mut files, end) = (self.0.borrow_mut(), offset as usize + bytes.len());
        let (file, written) = files.entry(name.to_owned()).or_default();
        file.resize(file.len().max(end), 0);
        file[offset as usize..end].copy_from_slice(bytes);
        *written = self.1.replace(self.1.get() + 1);
        Box::pin(ready(Ok(())))
    }

    fn remove<'a>(&'a mut self, name: &'a str) -> LocalFuture<'a, Result<()>> {
        self.0.borrow_mut().remove(name);
        Box::pin(ready(Ok(())))
    }
}

impl Folder {
    pub fn under(&self, mut engine: Engine) -> Engine {
        engine.set_shelf(Box::new(self.clone()), "one".to_owned(), u64::MAX);
        engine
    }

    /// The tokens that a new engine on the CPU finds, with the reply that it would give anyway.
    fn finds(&self, model: &Scratch, request: &Value) -> usize {
        let (cached, result) = ask(&mut self.under(load(model.path(), on_cpu)), request);
        assert_eq!(result, fresh(model, request));
        cached
    }

    fn contents(&self) -> Vec<(String, Vec<u8>)> {
        let files = self.0.borrow();
        Vec::from_iter(
            files
                .iter()
                .map(|(name, file)| (name.clone(), file.0.clone())),
        )
    }
}

pub fn chat(system: &str, turns: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = [("system", &system)].into_iter().chain(roles.zip(turns));
    let messages = messages.map(|(role, content)| json!({ "role": role, "content": content }));
    json!({ "messages": Vec::from_iter(messages), "maxTokens": 3, "loopLimit": 0 })
}

/// The cached tokens, and the reply without them. All that is due is stored.
pub fn ask(engine: &mut Engine, request: &Value) -> (usize, Value) {
    let result = reply(engine, request).unwrap();
    while engine.has_more_to_store() {
        block_on(engine.store_more()).unwrap();
    }
    let cached = result["usage"]["cachedTokens"].as_u64().unwrap();
    (cached as usize, uncached(result))
}

fn fresh(model: &Scratch, request: &Value) -> Value {
    reply(&mut load(model.path(), on_cpu), request).unwrap()
}

/// Runs a test with a way to make engines of three conversations, for each back end.
fn on_each(model: &Scratch, test: impl Fn(&dyn Fn() -> Engine)) {
    test(&|| load_for(3, model.path(), on_cpu));
    if let Some(gpu) = gpu() {
        test(&|| load_for(3, model.path(), on_gpu(&gpu)));
        test(&|| load_for(3, model.path(), on_both(&gpu, 1)));
    }
    if let Some(create) = on_cuda() {
        test(&|| load_for(3, model.path(), &create));
    }
}

#[test]
fn conversations_that_take_turns_share_their_start_and_read_only_what_is_new() {
    let (system, [a, b]) = (
        digits(90, 1),
        ["a", "b"].map(|it| it.to_owned() + &digits(30, 2)),
    );
    let requests = [
        chat(&system, &[&a]),
        chat(&system, &[&b]),
        json!({ "prompt": "Sum it up", "maxTokens": 2 }),
        chat(&system, &[&a, "1", "2"]),
        chat(&system, &[&b, "3", "4"]),
    ];
    for name in MODELS {
        let model = lengthened(name);
        let expected = requests.each_ref().map(|it| fresh(&model, it));
        let length =
            |index: usize| expected[index]["usage"]["promptTokens"].as_u64().unwrap() as usize;
        let least = [0, 90, 0, length(0) - 1, length(1) - 1];
        on_each(&model, |create| {
            let mut engine = create();
            for ((request, expected), least) in requests.iter().zip(&expected).zip(least) {
                let (cached, result) = ask(&mut engine, request);
                assert!(cached >= least, "{name}: {cached} of {least}");
                assert_eq!(&result, expected, "{name}");
            }
        });
    }
}

#[test]
fn a_stored_system_prompt_serves_a_new_engine_on_every_back_end() {
    let system = digits(SYSTEM, 1);
    let [first, second] = ["a first", "then another"].map(|it| chat(&system, &[it]));
    for name in MODELS {
        let model = lengthened(name);
        let expected = fresh(&model, &second);
        on_each(&model, |create| {
            let folder = Folder::default();
            assert_eq!(ask(&mut folder.under(create()), &first).0, 0);
            let mut engine = folder.under(create());
            // So that the prefix goes to another lane than it came from.
            ask(&mut engine, &chat("", &["1"]));
            let (cached, result) = ask(&mut engine, &second);
            assert!(cached > SYSTEM, "{name}: {cached}");
            assert_eq!((&result, folder.contents().len()), (&expected, 1), "{name}");
        });
    }
}

#[test]
fn nothing_of_a_conversation_is_stored_unless_that_is_asked_for() {
    let (system, long) = (digits(SYSTEM, 1), digits(600, 2));
    for name in MODELS {
        let model = lengthened(name);
        let stored = |mut request: Value, persist: Option<&str>| {
            let folder = Folder::default();
            persist.inspect(|&it| request["persist"] = it.into());
            folder.finds(&model, &request);
            folder
        };
        let [one, other] = ["a secret", &long].map(|it| stored(chat(&system, &[it]), None));
        assert!(
            one.contents().len() == 1 && one.contents() == other.contents(),
            "{name}"
        );
        let raw = json!({ "prompt": long, "maxTokens": 1 });
        for (request, persist) in [
            (chat("short", &[&long]), None),
            (raw, None),
            (chat(&system, &["1"]), Some("none")),
        ] {
            assert!(stored(request, persist).contents().is_empty(), "{name}");
        }
        let whole = stored(chat("short", &[&long]), Some("conversation"));
        assert!(
            whole.finds(&model, &chat("short", &[&long, "1", "2"])) > 600,
            "{name}"
        );
    }
}

#[test]
fn a_changed_system_prompt_gets_what_still_holds_of_the_stored_one() {
    let system = digits(SYSTEM, 1);
    let changed = chat(&format!("{}x{}", &system[..300], &system[300..]), &["1"]);
    for (name, holds) in MODELS.into_iter().zip([300..320, 0..1, 0..1]) {
        let (model, folder) = (lengthened(name), Folder::default());
        folder.finds(&model, &chat(&system, &["1"]));
        assert!(holds.contains(&folder.finds(&model, &changed)), "{name}");
    }
}

#[test]
fn a_damaged_half_written_or_stale_prefix_is_never_used_and_is_stored_anew() {
    let request = chat(&digits(SYSTEM, 1), &["1"]);
    for name in [TINY, "families/qwen35"] {
        let (model, folder) = (lengthened(name), Folder::default());
        folder.finds(&model, &request);
        let whole = folder.contents();
        let (file, len) = (&whole[0].0, whole[0].1.len());
        let check = |about: &str, spoil: &dyn Fn(&mut Vec<u8>)| {
            spoil(&mut folder.0.borrow_mut().get_mut(file).unwrap().0);
            assert_eq!(folder.finds(&model, &request), 0, "{name}, {about}");
            assert!(folder.contents() == whole, "{name}, {about}");
        };
        for at in [7, 8, 11, 40, 2000, 3000, len / 2, len - 9, len - 1] {
            check(&format!("a bit of byte {at}"), &|bytes| bytes[at] ^= 0x40);
        }
        for end in [0, 10, 100, len / 2, len - 1] {
            check(&format!("cut at {end}"), &|bytes| bytes.truncate(end));
        }
        check("with a hole", &|bytes| bytes[len / 2..].fill(0));
        assert!(folder.finds(&model, &request) > SYSTEM);

        // Another identity's file is not taken, even under the name that this one's would have.
        let other = || {
            let mut engine = load(model.path(), on_cpu);
            engine.set_shelf(Box::new(folder.clone()), "two".to_owned(), u64::MAX);
            ask(&mut engine, &request).0
        };
        assert_eq!((other(), folder.contents().len()), (0, 2));
        (folder.0.borrow_mut().values_mut()).for_each(|it| it.0.clone_from(&whole[0].1));
        assert_eq!(other(), 0);
    }
}

#[test]
fn a_prefix_that_cannot_be_finished_leaves_no_file() {
    let (model, folder) = (lengthened(TINY), Folder::default());
    let mut engine = folder.under(load(model.path(), on_cpu));
    for (seed, is_full) in [(1, true), (2, false)] {
        folder.2.set(is_full);
        reply(&mut engine, &chat(&digits(SYSTEM, seed), &["1"])).unwrap();
        block_on(engine.store_more()).unwrap();
        assert_eq!(folder.contents().len(), 1);
        if !is_full {
            reply(&mut engine, &chat("It takes the only lane", &["1"])).unwrap();
        }
        assert_eq!(block_on(engine.store_more()).is_err(), is_full);
        assert!(folder.contents().is_empty() && !engine.has_more_to_store());
    }
}

#[test]
fn the_least_lately_used_make_way_and_prompts_that_never_recur_stop_being_stored() {
    let (model, folder) = (lengthened(TINY), Folder::default());
    let request = |seed| chat(&digits(SYSTEM, seed), &["1"]);
    let mut engine = folder.under(load(model.path(), on_cpu));
    (0..7).for_each(|seed| drop(ask(&mut engine, &request(seed))));
    assert_eq!(folder.contents().len(), 4);
    ask(&mut engine, &request(6));
    assert_eq!(folder.contents().len(), 5);

    assert!(folder.finds(&model, &request(0)) > SYSTEM);
    let size = folder.contents()[0].1.len() as u64;
    for (most_bytes, count) in [(size - 1, 5), (size * 5 / 2, 2)] {
        let mut engine = load(model.path(), on_cpu);
        engine.set_shelf(Box::new(folder.clone()), "one".to_owned(), most_bytes);
        ask(&mut engine, &request(7));
        assert_eq!(folder.contents().len(), count);
    }
    assert!(
        [0, 7]
            .iter()
            .all(|&seed| folder.finds(&model, &request(seed)) > SYSTEM)
    );
}

#[test]
fn a_prefix_serves_only_sequences_that_are_rotated_as_its_own_was() {
    let (model, folder) = (lengthened("families/phi4_mini"), Folder::default());
    model.edit_json("config.json", |it| {
        it["original_max_position_embeddings"] = 700.into()
    });
    let system = digits(SYSTEM, 1);
    let [short, long] = [1, 300].map(|len| chat(&system, &[&digits(len, 2)]));
    let found = [&long, &short, &long, &short].map(|it| folder.finds(&model, it) > SYSTEM);
    assert_eq!(found, [false, false, true, true]);
}
