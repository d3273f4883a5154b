//! The Hub's entity tags, each of which is a hash of its file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha1::Sha1;
use sha2::Sha256;
use sha2::digest::DynDigest;

const CHUNK_BYTES: usize = 1 << 20;
const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// An entity tag without its quotes, checked because it becomes a file's name.
#[derive(Clone, PartialEq)]
pub(super) struct Etag(String);

impl Etag {
    pub(super) fn parse(header: &str) -> Option<Self> {
        let tag = header.trim_start_matches("W/").trim_matches('"');
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        let is_safe = (1..=128).contains(&tag.len()) && tag.bytes().all(is_plain);
        is_safe.then(|| Self(tag.to_owned()))
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    /// The Hub tags each large file with its SHA-256.
    pub(super) fn sha256(&self) -> Option<&str> {
        self.is_hash(SHA256_DIGITS).then_some(&self.0)
    }

    /// Whether a file has the hash that this is. A tag that is no hash fits any file.
    pub(super) fn fits(&self, path: &Path, mut progress: impl FnMut(u64, u64)) -> io::Result<bool> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        let (mut hashing, mut chunk, mut done) = (self.hashing(size), vec![0; CHUNK_BYTES], 0);
        while let len @ 1.. = file.read(&mut chunk)? {
            hashing.add(&chunk[..len]);
            done += len as u64;
            progress(done, size);
        }
        Ok(hashing.fits())
    }

    /// Starts on a file of this size.
    pub(super) fn hashing(&self, size: u64) -> Hashing<'_> {
        let mut hashes: Vec<Box<dyn DynDigest>> = Vec::new();
        if self.is_hash(SHA256_DIGITS) {
            hashes.push(Box::<Sha256>::default());
        } else if self.is_hash(SHA1_DIGITS) {
            // A small file's tag is its name in Git. A mirror's may be the SHA-1 of its bytes alone.
            hashes.resize_with(2, || Box::<Sha1>::default());
            hashes[0].update(format!("blob {size}\0").as_bytes());
        }
        Hashing { tag: self, hashes }
    }

    fn is_hash(&self, digits: usize) -> bool {
        self.0.len() == digits && self.0.bytes().all(|b| b.is_ascii_hexdigit())
    }
}

/// A file's bytes so far, in each hash that its tag could be.
pub(super) struct Hashing<'a> {
    tag: &'a Etag,
    hashes: Vec<Box<dyn DynDigest>>,
}

impl Hashing<'_> {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        self.hashes.iter_mut().for_each(|hash| hash.update(bytes));
    }

    pub(super) fn fits(self) -> bool {
        let is_tag = |hash: Box<dyn DynDigest>| {
            let hash = hash.finalize();
            let digits = hash.iter().map(|byte| format!("{byte:02x}"));
            digits.collect::<String>().eq_ignore_ascii_case(&self.tag.0)
        };
        self.hashes.is_empty() || self.hashes.into_iter().any(is_tag)
    }
}
