//! The environment variables that Hugging Face's own client reads.

use std::env;
use std::fs;
use std::path::PathBuf;

use tokenrail_engine::{Code, Result};
use tokenrail_hub::DEFAULT_ENDPOINT;
use url::Url;

use super::folders::{path, user_caches};
use super::http::Client;

#[derive(Clone)]
pub(super) struct Settings {
    /// With no final slash.
    pub(super) endpoint: String,
    pub(super) offline: bool,
    home: Option<PathBuf>,
}

impl Settings {
    pub(super) fn from_environment() -> Self {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
        let endpoint = Url::parse(&endpoint).map_or(endpoint, String::from);
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default();
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            offline: ["1", "on", "yes", "true"].contains(&offline.to_ascii_lowercase().as_str()),
            home: path("HF_HOME").or_else(|| Some(user_caches()?.join("huggingface"))),
        }
    }

    pub(super) fn cache_folder(&self) -> Result<PathBuf> {
        let folder = path("HF_HUB_CACHE").or_else(|| Some(self.home.as_ref()?.join("hub")));
        folder.ok_or_else(|| Code::Io.error("there is no home folder to cache in; set HF_HOME"))
    }

    /// `HF_TOKEN`, or else what `hf auth login` saved.
    fn token(&self) -> Option<String> {
        let saved = || {
            let file = path("HF_TOKEN_PATH").or_else(|| Some(self.home.as_ref()?.join("token")));
            fs::read_to_string(file?).ok()
        };
        let token = variable("HF_TOKEN").or_else(saved)?;
        Some(token.trim().to_owned()).filter(|token| !token.is_empty())
    }

    /// A client that shows the Hub the user's token.
    pub(super) fn client(&self) -> Client {
        Client::new(self.token().map(|token| (self.endpoint.clone(), token)))
    }

    /// The error for a model that has to be fetched, if nothing may be.
    pub(super) fn require_online(&self) -> Result<()> {
        let message = "it is not a local path, and not in the cache; unset HF_HUB_OFFLINE";
        match self.offline {
            true => Err(Code::ModelNotFound.error(message)),
            false => Ok(()),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
