//! Models from URLs and from the Hub, against servers on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::json;

use crate::damage::{patch, safetensors_offset};
use crate::mock_server::{Reply, Request, Server};
use crate::records::Case;
use crate::split::{PARTS, SPLIT, overwrite, whole_reply};
use crate::support::{Program, SHARDED, Scratch, TINY, file_names, fixture, run, tokenrail};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const NEWER_COMMIT: &str = "fedcba9876543210fedcba9876543210fedcba98";
pub const WEIGHTS: &str = "model.safetensors";

/// Changes the reply that a server would have given.
pub type Alter = fn(&Request, Reply) -> Reply;

fn check_reply(model: &str) {
    Case::tiny().check(tokenrail("run --backend cpu").arg(model));
}

/// The tiny model as a folder, with `F32.gguf` in it.
fn served_files() -> Scratch {
    let files = Scratch::with_copy_of(TINY);
    files.convert(files.path(), "F32");
    files
}

/// Serves a folder with ranges, and lets `alter` change each reply.
fn serve(folder: &Path, alter: Alter) -> Server {
    let folder = folder.to_owned();
    let reply = move |request: &Request| Reply::ranged(&folder.join(request.file_name()), request);
    Server::start(move |request| alter(request, reply(request)))
}

#[test]
fn a_url_loads_with_or_without_ranges() {
    let files = served_files();
    let folder = files.path().to_owned();
    let plain = Server::start(move |request| Reply::whole(&folder.join(request.file_name())));
    for server in [plain, serve(files.path(), |_, reply| reply)] {
        check_reply(&format!("{}/models/tiny/", server.url));
        server.take_requests();
        check_reply(&format!("{}/F32.gguf?signature=a/b", server.url));
        let requests = server.take_requests();
        assert!(requests.len() <= 2, "{requests:#?}");
        assert_eq!(requests[0].path, "/F32.gguf?signature=a/b");
    }
}

#[test]
fn a_dropped_connection_is_resumed() {
    let files = served_files();
    let server = serve(files.path(), |_, reply| Reply {
        cut_after: Some(200_000),
        ..reply
    });
    check_reply(&format!("{}/F32.gguf", server.url));
    assert!(server.take_requests().last().unwrap().offset() > 400_000);
}

#[test]
fn a_failing_server_gives_an_error_without_the_urls_secrets() {
    let files = served_files();
    let fails = |alter, code, cause| {
        let url = serve(files.path(), alter).url;
        let run = run(format!("{url}/F32.gguf?key=secret")).env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        let printed = run.fails(code, &[&format!("{url}/F32.gguf"), cause]);
        assert!(!printed.stderr.contains("secret"));
    };
    fails(|_, _| Reply::status(404), "model_not_found", "no such file");
    fails(|_, _| Reply::status(503), "download_failed", "503");
    fails(
        |_, _| Reply::status(302).header("Location", "/F32.gguf"),
        "download_failed",
        "circles",
    );
    fails(
        |_, reply| Reply {
            cut_after: Some(9),
            stall: true,
            ..reply
        },
        "download_failed",
        "timeout",
    );
    let changing = |request: &Request, reply| {
        Reply {
            cut_after: Some(200_000),
            ..reply
        }
        .header("ETag", request.offset())
    };
    fails(changing, "download_failed", "changed on the server");
}

/// A Hub that holds `owner/repo`, and redirects weights to another server as the real one does.
pub struct Hub {
    pub server: Server,
    pub storage: Server,
    home: Scratch,
    alter: Arc<Mutex<Alter>>,
}

impl Hub {
    pub fn start(folder: &Path) -> Self {
        let storage = serve(folder, |_, reply| reply);
        let alter = Arc::new(Mutex::new((|_, reply| reply) as Alter));
        let (folder, storage_url, current) =
            (folder.to_owned(), storage.url.clone(), alter.clone());
        let server = Server::start(move |request| {
            current.lock().unwrap()(request, hub_reply(&folder, &storage_url, request))
        });
        let home = Scratch::new();
        Self {
            server,
            storage,
            home,
            alter,
        }
    }

    pub fn alter(&self, alter: Alter) {
        *self.alter.lock().unwrap() = alter;
    }

    pub fn connect(&self, program: Program) -> Program {
        let program = program
            .env("HF_HOME", self.home.path())
            .env("HF_HUB_OFFLINE", "0");
        program.env("HF_ENDPOINT", &self.server.url)
    }

    pub fn run(&self, model: &str) -> Program {
        self.connect(tokenrail("run --backend cpu").arg(model))
    }

    pub fn cached(&self, path: &str) -> PathBuf {
        self.home.join("hub/models--owner--repo").join(path)
    }

    fn has_cached_weights(&self) -> bool {
        let size = |name: &String| self.cached("blobs").join(name).metadata().unwrap().len();
        file_names(&self.cached("blobs"))
            .iter()
            .any(|name| size(name) > 100_000)
    }
}

pub fn sha256(file: &Path) -> String {
    hex(&SHA256, &fs::read(file).unwrap())
}

pub fn sha1(bytes: &[u8]) -> String {
    hex(&SHA1_FOR_LEGACY_USE_ONLY, bytes)
}

/// What `git hash-object` prints.
pub fn git_hash(file: &Path) -> String {
    let bytes = fs::read(file).unwrap();
    sha1(&[format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat())
}

fn hex(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    let hash = digest(algorithm, bytes);
    hash.as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A page of the list of files, which has two of them.
fn listing(folder: &Path, query: &str, host: &str) -> Reply {
    let page = query
        .strip_prefix("cursor=")
        .map_or(0, |n| n.parse().unwrap());
    let names = file_names(folder);
    let entries = names.iter().skip(2 * page).take(2);
    let entries: Vec<_> = entries.map(|path| json!({"path": path})).collect();
    let reply = Reply {
        body: json!(entries).to_string().into(),
        ..Reply::status(200)
    };
    let next = format!(
        "http://{host}/api/models/owner/repo/tree/main?cursor={}",
        page + 1
    );
    match 2 * (page + 1) < names.len() {
        true => reply.header("Link", format!("<{next}>; rel=\"next\"")),
        false => reply,
    }
}

fn hub_reply(folder: &Path, storage_url: &str, request: &Request) -> Reply {
    let path = &request.path;
    // A file that is not in the subfolder after `/owner/repo/resolve/REVISION/` is taken from the top.
    let inner = path
        .splitn(6, '/')
        .nth(5)
        .filter(|name| folder.join(name).is_file());
    let name = inner.unwrap_or(request.file_name());
    let file = folder.join(name);
    let listed = path.strip_prefix("/api/models/owner/repo/tree/");
    let reply = if let Some(rest) = path.strip_prefix("/owner/renamed/") {
        return Reply::status(307).header("Location", format!("/owner/repo/{rest}"));
    } else if let Some((_, query)) = listed.and_then(|rest| rest.split_once('?')) {
        return listing(folder, query, &request.headers["host"]);
    } else if !path.starts_with("/owner/repo/resolve/") {
        return Reply::status(401);
    } else if !file.is_file() {
        Reply::status(404).header("X-Error-Code", "EntryNotFound")
    } else if name.ends_with(".safetensors") || name.ends_with(".gguf") {
        Reply::status(302)
            .header("Location", format!("{storage_url}/{name}"))
            .header("X-Linked-Etag", format!("\"{}\"", sha256(&file)))
            .header("X-Linked-Size", file.metadata().unwrap().len())
    } else {
        Reply::ranged(&file, request).header("ETag", format!("W/\"{}\"", git_hash(&file)))
    };
    reply.header("X-Repo-Commit", COMMIT)
}

#[test]
fn a_hub_model_is_cached_in_the_standard_layout() {
    let hub = Hub::start(&fixture(TINY));
    Case::tiny().check(hub.run("owner/repo"));

    assert_eq!(fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
    let (snapshot, names) = (
        hub.cached("snapshots").join(COMMIT),
        file_names(&fixture(TINY)),
    );
    assert_eq!(file_names(&snapshot), names);
    assert_eq!(file_names(&hub.cached("blobs")).len(), names.len());
    let blob = format!("../../blobs/{}", sha256(&fixture(TINY).join(WEIGHTS)));
    assert!(cfg!(windows) || snapshot.join(WEIGHTS).read_link().unwrap() == Path::new(&blob));

    hub.server.take_requests();
    Case::tiny().check(hub.run(&format!("{}/owner/repo/tree/main", hub.server.url)));
    assert_eq!(hub.server.take_requests().len(), 1);
}

#[test]
fn a_cached_model_opens_without_the_hub() {
    let hub = Hub::start(&fixture(TINY));
    let offline = || hub.run("owner/repo").env("HF_HUB_OFFLINE", "true");
    offline()
        .arg("Hello")
        .fails("model_not_found", &["HF_HUB_OFFLINE"]);
    Case::tiny().check(hub.run("owner/repo"));

    hub.server.take_requests();
    Case::tiny().check(offline());
    let elsewhere = offline().env("HF_HOME", hub.home.join("other"));
    Case::tiny().check(elsewhere.env("HF_HUB_CACHE", hub.home.join("hub")));
    assert!(hub.server.take_requests().is_empty());

    hub.alter(|_, _| Reply::status(503));
    let printed = Case::tiny().ask(hub.run("owner/repo")).succeeds();
    assert!(printed.stderr.contains("using the cached owner/repo"));
}

#[test]
fn a_new_commit_replaces_the_old_only_once_it_is_whole() {
    let hub = Hub::start(&fixture(TINY));
    let current = || fs::read_to_string(hub.cached("refs/main")).unwrap();
    Case::tiny().check(hub.run("owner/repo"));

    hub.alter(|request, reply| match request.file_name() {
        WEIGHTS => Reply::status(500),
        _ => reply.header("X-Repo-Commit", NEWER_COMMIT),
    });
    hub.run("owner/repo")
        .arg("Hello")
        .fails("download_failed", &[WEIGHTS, "500"]);
    assert_eq!(current(), COMMIT);

    hub.storage.take_requests();
    hub.alter(|_, reply| reply.header("X-Repo-Commit", NEWER_COMMIT));
    Case::tiny().check(hub.run("owner/repo"));
    assert_eq!(current(), NEWER_COMMIT);
    assert!(
        hub.storage.take_requests().is_empty(),
        "the weights did not change"
    );
}

#[test]
fn shards_and_ggufs_in_subfolders_load_from_the_hub() {
    let hub = Hub::start(&fixture(SHARDED));
    let reply = |run: Program| run.words("--max-tokens 8").succeeds().stdout;
    assert_eq!(
        reply(hub.connect(run("owner/repo"))),
        reply(run(fixture(SHARDED)))
    );

    let files = served_files();
    let hub = Hub::start(files.path());
    Case::tiny().check(hub.run("owner/repo/float/F32.gguf"));
    Case::tiny().check(
        hub.run("owner/repo/float/F32.gguf")
            .env("HF_HUB_OFFLINE", "1"),
    );
}

#[test]
fn the_token_goes_to_the_hub_and_nowhere_else() {
    let hub = Hub::start(&fixture(TINY));
    let tokens = |server: &Server| {
        let token = |request: Request| request.headers.get("authorization").cloned();
        let mut tokens: Vec<_> = server.take_requests().into_iter().map(token).collect();
        tokens.dedup();
        tokens
    };
    Case::tiny().check(hub.run("owner/renamed").env("HF_TOKEN", "made-up"));
    Case::tiny().check(hub.run(&hub.storage.url).env("HF_TOKEN", "made-up"));
    assert_eq!(tokens(&hub.server), [Some("Bearer made-up".to_owned())]);
    assert_eq!(tokens(&hub.storage), [None]);
}

#[test]
fn weights_are_not_downloaded_until_they_are_needed_and_usable() {
    let files = served_files();
    files.edit_json("config.json", |config| {
        config["model_type"] = json!("mamba")
    });
    let hub = Hub::start(files.path());
    hub.run("owner/repo")
        .arg("Hello")
        .fails("model_unsupported", &["mamba"]);
    assert!(hub.storage.take_requests().is_empty());

    let tokenize = hub.connect(tokenrail("tokenize owner/repo/F32.gguf"));
    assert_eq!(tokenize.stdin("!").succeeds().json(), json!([3]));
    assert!(!hub.has_cached_weights());
}

#[test]
fn a_split_gguf_loads_from_a_url_and_from_the_hub() {
    let (files, expected) = (Scratch::with_copy_of(SPLIT), whole_reply());
    let hub = Hub::start(files.path());
    let reply = |run: Program| run.words("--max-tokens 8").succeeds().stdout;
    let url = format!("{}/{}?key=1", hub.storage.url, PARTS[1]);
    assert_eq!(reply(run(&url)), expected);

    let pull = hub
        .connect(tokenrail("pull"))
        .arg(format!("owner/repo/{}", PARTS[2]));
    assert_eq!(reply(run(pull.succeeds().stdout.trim())), expected);
    let offline = hub
        .connect(run("owner/repo:Q4_0"))
        .env("HF_HUB_OFFLINE", "1");
    assert_eq!(reply(offline), expected);

    fs::remove_file(files.join(PARTS[2])).unwrap();
    let hub = Hub::start(files.path());
    for model in [&url, "owner/repo:Q4_0"] {
        hub.connect(run(model))
            .fails("model_not_found", &[PARTS[2], "missing"]);
    }
}

#[test]
fn a_tag_picks_a_gguf_and_then_needs_no_hub() {
    let files = Scratch::with_copy_of(SPLIT);
    files.convert(&fixture(TINY), "F32");
    fs::rename(
        files.convert(&fixture(TINY), "Q8_0"),
        files.join("z.q8_0.gguf"),
    )
    .unwrap();
    // Repositories of GGUFs often have one.
    files.write("config.json", "{}");
    let hub = Hub::start(files.path());
    let fails = |run: Program, code, phrase| run.arg("Hello").fails(code, &[phrase]);
    let absent = || hub.run("owner/repo:Q4_K_M");
    fails(
        absent(),
        "model_not_found",
        "no Q4_K_M file; the repository has F32, Q4_0, Q8_0",
    );
    fails(hub.run("owner/typo:F32"), "model_not_found", "HF_TOKEN");

    Case::tiny().check(hub.run("owner/repo:f32"));
    let pull = || hub.connect(tokenrail("pull owner/repo"));
    let default = pull().succeeds().stdout;
    assert!(default.ends_with("z.q8_0.gguf\n"), "{default}");

    hub.server.take_requests();
    Case::tiny().check(hub.run("owner/repo:F32").env("HF_HUB_OFFLINE", "1"));
    assert_eq!(pull().env("HF_HUB_OFFLINE", "1").succeeds().stdout, default);
    fails(
        absent().env("HF_HUB_OFFLINE", "1"),
        "model_not_found",
        "The cache has F32, Q8_0",
    );
    assert!(hub.server.take_requests().is_empty());

    hub.alter(|_, _| Reply::status(503));
    Case::tiny().check(hub.run("owner/repo:F32"));
    fails(absent(), "download_failed", "503");
    hub.alter(|request, reply| {
        let path = request.path.split('?').next().unwrap();
        let host = &request.headers["host"];
        reply.header(
            "Link",
            format!("<http://{host}{path}?cursor=0>; rel=\"next\""),
        )
    });
    fails(absent(), "download_failed", "pages");
}

#[test]
fn what_is_unsupported_is_named_before_the_big_download() {
    // Far more than the system buffers for the connections that read the headers.
    const PADDING: usize = 32 << 20;
    const I32: u8 = 26;
    type Spoil = fn(&Scratch);
    let cases: [(Spoil, &[&str]); 2] = [
        (
            |files| overwrite(&files.join(PARTS[0]), "general.architecture", 12, b"mamba"),
            &["mamba"],
        ),
        (
            |files| overwrite(&files.join(PARTS[2]), "output_norm.weight", 12, &[I32]),
            &[PARTS[2], "I32"],
        ),
    ];
    for (spoil, phrases) in cases {
        let files = Scratch::with_copy_of(SPLIT);
        spoil(&files);
        for part in &PARTS[1..] {
            let file = fs::File::options().write(true).open(files.join(part));
            file.unwrap().set_len(PADDING as u64).unwrap();
        }
        let hub = Hub::start(files.path());
        let url = format!("{}/{}", hub.storage.url, PARTS[0]);
        for command in [
            run("owner/repo"),
            tokenrail("pull owner/repo:Q4_0"),
            run(url),
        ] {
            hub.connect(command).fails("model_unsupported", phrases);
            let sent = hub.storage.take_bytes_sent();
            assert!((1..PADDING).contains(&sent), "{sent} bytes");
        }
    }
}

#[test]
fn a_quantisation_scheme_is_named_with_no_request_for_weights() {
    for method in ["gptq", "bitsandbytes"] {
        let files = Scratch::with_copy_of(TINY);
        files.edit_json("config.json", |config| {
            config["quantization_config"] = json!({ "quant_method": method })
        });
        let hub = Hub::start(files.path());
        hub.connect(run("owner/repo"))
            .fails("model_unsupported", &[method]);
        assert!(hub.storage.take_requests().is_empty());
    }
}

#[test]
fn an_encoders_subfolder_is_downloaded_and_cached() {
    let folder = fixture("families/bert");
    let embed = |model: &Path| tokenrail("embed --backend cpu").arg(model).arg("fleet");
    let (hub, expected) = (Hub::start(&folder), embed(&folder).succeeds().stdout);
    hub.connect(tokenrail("pull owner/repo")).succeeds();
    let offline = hub
        .connect(embed("owner/repo".as_ref()))
        .env("HF_HUB_OFFLINE", "1");
    assert_eq!(offline.succeeds().stdout, expected);
    let cached = hub.cached(&format!("snapshots/{COMMIT}/1_Pooling/config.json"));
    assert!(cached.is_file());
}

#[test]
fn an_unknown_repository_is_not_found() {
    let hub = Hub::start(&fixture(TINY));
    let fails = |model, phrases| {
        hub.run(model)
            .arg("Hello")
            .fails("model_not_found", phrases)
    };
    fails(
        "owner/typo",
        &["owner/typo", "not a local path", "HF_TOKEN"],
    );
    fails("owner/repo/typo.gguf", &["typo.gguf", "404"]);
    assert!(file_names(hub.home.path()).is_empty());
}

#[test]
fn a_pull_goes_on_from_where_the_last_one_stopped() {
    let (hub, weights) = (Hub::start(&fixture(TINY)), fixture(TINY).join(WEIGHTS));
    let whole = fs::read(&weights).unwrap();
    let partial = hub.cached(&format!("blobs/{}.tokenrail.incomplete", sha256(&weights)));
    fs::create_dir_all(hub.cached("blobs")).unwrap();
    let pull = || hub.connect(tokenrail("pull owner/repo"));

    // Only a run that takes this start for its own can get the wrong hash.
    fs::write(&partial, [0; 1000]).unwrap();
    pull().fails("download_failed", &["SHA-256"]);
    assert!(!partial.exists());

    fs::write(&partial, &whole[..whole.len() / 2]).unwrap();
    let folder = pull().succeeds().stdout;
    assert!(fs::read(Path::new(folder.trim()).join(WEIGHTS)).unwrap() == whole);
    assert!(!partial.exists());
    Case::tiny().check(hub.run("owner/repo").env("HF_HUB_OFFLINE", "1"));
}

#[test]
fn a_damaged_download_is_not_cached() {
    let hub = Hub::start(&fixture(TINY));
    hub.alter(|_, reply| match reply.status {
        302 => reply.header("X-Linked-Etag", "0".repeat(64)),
        _ => reply,
    });
    hub.run("owner/repo")
        .arg("Hello")
        .fails("download_failed", &[WEIGHTS, "SHA-256"]);
    assert!(!hub.has_cached_weights());
}

#[test]
fn a_spoilt_cache_is_told_from_a_bad_original() {
    let spoil = |file: &Path, value: f32| {
        let offset = safetensors_offset(file, "model.norm.weight");
        patch(file, offset, &value.to_le_bytes());
    };
    let hub = Hub::start(&fixture(TINY));
    let inspect = || hub.connect(tokenrail("inspect --json owner/repo"));
    assert_eq!(inspect().succeeds().json()["files"][0]["verified"], true);
    let blob = sha256(&fixture(TINY).join(WEIGHTS));
    let cached = hub.cached("blobs").join(&blob);

    spoil(&cached, 0.125);
    let report = inspect().fails("download_failed", &[WEIGHTS, "SHA-256", &blob]);
    assert_eq!(report.json()["health"], "damaged");
    spoil(&cached, f32::NAN);
    let refused = || hub.connect(run("owner/repo"));
    refused().fails("model_invalid", &["is NaN", "does not match", &blob]);
    fs::write(&cached, &fs::read(&cached).unwrap()[..5000]).unwrap();
    refused().fails("model_truncated", &["delete", &blob]);
    fs::remove_file(&cached).unwrap();
    Case::tiny().check(hub.run("owner/repo"));

    let published = Scratch::with_copy_of(TINY);
    spoil(&published.join(WEIGHTS), f32::NAN);
    let hub = Hub::start(published.path());
    let refused = hub.connect(run("owner/repo"));
    refused.fails("model_invalid", &["is NaN", "published like this"]);
}

#[test]
fn inspecting_headers_downloads_no_weights() {
    let hub = Hub::start(&fixture(TINY));
    let inspect = hub.connect(tokenrail("inspect --headers-only owner/repo"));
    assert!(inspect.succeeds().stdout.contains("unchecked"));
    assert!(!hub.has_cached_weights());
}

#[test]
fn names_from_the_server_stay_inside_the_cache() {
    let hub = Hub::start(&fixture(TINY));
    hub.alter(|_, reply| reply.header("X-Repo-Commit", "../../../escaped"));
    hub.run("owner/repo")
        .arg("Hello")
        .fails("download_failed", &["commit"]);
    hub.alter(|_, reply| reply.header("ETag", "\"../../../escaped\""));
    hub.run("owner/repo")
        .arg("Hello")
        .fails("download_failed", &["ETag"]);
    assert!(file_names(hub.home.path()).is_empty());

    let files = Scratch::with_copy_of(SHARDED);
    files.edit_json("model.safetensors.index.json", |index| {
        index["weight_map"]["lm_head.weight"] = json!("../../model-00001-of-00002.safetensors");
    });
    let hub = Hub::start(files.path());
    hub.run("owner/repo")
        .arg("Hello")
        .fails("model_invalid", &["../../model-00001"]);
}
