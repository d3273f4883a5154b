//! The folder of stored prefixes.
//!
//! The engine names a prefix `KEY-SUM`. Beside those of one key, `KEY.model` says whose they are: the
//! model's path, or its URL.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::future::ready;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tokenrail_engine::{Code, LocalFuture, Result, Shelf, Shelved};

use crate::files::user_caches;
use crate::output::io_error;

/// The folder's name, which changes with the layout.
const FORMAT: &str = "prefixes-v1";
const NOTE: &str = ".model";

pub(crate) struct Prefixes {
    pub(crate) folder: PathBuf,
}

/// Only their owner may read them, since a cache gives its text away.
fn private() -> (DirBuilder, OpenOptions) {
    let (mut folder, mut file) = (DirBuilder::new(), File::options());
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        folder.mode(0o700);
        file.mode(0o600);
    }
    folder.recursive(true);
    file.write(true);
    (folder, file)
}

fn key_of(name: &str) -> Option<&str> {
    let (key, sum) = name.split_once('-')?;
    let is_number = |text: &str| u64::from_str_radix(text, 16).is_ok();
    (is_number(key) && is_number(sum)).then_some(key)
}

impl Prefixes {
    pub(crate) fn of_user() -> Result<Self> {
        let missing = || Code::Io.error("there is no home folder for prefixes; set XDG_CACHE_HOME");
        let folder = user_caches().ok_or_else(missing)?;
        let folder = folder.join("tokenrail").join(FORMAT);
        Ok(Self { folder })
    }

    fn note_of(&self, name: &str) -> PathBuf {
        (self.folder).join(format!("{}{NOTE}", key_of(name).unwrap_or_default()))
    }

    fn files(&self) -> Result<Vec<Shelved>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| io_error(self.folder.display(), "list", &error))?,
        };
        // Another program may delete one meanwhile.
        let describe = |entry: fs::DirEntry| {
            let (name, metadata) = (
                entry.file_name().into_string().ok()?,
                entry.metadata().ok()?,
            );
            let written = metadata.modified().ok()?.duration_since(UNIX_EPOCH);
            key_of(&name).is_some().then(|| Shelved {
                name,
                bytes: metadata.len(),
                written: written.unwrap_or_default().as_micros() as u64,
            })
        };
        Ok(entries.flatten().filter_map(describe).collect())
    }

    /// Each model's files. Those of a model that is no longer on the disk are deleted.
    pub(crate) fn by_model(&self) -> Result<BTreeMap<String, Vec<Shelved>>> {
        let mut models: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let is_gone = |path: &Path| path.is_absolute() && matches!(path.try_exists(), Ok(false));
        for file in self.files()? {
            match fs::read_to_string(self.note_of(&file.name)) {
                Ok(model) if !is_gone(Path::new(&model)) => {
                    models.entry(model).or_default().push(file)
                }
                _ => self.delete(&file.name)?,
            }
        }
        Ok(models)
    }

    /// Deletes a prefix, and with a key's last its note.
    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        let remove = |path: PathBuf| match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(io_error(path.display(), "delete", &error))
            }
            _ => Ok(()),
        };
        remove(self.folder.join(name))?;
        match self
            .files()?
            .iter()
            .any(|it| key_of(&it.name) == key_of(name))
        {
            true => Ok(()),
            false => remove(self.note_of(name)),
        }
    }

    /// The folder as one model's engine uses it.
    pub(crate) fn shelf_of(self, model: String) -> Box<dyn Shelf> {
        Box::new(ModelShelf(self, model))
    }
}

struct ModelShelf(Prefixes, String);

impl Shelf for ModelShelf {
    fn list(&mut self) -> LocalFuture<'_, Result<Vec<Shelved>>> {
        Box::pin(ready(self.0.files()))
    }

    fn read<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        into: &'a mut [u8],
    ) -> LocalFuture<'a, Result<()>> {
        let path = self.0.folder.join(name);
        let read = File::open(&path).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(into)
        });
        Box::pin(ready(
            read.map_err(|error| io_error(path.display(), "read", &error)),
        ))
    }

    fn write<'a>(
        &'a mut self,
        name: &'a str,
        offset: u64,
        bytes: &'a [u8],
    ) -> LocalFuture<'a, Result<()>> {
        let (path, (folder, mut file)) = (self.0.folder.join(name), private());
        let mut write = || {
            if offset == 0 {
                folder.create(&self.0.folder)?;
                let mut note = file.create(true).open(self.0.note_of(name))?;
                note.write_all(self.1.as_bytes())?;
            }
            let mut file = file.open(&path)?;
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(bytes)
        };
        Box::pin(ready(
            write().map_err(|error| io_error(path.display(), "write", &error)),
        ))
    }

    fn remove<'a>(&'a mut self, name: &'a str) -> LocalFuture<'a, Result<()>> {
        Box::pin(ready(self.0.delete(name)))
    }
}
