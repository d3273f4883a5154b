//! Which way up a file's EXIF data says that it is.

use crate::picture::Size;

const ORIENTATION_TAG: u16 = 0x0112;

/// How to read the stored pixels so as to get the picture that a person sees.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Orientation {
    /// The rows that are seen are stored as columns.
    pub transposed: bool,
    /// The stored columns are read from the right.
    pub from_right: bool,
    /// The stored rows are read from the bottom.
    pub from_bottom: bool,
}

impl Orientation {
    /// EXIF data that is missing or makes no sense leaves a picture as it is, as in a viewer.
    pub fn from_exif(exif: Option<&[u8]>) -> Self {
        let code = exif.and_then(orientation_code).unwrap_or(1);
        Self {
            transposed: matches!(code, 5..=8),
            from_right: matches!(code, 2 | 3 | 7 | 8),
            from_bottom: matches!(code, 3 | 4 | 6 | 7),
        }
    }

    pub fn seen(self, stored: Size) -> Size {
        let Size { width, height } = stored;
        match self.transposed {
            true => Size {
                width: height,
                height: width,
            },
            false => stored,
        }
    }
}

/// Looks up one tag of the first directory. An EXIF library would copy every tag's value, which
/// in a hostile file can each be the whole of the data.
fn orientation_code(exif: &[u8]) -> Option<u16> {
    // JPEG's prefix, which some programs also write in other formats.
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let (head, _) = tiff.split_first_chunk::<8>()?;
    let (short, directory): (fn([u8; 2]) -> u16, _) = match *head {
        [b'I', b'I', 42, 0, offset @ ..] => (u16::from_le_bytes, u32::from_le_bytes(offset)),
        [b'M', b'M', 0, 42, offset @ ..] => (u16::from_be_bytes, u32::from_be_bytes(offset)),
        _ => return None,
    };
    let (count, entries) = tiff.get(directory as usize..)?.split_first_chunk()?;
    let entries = entries.as_chunks::<12>().0.iter();
    let mut entries = entries.take(short(*count).into());
    let entry = entries.find(|entry| short([entry[0], entry[1]]) == ORIENTATION_TAG)?;
    Some(short([entry[8], entry[9]]))
}
