//! A model's image encoder, which is loaded when the first image comes.

use clap::{Args, value_parser};
use tokenrail_engine::{Backend, Engine, LoadOptions, Model, Result, Vision};

use crate::device::DeviceArgs;
use crate::files::{Background, ModelFiles, Origin, Purpose};
use crate::progress;

/// The help for every `--mmproj`.
pub(crate) const MMPROJ_HELP: &str = "A GGUF's image encoder: a path, a URL or owner/repo/file.gguf \
    [default: the mmproj file beside the model, or in its repository]";

/// The arguments of every command that takes images.
#[derive(Args, Default)]
#[command(next_help_heading = "Images")]
pub(crate) struct VisionArgs {
    #[arg(long, value_name = "FILE", help = MMPROJ_HELP)]
    pub(crate) mmproj: Option<String>,
    /// The most tokens for one image; fewer are faster and show less [default: the model's own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(crate) image_tokens: Option<u32>,
}

/// The files that an encoder is in.
#[derive(Clone)]
pub(crate) enum EncoderFiles {
    /// Those of this model, or found by it.
    Of(Origin),
    Named(Origin),
}

impl EncoderFiles {
    /// Those that `--mmproj` names, if it is given. A mistyped path is an error at once.
    pub(crate) fn named(mmproj: Option<&str>, purpose: Purpose) -> Result<Option<Self>> {
        let named = |name| Origin::of_mmproj(name, purpose).map(Self::Named);
        mmproj.map(named).transpose()
    }

    /// Checks the encoder, and only then downloads its weights.
    pub(crate) async fn open(
        self,
        model: &Model,
        options: &LoadOptions,
    ) -> Result<(Vision, Background)> {
        let opening = Background::open(|| match self {
            Self::Of(model) => model.open_encoder(),
            Self::Named(mmproj) => ModelFiles::open(mmproj),
        });
        let mut files = opening.await?;
        let source = files.with(|files| Ok(files.source())).await?;
        let vision = Vision::open(&mut files, &source, model, options).await;
        let vision = files.explain(vision).await?;
        files.with(ModelFiles::download_weights).await?;
        Ok((vision, files))
    }
}

/// All that it takes to load an engine's encoder.
#[derive(Clone)]
pub(crate) struct EncoderLoader {
    pub(crate) files: EncoderFiles,
    pub(crate) options: LoadOptions,
    pub(crate) device: DeviceArgs,
    /// The back end that the model is on.
    pub(crate) backend: &'static str,
}

/// An encoder on its back end.
pub(crate) struct Encoder(Vision, Box<dyn Backend>, Background);

impl EncoderLoader {
    /// The future never blocks on a file or a server, so a caller may poll it between other work.
    pub(crate) async fn load(self, model: &Model) -> Result<Encoder> {
        let (vision, mut files) = self.files.open(model, &self.options).await?;
        let write = async |backend: &mut dyn Backend| {
            let bar = progress::bar("Loading the image encoder");
            let written = vision.write_weights(&mut files, backend, bar).await;
            files.explain(written).await
        };
        let what = "the image encoder";
        let backend = self
            .device
            .fill_beside(self.backend, what, vision.plan(), write)
            .await?;
        Ok(Encoder(vision, backend, files))
    }

    /// Has an engine see, unless it does.
    pub(crate) async fn load_into(&self, engine: &mut Engine) -> Result<()> {
        if !engine.starter().sees() {
            self.clone().load(engine.model()).await?.give_to(engine);
        }
        Ok(())
    }
}

impl Encoder {
    pub(crate) fn give_to(self, engine: &mut Engine) {
        engine.set_vision(self.0, self.1, self.2);
    }
}
