//! Text files in the encodings that editors and shells save.

use tokenrail_error::{Code, Error, Result};

/// Decodes UTF-8, or UTF-16 in either byte order, and drops a byte-order mark.
///
/// UTF-16 without a mark is known by the zero bytes that its ASCII characters leave on one side,
/// so it needs at least one, such as a space or a line break.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(undecodable("this is UTF-32", 0)),
        [0xef, 0xbb, 0xbf, ..] => utf8(bytes, 3),
        [0xff, 0xfe, ..] => utf16(bytes, 2, u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(bytes, 2, u16::from_be_bytes),
        _ => unmarked(bytes),
    }
}

fn unmarked(bytes: &[u8]) -> Result<String> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let count = |side: usize, most: u8| pairs.iter().filter(|pair| pair[side] <= most).count();
    // White space counts first, since an ideograph such as U+4E00 has its zero on the other side.
    let [big, little] = [0, 1].map(|side| {
        let is_space = |pair: &&[u8; 2]| pair[side] == 0 && pair[1 - side].is_ascii_whitespace();
        (pairs.iter().filter(is_space).count(), count(side, 0))
    });
    let high_side = usize::from(little > big);
    // Latin, Greek, Cyrillic and Arabic UTF-16 can also be valid UTF-8, full of control codes.
    let alphabetic = odd.is_empty() && count(high_side, 8) > pairs.len() / 2;

    let as_utf8 = utf8(bytes, 0);
    if big == little || (as_utf8.is_ok() && !alphabetic) {
        as_utf8
    } else if pairs.contains(&[0, 0]) {
        Err(undecodable("this is UTF-32, or not text", 0))
    } else if high_side == 1 {
        utf16(bytes, 0, u16::from_le_bytes)
    } else {
        utf16(bytes, 0, u16::from_be_bytes)
    }
}

fn utf8(bytes: &[u8], start: usize) -> Result<String> {
    let text = str::from_utf8(&bytes[start..]).map_err(|error| {
        let offset = start + error.valid_up_to();
        match error.error_len() {
            Some(_) => undecodable(&format!("{:#04x} is not UTF-8", bytes[offset]), offset),
            None => undecodable("the text ends inside a UTF-8 character", offset),
        }
    })?;
    Ok(text.to_owned())
}

fn utf16(bytes: &[u8], start: usize, unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd) = bytes[start..].as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    let mut offset = start;
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let character = decoded.map_err(|_| undecodable("half a UTF-16 surrogate pair", offset))?;
        offset += 2 * character.len_utf16();
        text.push(character);
    }
    if odd.is_empty() {
        Ok(text)
    } else {
        Err(undecodable(
            "the text ends inside a UTF-16 character",
            offset,
        ))
    }
}

fn undecodable(cause: &str, offset: usize) -> Error {
    let error = Code::InvalidRequest.error(format!("{cause}; save the file as UTF-8"));
    error.at(format_args!("byte {offset}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_way_of_saving_gives_the_same_text() {
        for text in [
            "",
            "a",
            "{\"né\": \"🦀\"}\r\n",
            "你好，世界。这是一句话\n",
            "Привет, мир",
        ] {
            for saved in [text.to_owned(), format!("\u{feff}{text}")] {
                let little = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
                let big = saved.encode_utf16().flat_map(u16::to_be_bytes).collect();
                let files: [Vec<u8>; 3] = [saved.into_bytes(), little, big];
                for file in &files {
                    assert_eq!(decode_text(file).unwrap(), text, "{file:x?}");
                }
            }
        }
    }

    #[test]
    fn a_stray_zero_byte_does_not_make_utf16() {
        assert_eq!(decode_text(b"one\0two three!").unwrap(), "one\0two three!");
    }

    #[test]
    fn errors_name_the_cause_and_the_byte() {
        for (bytes, expected) in [
            (&b"caf\xe9 noir"[..], "byte 3: 0xe9 is not UTF-8"),
            (b"\xef\xbb\xbfa\xe2\x82", "byte 4: the text ends inside"),
            (b"\xff\xfea\0\0\xd8b\0", "byte 4: half a UTF-16"),
            (b"\xfe\xff\0a\0", "byte 4: the text ends inside a UTF-16"),
            (b"\xff\xfe\0\0a\0\0\0", "byte 0: this is UTF-32"),
            (b"a\0\0\0b\0\0\0", "byte 0: this is UTF-32"),
        ] {
            let message = decode_text(bytes).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
