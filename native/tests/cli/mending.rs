//! A hub's one mistake doesn't last in the cache, and `pull` mends a cache that holds one.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::damage::{patch, safetensors_offset};
use crate::download::{COMMIT, Hub, NEWER_COMMIT, WEIGHTS, git_hash, sha1, sha256};
use crate::mock_server::Reply;
use crate::records::Case;
use crate::support::{Program, TINY, file_names, fixture, tokenrail};

const CONFIG: &str = "config.json";
const SETTINGS: &str = "tokenizer_config.json";

impl Hub {
    fn pull(&self) -> Program {
        self.connect(tokenrail("pull owner/repo"))
    }

    fn inspect(&self) -> Program {
        self.connect(tokenrail("inspect --json owner/repo"))
    }

    fn in_snapshot(&self, name: &str) -> PathBuf {
        self.cached(&format!("snapshots/{COMMIT}/{name}"))
    }

    fn mark(&self, name: &str) -> PathBuf {
        self.cached(&format!(".no_exist/{COMMIT}/{name}"))
    }

    fn check_offline(&self) {
        Case::tiny().check(self.run("owner/repo").env("HF_HUB_OFFLINE", "1"));
    }
}

fn pulled() -> Hub {
    let hub = Hub::start(&fixture(TINY));
    hub.pull().succeeds();
    hub
}

/// The configuration with the first digit of its RoPE base changed, which leaves a sound model.
fn wrong_config() -> Vec<u8> {
    let mut text = fs::read_to_string(fixture(TINY).join(CONFIG)).unwrap();
    let at = text.find("\"rope_theta\": ").unwrap() + 14;
    text.replace_range(at..=at, "7");
    text.into()
}

#[test]
fn a_small_file_with_the_wrong_hash_is_not_cached() {
    let hub = Hub::start(&fixture(TINY));
    hub.alter(|request, reply| match request.file_name() {
        CONFIG => Reply {
            body: wrong_config(),
            ..reply
        },
        _ => reply,
    });
    hub.pull().fails("download_failed", &[CONFIG, "hash"]);
    assert!(file_names(&hub.cached("blobs")).is_empty());

    // A mirror may tag a file with the hash of its bytes alone.
    hub.alter(|_, reply| match reply.headers.contains_key("ETag") {
        true => {
            let tag = sha1(&reply.body);
            reply.header("ETag", tag)
        }
        false => reply,
    });
    Case::tiny().check(hub.run("owner/repo"));
}

#[test]
fn a_wrong_small_file_in_the_cache_is_reported_and_never_run() {
    let hub = pulled();
    let spoil = || fs::write(hub.in_snapshot(CONFIG), wrong_config()).unwrap();
    spoil();
    for offline in ["0", "1"] {
        let inspect = hub.inspect().env("HF_HUB_OFFLINE", offline);
        let report = inspect.fails("download_failed", &[CONFIG, "hash", "pull"]);
        assert_eq!(report.json()["health"], "damaged");
    }
    let offline = hub.run("owner/repo").env("HF_HUB_OFFLINE", "1").arg("Hi");
    offline.fails("download_failed", &[CONFIG, "hash"]);

    hub.storage.take_requests();
    let warning = hub.pull().succeeds().stderr;
    let (_, kept) = warning.split_once("the old one is now ").unwrap();
    let kept = fs::read(kept.lines().next().unwrap()).unwrap();
    assert_eq!(kept, wrong_config());
    assert!(hub.storage.take_requests().is_empty());
    assert_eq!(hub.inspect().succeeds().json()["health"], "sound");
    hub.check_offline();

    spoil();
    Case::tiny().ask(hub.run("owner/repo")).succeeds();
    hub.check_offline();

    // A new commit has the same file, and so the same blob.
    spoil();
    hub.alter(|_, reply| reply.header("X-Repo-Commit", NEWER_COMMIT));
    Case::tiny().check(hub.run("owner/repo"));
}

#[test]
fn pull_mends_weights_and_copies_that_are_no_links() {
    let hub = pulled();
    let weights = hub.in_snapshot(WEIGHTS);
    let offset = safetensors_offset(&weights, "model.norm.weight");
    patch(&weights, offset, &0.125_f32.to_le_bytes());
    fs::remove_file(hub.in_snapshot(CONFIG)).unwrap();
    fs::write(hub.in_snapshot(CONFIG), wrong_config()).unwrap();
    hub.inspect().fails("download_failed", &[CONFIG]);

    hub.pull().succeeds();
    assert_eq!(sha256(&weights), sha256(&fixture(TINY).join(WEIGHTS)));
    assert_eq!(
        git_hash(&hub.in_snapshot(CONFIG)),
        git_hash(&fixture(TINY).join(CONFIG))
    );
}

#[test]
fn a_bare_404_leaves_no_mark_and_loses_no_file() {
    let hub = Hub::start(&fixture(TINY));
    hub.alter(
        |request, reply| match request.file_name() == SETTINGS || reply.status == 404 {
            true => Reply::status(404),
            false => reply,
        },
    );
    hub.pull()
        .fails("download_failed", &[SETTINGS, "404", "lists"]);

    // With no list either, the 404 has to be believed for now.
    hub.alter(|request, reply| {
        let is_hidden = request.file_name() == SETTINGS || request.path.starts_with("/api");
        if is_hidden || reply.status == 404 {
            Reply::status(404)
        } else {
            reply
        }
    });
    hub.pull().succeeds();
    assert!(!hub.cached(".no_exist").exists());

    hub.alter(|_, reply| reply);
    Case::tiny().check(hub.run("owner/repo"));
    assert!(hub.mark("chat_template.jinja").is_file());
}

#[test]
fn pull_takes_away_a_wrong_mark() {
    let hub = pulled();
    fs::remove_file(hub.in_snapshot(SETTINGS)).unwrap();
    fs::write(hub.mark(SETTINGS), "").unwrap();
    hub.pull().succeeds();
    assert!(!hub.mark(SETTINGS).exists());
    hub.check_offline();
}

#[test]
fn a_stopped_download_is_kept_only_while_it_may_be_of_use() {
    let hub = pulled();
    let partial = |hash: &str, days: u64| {
        let path = hub.cached(&format!("blobs/{hash}.tokenrail.incomplete"));
        let time = SystemTime::now() - Duration::from_secs(days * 24 * 60 * 60);
        File::create(&path).unwrap().set_modified(time).unwrap();
        path
    };
    let finished = partial(&sha256(&fixture(TINY).join(WEIGHTS)), 0);
    let [recent, old] = [("a", 1), ("b", 40)].map(|(digit, days)| partial(&digit.repeat(64), days));
    hub.pull().succeeds();
    assert_eq!(
        [finished, recent, old].map(|path| path.exists()),
        [false, true, false]
    );
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_no_temporary_file_for_good() {
    use crate::support::isolated;

    let hub = Hub::start(&fixture(TINY));
    let temporary = || {
        let names = hub
            .cached("blobs")
            .exists()
            .then(|| file_names(&hub.cached("blobs")));
        names
            .into_iter()
            .flatten()
            .find(|name| name.ends_with(".incomplete"))
    };
    hub.alter(
        |request, reply| match (request.method.as_str(), request.file_name()) {
            ("GET", CONFIG) => Reply {
                cut_after: Some(9),
                stall: true,
                ..reply
            },
            _ => reply,
        },
    );
    let stop = |signal: &str| {
        let mut child = hub.pull().0.spawn().unwrap();
        while temporary().is_none() {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(5));
        }
        isolated("sh")
            .arg("-c")
            .arg(format!("kill -{signal} {}", child.id()))
            .succeeds();
        child.wait().unwrap().code()
    };
    assert_eq!((stop("INT"), temporary()), (Some(130), None));

    // Nothing can be done as it is killed, so the next run clears up.
    stop("KILL");
    fs::write(hub.cached("blobs").join(temporary().unwrap()), "{").unwrap();
    hub.alter(|_, reply| reply);
    hub.pull().succeeds();
    assert_eq!(temporary(), None);
}
