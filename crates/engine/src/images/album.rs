//! The images that are in use or were lately, so that none is decoded or encoded twice.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokenrail_error::Result;
use tokenrail_image::{Picture, Pixels};
use tokenrail_models::{Layout, Sight};
use tokenrail_parts::Seeing;

use super::parts::name;
use super::spelling::Shown;
use crate::request::Request;

/// Beside those that requests or the cache hold, the latest embeddings of so many bytes are kept.
const KEPT_BYTES: usize = 64 << 20;

/// One picture in one layout. Requests that show the same share it, and only then their cache.
pub(crate) struct Image {
    digest: [u8; 32],
    pub(super) layout: Layout,
    work: Mutex<Work>,
}

#[derive(Default)]
pub(super) struct Work {
    /// What the encoder has yet to see.
    pub(super) views: VecDeque<Pixels>,
    /// What it has made.
    pub(super) embeddings: Vec<Arc<[f32]>>,
}

/// An image as one request shows it.
pub(super) struct Wanted {
    pub(super) image: Arc<Image>,
    pub(super) picture: Arc<dyn Picture>,
    pub(super) place: [usize; 2],
}

/// A generation's images, until the encoder is done with them all.
pub(crate) struct Unseen {
    pub(crate) part: Seeing,
    pub(super) all: Vec<Wanted>,
}

#[derive(Default)]
pub(crate) struct Album {
    alive: Mutex<Vec<Weak<Image>>>,
    /// The oldest first, with their bytes.
    kept: Mutex<VecDeque<(Arc<Image>, usize)>>,
}

/// No step under a lock leaves its value unfit for use.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Image {
    pub(super) fn work(&self) -> MutexGuard<'_, Work> {
        locked(&self.work)
    }

    pub(super) fn is_encoded(&self) -> bool {
        self.work().embeddings.len() == self.layout.tokens()
    }
}

impl Wanted {
    pub(super) fn is_decoded(&self) -> bool {
        let work = self.image.work();
        !(work.views.is_empty() && work.embeddings.is_empty())
    }

    /// The image is not locked meanwhile, as that would hold up the engine.
    pub(super) fn decode(&self, sight: &Sight) -> Result<()> {
        let views = sight.views(&*self.picture, &self.image.layout);
        let views = views.map_err(|error| error.at(name(self.place)))?;
        let mut work = self.image.work();
        if work.views.is_empty() && work.embeddings.is_empty() {
            work.views = views.into();
        }
        Ok(())
    }
}

impl Album {
    /// Natively it decodes the new ones, on the caller's thread. A browser does that only if awaited.
    pub(crate) fn find(&self, shown: Shown<'_>, request: &Request) -> Result<Unseen> {
        let mut all = Vec::new();
        for (attached, layout) in shown.all {
            let (picture, place) = (Arc::clone(&request.images[attached.index]), attached.place);
            let digest = picture.digest().map_err(|error| error.at(name(place)))?;
            let wanted = Wanted {
                image: self.image(digest, layout),
                picture,
                place,
            };
            if !cfg!(target_arch = "wasm32") && !wanted.is_decoded() {
                wanted.decode(shown.sight)?;
            }
            all.push(wanted);
        }
        let part = shown.part;
        Ok(Unseen { part, all })
    }

    fn image(&self, digest: [u8; 32], layout: Layout) -> Arc<Image> {
        let mut alive = locked(&self.alive);
        alive.retain(|image| image.strong_count() > 0);
        let mut known = alive.iter().filter_map(Weak::upgrade);
        let found = known.find(|image| image.digest == digest && image.layout == layout);
        found.unwrap_or_else(|| {
            let work = Mutex::default();
            let image = Arc::new(Image {
                digest,
                layout,
                work,
            });
            alive.push(Arc::downgrade(&image));
            image
        })
    }

    /// Takes an image that has been encoded, and is about to be read.
    pub(super) fn keep(&self, image: &Arc<Image>) {
        let bytes = image
            .work()
            .embeddings
            .iter()
            .map(|row| 4 * row.len())
            .sum();
        let mut kept = locked(&self.kept);
        kept.retain(|(other, _)| !Arc::ptr_eq(other, image));
        kept.push_back((Arc::clone(image), bytes));
        let mut all: usize = kept.iter().map(|it| it.1).sum();
        while all > KEPT_BYTES {
            all -= kept.pop_front().map_or(all, |it| it.1);
        }
    }
}
