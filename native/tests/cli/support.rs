//! Scratch folders, and running programs.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, io};

use serde_json::Value;
use tempfile::TempDir;
pub use tokenrail_test_support::{fixture, provided};
use tokenrail_test_support::{reference_script, skip};

pub const TINY: &str = "tiny-llama";
pub const SHARDED: &str = "tiny-llama-sharded";

/// The GPU adapter, if there is one. A software one will do.
pub fn gpu() -> Option<tokenrail_webgpu::Gpu> {
    let gpu = pollster::block_on(tokenrail_webgpu::Gpu::open());
    gpu.map_err(skip).ok()
}

/// Makes tests of the real model take turns, as each wants every core and much memory.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A folder that is removed after the test.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn with_copy_of(model: &str) -> Self {
        let scratch = Self::new();
        copy_folder(&fixture(model), scratch.path());
        scratch
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.join(name), content).unwrap();
        self.join(name)
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut json = serde_json::from_slice(&fs::read(self.join(name)).unwrap()).unwrap();
        edit(&mut json);
        self.write(name, json.to_string());
    }

    /// Converts a model with `tokenrail convert`.
    pub fn convert(&self, model: &Path, format: &str) -> PathBuf {
        let out = self.join(&format!("{format}.gguf"));
        convert(model, &out, format).succeeds();
        out
    }
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in file_names(from) {
        match from.join(&name) {
            inner if inner.is_dir() => copy_folder(&inner, &to.join(name)),
            file => drop(fs::copy(file, to.join(name)).unwrap()),
        }
    }
}

pub fn file_names(folder: &Path) -> Vec<String> {
    let name = |entry: io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    let mut names: Vec<_> = fs::read_dir(folder).unwrap().map(name).collect();
    names.sort();
    names
}

/// The ways that editors and shells save a text.
pub fn saved_forms(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.into(),
        windows.as_str().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

/// A command line to run.
pub struct Program(pub Command);

/// The binary, cut off from the network and from the user's own Hugging Face settings.
pub fn tokenrail(words: &str) -> Program {
    isolated(env!("CARGO_BIN_EXE_tokenrail")).words(words)
}

pub fn isolated(binary: impl AsRef<OsStr>) -> Program {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-hub");
    let mut command = Command::new(binary);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("HF_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("HF_HOME", home).env("HF_HUB_OFFLINE", "1");
    Program(command)
}

/// `tokenrail run` on the CPU, with the prompt of the first record.
pub fn run(model: impl AsRef<OsStr>) -> Program {
    let command = tokenrail("run --backend cpu --threads 1").arg(model);
    command.arg("Explain why the sky is blue.")
}

pub fn convert(model: &Path, out: &Path, format: &str) -> Program {
    tokenrail("convert --type").arg(format).arg(model).arg(out)
}

/// A script of `tests/reference`.
pub fn script(python: &Path, name: &str) -> Program {
    isolated(python).arg(reference_script(name))
}

impl Program {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn words(mut self, words: &str) -> Self {
        self.0.args(words.split_whitespace());
        self
    }

    /// Adds another command line as arguments, for a program that runs it.
    pub fn around(mut self, inner: &Self) -> Self {
        self.0.arg(inner.0.get_program()).args(inner.0.get_args());
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn stdin(mut self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        file.rewind().unwrap();
        self.0.stdin(file);
        self
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Printed {
        let output = self.0.output().unwrap();
        let printed = Printed {
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        };
        assert_eq!(
            output.status.code(),
            Some(status),
            "{:?}\n{printed:#?}",
            self.0
        );
        printed
    }

    #[track_caller]
    pub fn succeeds(self) -> Printed {
        self.exits(0)
    }

    /// Expects an error with this code, whose message has each of the phrases.
    #[track_caller]
    pub fn fails(self, code: &str, phrases: &[&str]) -> Printed {
        let printed = self.exits(1);
        for phrase in [format!("error[{code}]: ").as_str()].iter().chain(phrases) {
            let stderr = &printed.stderr;
            assert!(stderr.contains(phrase), "no `{phrase}` in: {stderr}");
        }
        printed
    }
}

#[derive(Debug)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }
}
