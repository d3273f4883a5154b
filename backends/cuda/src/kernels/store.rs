//! Compiled kernels on disk.
//!
//! A file is named by the SHA-256 of all that went into its image. It holds the SHA-256 of that name
//! and the image, and then the image. A file that is missing, damaged or can't be written only costs
//! a compilation.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokenrail_error::Result;

use super::Compiler;

/// The folder's name, which changes with the layout.
const FORMAT: &str = "cuda-v1";

pub(crate) struct Store(Option<PathBuf>);

impl Store {
    pub(crate) fn new(cache: Option<&Path>) -> Self {
        Self(cache.map(|folder| folder.join(FORMAT)))
    }

    /// The whole of what the compiler gave for this source, now or in an earlier run.
    pub(crate) fn image(&self, compiler: &Compiler, source: &str) -> Result<Vec<u8>> {
        let key = digest(&compiler.identity(), source.as_bytes());
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        let folder = self.0.as_deref();
        if let Some(image) = folder.and_then(|folder| read(folder, &name)) {
            return Ok(image);
        }
        let (image, _) = compiler.compile(source, &[])?;
        _ = folder.map(|folder| write(folder, &name, &image));
        Ok(image)
    }
}

fn digest(label: &str, bytes: &[u8]) -> [u8; 32] {
    let hash = Sha256::new().chain_update(label).chain_update(bytes);
    hash.finalize().into()
}

fn read(folder: &Path, name: &str) -> Option<Vec<u8>> {
    let file = fs::read(folder.join(name)).ok()?;
    let (sum, image) = file.split_first_chunk()?;
    (*sum == digest(name, image)).then(|| image.to_vec())
}

fn write(folder: &Path, name: &str, image: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&[&digest(name, image), image].concat())?;
    file.persist(folder.join(name))?;
    Ok(())
}
