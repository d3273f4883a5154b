//! JPEG, PNG, WebP and GIF files.

mod format;
mod gif;
mod jpeg;
mod orientation;
mod png;
mod raster;
mod webp;

use std::fmt;

use data_url::DataUrl;
use sha2::{Digest, Sha256};
use tokenrail_error::{Code, Result};

use crate::picture::{Picture, Size};
use format::Format;
use orientation::Orientation;

/// The most bytes before a data URL's comma. Parsing them takes quadratic time.
const MAX_MEDIA_TYPE: usize = 4096;

/// A JPEG, PNG, WebP or GIF file. Of an animation, it is the first frame.
///
/// Colour profiles are ignored, as in the image processors that models come with.
pub struct ImageFile {
    bytes: Vec<u8>,
    format: &'static Format,
    stored: Size,
    orientation: Orientation,
}

impl ImageFile {
    /// The most bytes in a file.
    pub const MAX_BYTES: usize = 256 << 20;

    /// Tells the format from the content, and reads the headers. Damage past them shows only in
    /// [`Picture::rows`], which decodes.
    pub fn open(bytes: Vec<u8>) -> Result<Self> {
        check_length(bytes.len())?;
        let format = Format::of(&bytes)?;
        let header = (format.header)(&bytes).map_err(|fault| format.explain(fault))?;
        Ok(Self {
            bytes,
            format,
            stored: header.size.checked()?,
            orientation: header.orientation,
        })
    }

    /// Opens the file in a `data:` URL, whatever media type that states.
    pub fn from_data_url(url: &str) -> Result<Self> {
        check_length(url.len() / 4 * 3)?;
        let has_comma = url.bytes().take(MAX_MEDIA_TYPE).any(|byte| byte == b',');
        let Some(Ok(url)) = has_comma.then(|| DataUrl::process(url)) else {
            let fault = "the image's URL is not a data URL, such as `data:image/png;base64,...`";
            return Err(Code::InvalidRequest.error(fault));
        };
        let Ok((bytes, _fragment)) = url.decode_to_vec() else {
            return Err(Code::InvalidRequest.error("the image's data URL is not valid base64"));
        };
        Self::open(bytes)
    }
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes <= ImageFile::MAX_BYTES {
        return Ok(());
    }
    let most = ImageFile::MAX_BYTES >> 20;
    let fault = format!("the image's file is over the limit of {most} MiB; scale it down");
    Err(Code::InvalidRequest.error(fault))
}

impl fmt::Debug for ImageFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { width, height } = self.size();
        write!(f, "ImageFile({}, {width} x {height})", self.format.name)
    }
}

impl Picture for ImageFile {
    fn size(&self) -> Size {
        self.orientation.seen(self.stored)
    }

    fn digest(&self) -> Result<[u8; 32]> {
        let hash = Sha256::new_with_prefix("file").chain_update(&self.bytes);
        Ok(hash.finalize().into())
    }

    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let raster = (self.format.decode)(&self.bytes, self.stored);
        let raster = raster.map_err(|fault| self.format.explain(fault))?;
        raster.rows(self.orientation, take);
        Ok(())
    }
}
