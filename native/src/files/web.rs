//! A folder on a web server, streamed and not cached.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tokenrail_engine::{Code, Result};
use tokenrail_hub::encode_path;

use super::Store;
use super::http::{Client, display_url};
use super::remote::RemoteFile;

pub(super) struct Web {
    client: Client,
    folder: String,
    query: String,
    /// `None` for a file that the server lacks.
    files: HashMap<String, Option<RemoteFile>>,
}

impl Web {
    pub(super) fn new(folder: String, query: String) -> Self {
        Self::with_client(Client::new(None), folder, query)
    }

    pub(super) fn with_client(client: Client, folder: String, query: String) -> Self {
        let files = HashMap::new();
        Self {
            client,
            folder,
            query,
            files,
        }
    }

    fn file(&mut self, name: &str) -> Result<Option<&mut RemoteFile>> {
        // A server that takes one connection at a time would wait on an unfinished response.
        let others = self.files.iter_mut().filter(|(other, _)| *other != name);
        others
            .flat_map(|(_, file)| file)
            .for_each(RemoteFile::hang_up);
        let file = match self.files.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let url = format!("{}/{}{}", self.folder, encode_path(name), self.query);
                unknown.insert(RemoteFile::open(&self.client, url)?)
            }
        };
        Ok(file.as_mut())
    }
}

impl Store for Web {
    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", display_url(&self.folder))
    }

    fn size(&mut self, name: &str) -> Result<Option<u64>> {
        let size = self.file(name).map(|file| file.map(|file| file.size()));
        size.map_err(|error| error.at(self.describe(name)))
    }

    fn read(&mut self, name: &str, offset: u64, into: &mut [u8]) -> Result<()> {
        let read = self.file(name).and_then(|file| match file {
            Some(file) => file.read(offset, into),
            None => Err(Code::ModelNotFound.error("the server has no such file")),
        });
        read.map_err(|error| error.at(self.describe(name)))
    }
}
