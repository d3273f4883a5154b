//! Runs the image encoder, and gives a prompt its embeddings.

use std::sync::{Arc, Weak};

use tokenrail_conformance::{Fault, Scrutiny};
use tokenrail_error::{Code, Error, Result};
use tokenrail_models::{Patches, Sight, Vision};
use tokenrail_parts::TRACE;
use tokenrail_plan::{Backend, Placing};
use tokenrail_weights::Files;

use super::album::{Image, Unseen, Wanted};
use super::parts::name;
use super::view::{View, cost};
use crate::cache::key::{Embedded, Seen};
use crate::decode::generation::Generation;
use crate::diagnose::trace::KeptFiles;
use crate::engine::Engine;

/// An image encoder on its back end.
pub(crate) struct Eyes {
    pub(crate) vision: Vision,
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) files: Option<Box<dyn KeptFiles>>,
    /// A view of this image that the back end is part of the way through.
    pub(crate) begun: Option<(Weak<Image>, View)>,
    steps: u64,
}

impl Engine {
    /// Takes a second back end, into which the encoder's weights have been written from these files.
    /// An engine keeps the first encoder that it is given.
    pub fn set_vision(
        &mut self,
        vision: Vision,
        backend: Box<dyn Backend>,
        files: impl Files + 'static,
    ) {
        if self.starter.sight.set(Arc::clone(vision.sight())).is_ok() {
            self.eyes = Some(Box::new(Eyes {
                vision,
                backend,
                files: Some(Box::new(files)),
                begun: None,
                steps: 0,
            }));
        }
    }

    /// How many views the encoder has begun: one for each new image, or for each tile of one.
    pub fn encodings(&self) -> u64 {
        self.eyes.as_ref().map_or(0, |eyes| eyes.steps)
    }

    /// Has the encoder do a little, if any of the generations needs it. Those whose images are all
    /// encoded can then be read.
    pub(crate) async fn look(&mut self, generations: &mut [&mut Generation]) {
        let Some(eyes) = &mut self.eyes else { return };
        let plan = self.model.plan();
        // About as much as a step of the prompt is.
        let tokens = self.image_stride.min(plan.limits.batch);
        let mut work = Some(plan.body.iter().map(|op| cost(plan, op, tokens)).sum());
        for generation in generations
            .iter_mut()
            .filter(|it| it.is_running() && !it.rests)
        {
            let Some(unseen) = &generation.unseen else {
                continue;
            };
            if let Some(next) = unseen.next()
                && let Some(work) = work.take()
            {
                generation.failure = eyes.advance(next, work).await.err();
            }
            if let Some(unseen) = generation.unseen.take_if(|it| it.next().is_none()) {
                (unseen.all.iter()).for_each(|it| self.starter.album.keep(&it.image));
                generation.seen = unseen.seen(eyes.vision.sight(), &generation.tokens);
            }
        }
    }
}

impl Eyes {
    /// Neither an error nor dropping the future harms an image.
    async fn advance(&mut self, wanted: &Wanted, work: u64) -> Result<()> {
        // A view that is under way goes first, or two that take turns would never end.
        let begun = self.begun.take();
        let (image, mut view) = match begun.and_then(|(image, view)| Some((image.upgrade()?, view)))
        {
            Some(begun) => begun,
            None => (Arc::clone(&wanted.image), self.begin(wanted).await?),
        };
        let outcome = match view
            .advance(self.vision.plan(), self.backend.as_mut(), work)
            .await
        {
            Ok(Some(values)) => self.finish(&image, &view, &values).await,
            Ok(None) => {
                self.begun = Some((Arc::downgrade(&image), view));
                Ok(())
            }
            Err(error) => Err(error),
        };
        match Arc::ptr_eq(&image, &wanted.image) {
            true => outcome.map_err(|error| error.at(name(wanted.place))),
            // Its own request will meet any error again.
            false => Ok(()),
        }
    }

    async fn begin(&mut self, wanted: &Wanted) -> Result<View> {
        wanted.prepare(self.vision.sight()).await?;
        self.steps += 1;
        let work = wanted.image.work();
        let pixels = work.views.front().ok_or_else(no_views)?;
        Ok(View::new(self.vision.patches(pixels)?))
    }

    async fn finish(&mut self, image: &Image, view: &View, values: &[f32]) -> Result<()> {
        if !values.iter().all(|x| x.is_finite()) {
            let trace = TRACE
                .run(|| self.trace(view.step(), Scrutiny::Suspects))
                .await;
            return Err(not_finite(trace.ok().and_then(|trace| trace.fault)));
        }
        let (mut work, plan) = (image.work(), self.vision.plan());
        work.views.pop_front();
        let rows = values.chunks(plan[plan.output].width);
        work.embeddings.extend(rows.map(Arc::from));
        Ok(())
    }
}

fn no_views() -> Error {
    Code::Internal.error("an image has no views")
}

fn not_finite(fault: Option<Fault>) -> Error {
    let (code, what) = (
        Code::NonFiniteLogits,
        "the image's embeddings are not finite",
    );
    match fault {
        Some(fault) => code
            .error(format!("{what}, and {}", fault.message))
            .at(fault.place),
        None => code.error(format!(
            "{what}, so the encoder's file or the device is at fault. `inspect` checks the first, \
             and `selftest` the second"
        )),
    }
}

impl Wanted {
    async fn prepare(&self, sight: &Sight) -> Result<()> {
        if !self.is_decoded() {
            let fetched = self.picture.fetch().await;
            fetched.map_err(|error| error.at(name(self.place)))?;
            self.decode(sight)?;
        }
        Ok(())
    }
}

impl Unseen {
    fn next(&self) -> Option<&Wanted> {
        self.all.iter().find(|it| !it.image.is_encoded())
    }

    /// The encoder's step for the last view of the first image, which shows all of it.
    pub(crate) async fn first_step(&self, vision: &Vision) -> Result<Patches> {
        let first = self.all.first().ok_or_else(no_views)?;
        first.picture.fetch().await?;
        let views = vision.sight().views(&*first.picture, &first.image.layout)?;
        vision.patches(views.last().ok_or_else(no_views)?)
    }

    /// What the images make of each of a prompt's positions, up to the one after their last.
    fn seen(&self, sight: &Sight, tokens: &[u32]) -> Vec<Seen> {
        let (mut seen, mut placing) = (Vec::new(), Placing::default());
        let text = |placing| Seen {
            embedded: None,
            placing,
        };
        for Wanted { image, .. } in &self.all {
            for run in image.work().embeddings.chunks(image.layout.run_tokens) {
                let before = tokens[seen.len()..]
                    .iter()
                    .take_while(|&&it| it != sight.stand_in());
                seen.resize(seen.len() + before.count(), text(placing));
                let shift = placing.offsets[0];
                seen.extend(run.iter().enumerate().map(|(index, values)| Seen {
                    embedded: Some(Embedded {
                        values: Arc::clone(values),
                        _image: Arc::clone(image) as _,
                    }),
                    placing: sight.placing(&image.layout, index, shift),
                }));
                placing = sight.placing(&image.layout, run.len(), shift);
            }
        }
        seen.push(text(placing));
        seen
    }
}
