//! The files that tests read: those of `tests/`, outside data sets, and models.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokenrail_error::{Code, Result};
use tokenrail_weights::Files;

use crate::provided;

fn in_tests(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

/// A file or folder of `tests/fixtures`.
pub fn fixture(name: &str) -> PathBuf {
    in_tests("fixtures").join(name)
}

/// A script of `tests/reference`.
pub fn reference_script(name: &str) -> PathBuf {
    in_tests("reference").join(name)
}

/// Constraints, with texts that each accepts and rejects.
pub fn constraint_cases() -> Vec<Value> {
    json_lines(&fs::read_to_string(in_tests("constraints").join("cases.jsonl")).unwrap())
}

/// A value for each line.
pub fn json_lines(text: &str) -> Vec<Value> {
    let lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
    lines.collect()
}

/// The folder of other projects' data sets.
pub struct Data(pub PathBuf);

impl Data {
    /// From `TOKENRAIL_TEST_DATA`. Without it, the test is [skipped](crate::skip).
    pub fn provided() -> Option<Self> {
        provided("DATA").map(Self)
    }

    /// The text of one of its files.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    /// The source of a chat template.
    pub fn template(&self, file: &str) -> String {
        self.read(&format!("templates/{file}"))
    }

    /// What transformers makes of the templates, as `{template, context, expected}`.
    pub fn renderings(&self) -> Vec<Value> {
        json_lines(&self.read("templates/expected.jsonl"))
    }
}

/// A model's files on disk.
pub struct Folder(pub PathBuf);

impl Files for Folder {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.0.join(name).metadata().ok().map(|file| file.len()))
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let mut file = File::open(self.0.join(name)).unwrap();
        file.seek(SeekFrom::Start(offset)).unwrap();
        let read = file.read_exact(into);
        read.map_err(|error| Code::Io.error(error.to_string()))
    }
}
