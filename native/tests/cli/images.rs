//! Images on the command line, and how a model's encoder is found.

use std::fs;
use std::path::{Path, PathBuf};

use pollster::block_on;
use serde_json::Value;
use tokenrail_engine::{Source, Text};
use tokenrail_test_support::Folder;

use crate::download::{COMMIT, Hub};
use crate::mock_server::{Reply, Server};
use crate::support::{Program, Scratch, TINY, file_names, fixture, gpu, run, tokenrail};

const MODEL: &str = "vision/smolvlm";
const GGUF: &str = "vision/smolvlm.gguf";
const MMPROJ: &str = "vision/mmproj-smolvlm.gguf";
const OTHER_MMPROJ: &str = "vision/mmproj-gemma3.gguf";

fn picture(name: &str) -> PathBuf {
    fixture("vision/pictures").join(name)
}

/// A message of images and then a text, with what transformers made of it.
struct Case {
    images: Vec<PathBuf>,
    text: String,
    prompt_tokens: usize,
    reply: String,
    reply_tokens: usize,
}

impl Case {
    fn with_images(count: usize) -> Self {
        let record = fs::read(fixture("vision/smolvlm.json")).unwrap();
        let record: Value = serde_json::from_slice(&record).unwrap();
        let mut cases = record["cases"].as_array().unwrap().iter();
        let case = cases
            .find(|it| (0..count).all(|at| it["messages"][0]["content"][at]["file"].is_string()));
        let list = |pointer| case.unwrap().pointer(pointer).unwrap().as_array().unwrap();
        let (text, images) = list("/messages/0/content").split_last().unwrap();
        assert_eq!(images.len(), count);
        let model = block_on(Text::open(&mut Folder(fixture(MODEL)), &Source::Folder)).unwrap();
        let bytes = |token: &Value| {
            model
                .tokenizer
                .token_bytes(token[0].as_u64().unwrap() as u32)
        };
        let reply = Vec::from_iter(list("/reply").iter().filter_map(bytes)).concat();
        Self {
            images: Vec::from_iter(
                images
                    .iter()
                    .map(|it| picture(it["file"].as_str().unwrap())),
            ),
            text: text["text"].as_str().unwrap().to_owned(),
            prompt_tokens: list("/tokens").len(),
            reply: String::from_utf8_lossy(&reply).into_owned(),
            reply_tokens: list("/reply").len(),
        }
    }

    fn ask(&self, command: Program) -> Program {
        let show = |command: Program, image| command.arg("--image").arg(image);
        let command = self.images.iter().fold(command.arg(&self.text), show);
        command.words(&format!("--json --max-tokens {}", self.reply_tokens))
    }

    #[track_caller]
    fn check(&self, command: Program) {
        let result = self.ask(command).succeeds().json();
        assert_eq!(result["usage"]["promptTokens"], self.prompt_tokens);
        assert_eq!(result["text"], self.reply);
    }
}

fn on_cpu(model: impl AsRef<Path>) -> Program {
    tokenrail("run --backend cpu --threads 1").arg(model.as_ref())
}

/// Copies of fixtures, under other names.
fn folder_of(files: &[(&str, &str)]) -> Scratch {
    let folder = Scratch::new();
    for (name, original) in files {
        fs::copy(fixture(original), folder.join(name)).unwrap();
    }
    folder
}

#[test]
fn run_reads_images_as_transformers_does() {
    Case::with_images(1).check(on_cpu(fixture(MODEL)));
    // The files of several models lie beside it.
    Case::with_images(2).check(on_cpu(fixture(GGUF)));
    if gpu().is_some() {
        Case::with_images(1).check(tokenrail("run --backend wgpu").arg(fixture(MODEL)));
    }
}

#[test]
fn image_tokens_bounds_an_image() {
    let case = Case::with_images(1);
    let result = case.ask(on_cpu(fixture(MODEL))).words("--image-tokens 4");
    let tokens = result.succeeds().json()["usage"]["promptTokens"].as_u64();
    assert!(tokens.unwrap() as usize <= case.prompt_tokens - 24);
}

#[test]
fn a_trace_takes_an_image() {
    let (case, command) = (Case::with_images(1), tokenrail("trace --backend cpu"));
    let trace = case.ask(command.arg(fixture(MODEL))).succeeds().json();
    assert!(trace["tokens"].as_u64().unwrap() as usize >= case.prompt_tokens);
    assert!(
        trace["ops"]
            .as_array()
            .unwrap()
            .iter()
            .all(|op| op["agrees"] == true)
    );
}

#[test]
fn a_chat_shows_an_image_with_the_next_message() {
    let case = Case::with_images(1);
    let chat = |lines: String| {
        let chat = tokenrail("chat --backend cpu --threads 1 --max-tokens");
        chat.arg(case.reply_tokens.to_string())
            .arg(fixture(MODEL))
            .stdin(lines)
    };
    let (image, other) = (case.images[0].display(), picture("flag.png"));
    let (text, other) = (&case.text, other.display());
    let lines = format!(
        "/image '{image}'\n/image {other}\n/undo\n{text}\n/image {other}\nAnd this?\n/clear\n\
         /image {image}\n{text}\n"
    );
    let (stdout, reply) = (chat(lines).succeeds().stdout, case.reply.trim_end());
    assert!(
        stdout.starts_with(reply) && stdout.trim_end().ends_with(reply),
        "{stdout}"
    );
    chat("/image absent.png\nWhat is it?\n".to_owned()).fails("io", &["absent.png"]);
}

#[test]
fn what_can_not_be_seen_is_a_clear_error() {
    let shown = |model: &str, image: PathBuf| run(fixture(model)).arg("--image").arg(image);
    shown(TINY, picture("flag.png")).fails("model_unsupported", &["image"]);
    shown(MODEL, fixture("tools.json")).fails("invalid_request", &["tools.json"]);
    let (folder, whole) = (Scratch::new(), fs::read(picture("chart.png")).unwrap());
    shown(MODEL, folder.write("cut.png", &whole[..900])).fails("invalid_request", &["cut.png"]);
    shown(MODEL, picture("flag.png")).arg("--raw").exits(2);
    run(fixture(MMPROJ)).fails("model_unsupported", &["image encoder", "--mmproj"]);
    // A mistyped path is found out before any image comes.
    let mistyped = run(fixture(GGUF)).words("--mmproj absent.gguf");
    mistyped.fails("model_not_found", &["--mmproj", "absent.gguf"]);
    let mismatched = shown(GGUF, picture("flag.png")).arg("--mmproj");
    let printed = mismatched.arg(fixture(OTHER_MMPROJ)).exits(1);
    assert!(printed.stderr.contains("mmproj-gemma3.gguf"), "{printed:?}");
}

#[test]
fn an_mmproj_is_found_beside_its_model_unless_that_is_in_doubt() {
    let (case, folder) = (Case::with_images(1), folder_of(&[("a-Q8_0.gguf", GGUF)]));
    let command = || {
        let mut command = on_cpu("a-Q8_0.gguf");
        command.0.current_dir(folder.path());
        command
    };
    case.ask(command())
        .fails("model_unsupported", &["none was found", "--mmproj"]);
    fs::copy(fixture(MMPROJ), folder.join("mmproj-F16.gguf")).unwrap();
    case.check(command());
    folder.write("b-Q8_0.gguf", "");
    case.ask(command()).fails(
        "model_unsupported",
        &["several", "mmproj-F16.gguf", "--mmproj"],
    );
    case.check(command().words("--mmproj mmproj-F16.gguf"));
}

#[test]
fn a_model_at_a_url_has_its_mmproj_named() {
    let server = Server::start(|it| Reply::ranged(&fixture("vision").join(it.file_name()), it));
    let (case, url) = (Case::with_images(1), &server.url);
    let command = || on_cpu(format!("{url}/smolvlm.gguf"));
    case.ask(command())
        .fails("model_unsupported", &["--mmproj"]);
    case.check(command().words(&format!("--mmproj {url}/mmproj-smolvlm.gguf")));
}

fn repository() -> Scratch {
    folder_of(&[
        ("a-Q8_0.gguf", GGUF),
        ("mmproj-a-F32.gguf", OTHER_MMPROJ),
        ("mmproj-a-Q8_0.gguf", MMPROJ),
    ])
}

#[test]
fn a_repositorys_mmproj_is_fetched_for_the_first_image_and_then_serves_offline() {
    let (case, files) = (Case::with_images(1), repository());
    let hub = Hub::start(files.path());
    let offline = || hub.run("owner/repo").env("HF_HUB_OFFLINE", "1");
    hub.run("owner/repo")
        .words("Hello --max-tokens 1")
        .succeeds();
    let asked = hub.server.take_requests();
    assert!(asked.iter().all(|it| !it.path.contains("mmproj")));
    case.ask(offline())
        .fails("model_unsupported", &["mmproj", "HF_HUB_OFFLINE"]);

    case.check(hub.run("owner/repo"));
    let asked = hub.server.take_requests();
    let mut asked = asked.iter().filter(|it| it.path.contains("mmproj"));
    assert!(
        asked.all(|it| it.path.contains(COMMIT)),
        "it is of the model's commit"
    );
    let cached = file_names(&hub.cached("snapshots").join(COMMIT));
    assert_eq!(cached, ["a-Q8_0.gguf", "mmproj-a-Q8_0.gguf"]);
    case.check(offline());
    hub.alter(|_, _| Reply::status(403));
    case.check(hub.run("owner/repo"));
}

#[test]
fn pull_fetches_what_images_need_when_it_is_asked() {
    let (case, ggufs) = (Case::with_images(1), repository());
    for files in [ggufs.path(), &fixture(MODEL)] {
        let hub = Hub::start(files);
        let offline = || hub.run("owner/repo").env("HF_HUB_OFFLINE", "1");
        hub.connect(tokenrail("pull owner/repo")).succeeds();
        let printed = case.ask(offline()).exits(1);
        assert!(printed.stderr.contains("cache"), "{printed:?}");
        hub.connect(tokenrail("pull owner/repo --images"))
            .succeeds();
        case.check(offline());
    }
}
