//! What a picture is, wherever it came from.

use std::fmt;
use std::pin::Pin;

use sha2::{Digest, Sha256};
use tokenrail_error::{Code, Result};

/// A picture's size in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Pixels in a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

impl Size {
    /// The most pixels in a picture.
    pub const MAX_PIXELS: usize = 128_000_000;
    /// The most pixels along one side, which is all that JPEG and GIF can state.
    pub const MAX_SIDE: usize = 65_535;

    /// Refuses a size that is empty, or past [`Self::MAX_PIXELS`] or [`Self::MAX_SIDE`].
    pub fn checked(self) -> Result<Self> {
        let Self { width, height } = self;
        let fault = if width == 0 || height == 0 {
            "so it is empty".to_owned()
        } else if width.max(height) > Self::MAX_SIDE {
            format!("and a side may have {}; scale it down", Self::MAX_SIDE)
        } else if width * height > Self::MAX_PIXELS {
            let most = Self::MAX_PIXELS / 1_000_000;
            format!("and the limit is {most} megapixels; scale it down")
        } else {
            return Ok(self);
        };
        Err(Code::InvalidRequest.error(format!("the image is {width} x {height} pixels, {fault}")))
    }
}

/// An opaque picture, the right way up.
pub trait Picture: fmt::Debug + Send + Sync {
    /// The size that a person sees, after any rotation that the file asks for.
    fn size(&self) -> Size;

    /// A SHA-256 that two pictures share only if they have the same pixels.
    fn digest(&self) -> Result<[u8; 32]>;

    /// Await this just before [`Self::rows`]. A browser decodes only asynchronously, so a page's
    /// picture has no rows until then. All others are ready.
    fn fetch(&self) -> Pin<Box<dyn Future<Output = Result<()>> + '_>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Calls `take` with each row of 8-bit RGB, from the top.
    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()>;
}

/// A picture in memory.
#[derive(Clone, PartialEq, Eq)]
pub struct Pixels {
    /// Its size.
    pub size: Size,
    /// Three bytes for each pixel, row after row.
    pub rgb: Vec<u8>,
}

impl fmt::Debug for Pixels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pixels({} x {})", self.size.width, self.size.height)
    }
}

impl Picture for Pixels {
    fn size(&self) -> Size {
        self.size
    }

    fn digest(&self) -> Result<[u8; 32]> {
        digest_of_pixels(self)
    }

    fn rows(&self, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        let width = self.size.checked()?.width;
        self.rgb.chunks(3 * width).for_each(take);
        Ok(())
    }
}

/// The [digest](Picture::digest) of a picture that is no file.
pub fn digest_of_pixels(picture: &dyn Picture) -> Result<[u8; 32]> {
    let size = picture.size().checked()?;
    let mut hash = Sha256::new_with_prefix("pixels");
    hash.update((size.width as u64).to_le_bytes());
    checked_rows(picture, size, &mut |row| hash.update(row))?;
    Ok(hash.finalize().into())
}

/// Replaces what `rgb` holds by `rgba` as it looks on a white page. Alpha is not premultiplied.
pub fn on_white(rgba: &[u8], rgb: &mut Vec<u8>) {
    let (pixels, _) = rgba.as_chunks::<4>();
    rgb.resize(3 * pixels.len(), 0);
    for (seen, &[red, green, blue, alpha]) in rgb.as_chunks_mut().0.iter_mut().zip(pixels) {
        let blend = |value: u8| 255 - ((u32::from(!value) * u32::from(alpha) + 127) / 255) as u8;
        *seen = match alpha {
            255 => [red, green, blue],
            _ => [blend(red), blend(green), blend(blue)],
        };
    }
}

/// [`Picture::rows`], but `take` gets only rows that fit `size`, and any others are an error.
pub(crate) fn checked_rows(
    picture: &dyn Picture,
    size: Size,
    take: &mut dyn FnMut(&[u8]),
) -> Result<()> {
    let mut left = Some(size.height);
    picture.rows(&mut |row| {
        let fits = row.len() == 3 * size.width;
        left = left.filter(|_| fits).and_then(|left| left.checked_sub(1));
        if left.is_some() {
            take(row);
        }
    })?;
    if left == Some(0) {
        return Ok(());
    }
    let Size { width, height } = size;
    let fault = format!("the image's pixels don't match its size of {width} x {height}");
    Err(Code::InvalidRequest.error(fault))
}

/// An empty buffer with room for so many bytes. Running out of memory would abort a wasm instance.
pub(crate) fn with_room(bytes: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    let fault = "the image is too large for the memory that is left; scale it down";
    match buffer.try_reserve_exact(bytes) {
        Ok(()) => Ok(buffer),
        Err(_) => Err(Code::InvalidRequest.error(fault)),
    }
}
