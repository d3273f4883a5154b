//! Text files in the encodings that editors and shells save.

use tokenrail_error::{Code, Error, Result};

/// Decodes UTF-8, or UTF-16 that starts with a byte-order mark, and drops any such mark.
pub fn decode_text(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xef, 0xbb, 0xbf, ..] => utf8(bytes, 3),
        [0xff, 0xfe, ..] => utf16(bytes, 2, u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(bytes, 2, u16::from_be_bytes),
        _ => utf8(bytes, 0),
    }?;
    // Read in the wrong width, text is valid and full of zeros.
    let cause = "it has a zero byte, as UTF-32 does, and UTF-16 without a byte-order mark";
    match text.contains('\0') {
        true => Err(undecodable(
            cause,
            bytes.iter().take_while(|&&it| it != 0).count(),
        )),
        false => Ok(text),
    }
}

/// Whether text that starts so can be cut at each `\n` byte before it is decoded.
pub fn splits_at_newlines(start: &[u8]) -> bool {
    !matches!(start, [0xfe | 0xff, ..])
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
            let marked = format!("\u{feff}{text}");
            let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            let files: [Vec<u8>; 4] = [text.into(), marked.into_bytes(), little, big];
            for file in &files {
                assert_eq!(decode_text(file).unwrap(), text, "{file:x?}");
            }
        }
    }

    #[test]
    fn errors_name_the_cause_and_the_byte() {
        for (bytes, expected) in [
            (&b"caf\xe9 noir"[..], "byte 3: 0xe9 is not UTF-8"),
            (b"\xef\xbb\xbfa\xe2\x82", "byte 4: the text ends inside"),
            (b"\xff\xfea\0\0\xd8b\0", "byte 4: half a UTF-16"),
            (b"\xfe\xff\0a\0", "byte 4: the text ends inside a UTF-16"),
            (b"\xff\xfe\0\0a\0\0\0", "byte 2: it has a zero byte"),
            (b"a\0\0\0b\0\0\0", "byte 1: it has a zero byte"),
            (b"{\0}\0", "byte 1: it has a zero byte"),
        ] {
            let message = decode_text(bytes).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
