//! Holds files to the SHA-256 that their source states, as their bytes go by.

use sha2::{Digest, Sha256};
use tokenrail_error::{Code, Result};

use crate::files::{Files, resize};

/// Bytes that nobody asked for are read in pieces of this size.
const PIECE_BYTES: u64 = 1 << 20;

/// Files that are hashed as they are read. Read each from front to back, one after another, and
/// then call [`Self::finish`]. What the reads skip is fetched too; without a checksum, nothing is.
pub struct Verifying<'a, F> {
    files: &'a mut F,
    /// The file last read, and its hash so far if there is one to compare it with.
    current: Option<(String, Option<Hashing>)>,
}

struct Hashing {
    expected: String,
    hash: Sha256,
    position: u64,
}

impl<'a, F: Files> Verifying<'a, F> {
    /// Hashes what is read from `files`.
    pub fn new(files: &'a mut F) -> Self {
        Self {
            files,
            current: None,
        }
    }

    /// Reads the rest of the last file. Gives whether its hash is right, if it has a checksum.
    pub async fn compare(&mut self) -> Result<Option<Result<()>>> {
        let Some((name, Some(mut hashing))) = self.current.take() else {
            return Ok(None);
        };
        let size = self.files.size(&name).await?.unwrap_or(0);
        hashing.catch_up(self.files, &name, size).await?;
        let compared = compare(&hashing.hash.finalize(), &hashing.expected);
        Ok(Some(compared.map_err(|e| e.at(self.files.describe(&name)))))
    }

    /// Reads the rest of the last file, and fails if its hash is wrong.
    pub async fn finish(&mut self) -> Result<()> {
        self.compare().await?.unwrap_or(Ok(()))
    }

    /// Finishes the last file and starts on this one, unless they are the same.
    pub async fn begin(&mut self, name: &str) -> Result<()> {
        if self.current.as_ref().is_none_or(|(last, _)| last != name) {
            self.finish().await?;
            let hashing = self.files.checksum(name).await?.map(|expected| Hashing {
                expected,
                hash: Sha256::new(),
                position: 0,
            });
            self.current = Some((name.to_owned(), hashing));
        }
        Ok(())
    }
}

impl<F: Files> Files for Verifying<'_, F> {
    fn describe(&self, name: &str) -> String {
        self.files.describe(name)
    }

    async fn size(&mut self, name: &str) -> Result<Option<u64>> {
        self.files.size(name).await
    }

    async fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        self.begin(name).await?;
        let Some((_, Some(hashing))) = &mut self.current else {
            return self.files.read(name, offset, into).await;
        };
        hashing.catch_up(self.files, name, offset).await?;
        self.files.read(name, offset, into).await?;
        let seen = (hashing.position - offset).min(into.len() as u64);
        hashing.add(&into[seen as usize..]);
        Ok(())
    }

    /// They are hashed when their turn comes.
    async fn read_aside(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        self.files.read(name, offset, into).await
    }
}

impl Hashing {
    fn add(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.position += bytes.len() as u64;
    }

    async fn catch_up(&mut self, files: &mut impl Files, name: &str, end: u64) -> Result<()> {
        let mut piece = Vec::new();
        while self.position < end {
            resize(&mut piece, (end - self.position).min(PIECE_BYTES) as usize);
            files.read(name, self.position, &mut piece).await?;
            self.add(&piece);
        }
        Ok(())
    }
}

fn compare(hash: &[u8], expected: &str) -> Result<()> {
    let found: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
    if found.eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    Err(Code::DownloadFailed.error(format!(
        "this copy is damaged: its SHA-256 is {found}, but the hub states {expected}. \
         Download it again"
    )))
}
