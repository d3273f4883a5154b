//! Telling a file's format, and saying why it can't be read.

use std::io;

use infer::{archive, image, text};
use tokenrail_error::{Code, Error, Result};

use super::orientation::Orientation;
use super::raster::Raster;
use super::{gif, jpeg, png, webp};
use crate::picture::Size;

/// Whether a file that starts with these bytes is of some format.
type Matcher = fn(&[u8]) -> bool;

/// The bytes that a [`Matcher`] gets.
const START: usize = 1024;

const READABLE: [&Format; 4] = [&jpeg::FORMAT, &png::FORMAT, &webp::FORMAT, &gif::FORMAT];

/// What people send in their place.
const UNREADABLE: [(Matcher, &str); 10] = [
    (<[u8]>::is_empty, "empty"),
    (image::is_avif, "AVIF"),
    (image::is_heif, "HEIC"),
    (image::is_jxl, "JPEG XL"),
    (image::is_bmp, "BMP"),
    (image::is_tiff, "TIFF"),
    (archive::is_pdf, "a PDF"),
    (is_svg, "SVG"),
    (text::is_html, "a web page (HTML)"),
    (text::is_xml, "XML"),
];

fn is_svg(start: &[u8]) -> bool {
    let has = |tag: &[u8]| start.windows(tag.len()).any(|bytes| bytes == tag);
    has(b"<svg") && !has(b"<html")
}

/// A format that can be read.
pub struct Format {
    pub name: &'static str,
    pub matches: Matcher,
    pub header: fn(&[u8]) -> Reading<Header>,
    /// Decodes a file, given the size in its header.
    pub decode: fn(&[u8], Size) -> Reading<Raster>,
}

/// What is known before decoding.
pub struct Header {
    /// As stored, before any rotation.
    pub size: Size,
    pub orientation: Orientation,
}

pub type Reading<T> = std::result::Result<T, Fault>;

/// Why a file can't be read. The decoders' own messages are left out, since some quote the file.
pub enum Fault {
    CutShort,
    Damaged,
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::CutShort,
            _ => Self::Damaged,
        }
    }
}

impl Format {
    pub fn of(bytes: &[u8]) -> Result<&'static Self> {
        let start = &bytes[..bytes.len().min(START)];
        if let Some(format) = READABLE.iter().find(|format| (format.matches)(start)) {
            return Ok(format);
        }
        let known = UNREADABLE.iter().find(|(matches, _)| matches(start));
        let kind = known.map_or("of an unknown format", |(_, kind)| kind);
        let fault = format!("the image's file is {kind}; use JPEG, PNG, WebP or GIF");
        Err(Code::InvalidRequest.error(fault))
    }

    pub fn explain(&self, fault: Fault) -> Error {
        let state = match fault {
            Fault::CutShort => "cut short",
            Fault::Damaged => "damaged",
            Fault::Other(error) => return error,
        };
        Code::InvalidRequest.error(format!("the image's {} file is {state}", self.name))
    }
}
