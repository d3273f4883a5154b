//! Token bytes to text, a whole character at a time.

/// Turns bytes that arrive in pieces into the text that `String::from_utf8_lossy` would make of
/// them all, holding back only the start of an unfinished character.
#[derive(Clone, Debug, Default)]
pub struct Utf8Stream {
    unfinished: Vec<u8>,
}

impl Utf8Stream {
    /// The text that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.unfinished.extend_from_slice(bytes);
        let last_chunk = self.unfinished.utf8_chunks().last();
        let tail = last_chunk.map_or(&[][..], |chunk| chunk.invalid());
        let may_continue = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let settled = self.unfinished.len() - if may_continue { tail.len() } else { 0 };
        self.take(settled)
    }

    /// Ends the stream. An unfinished character becomes U+FFFD.
    pub fn finish(&mut self) -> String {
        self.take(self.unfinished.len())
    }

    fn take(&mut self, count: usize) -> String {
        String::from_utf8_lossy(self.unfinished.drain(..count).as_slice()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_comes_out_with_its_last_byte() {
        let mut stream = Utf8Stream::default();
        let pieces: Vec<_> = "a🦀".bytes().map(|byte| stream.push(&[byte])).collect();
        assert_eq!(pieces, ["a", "", "", "", "🦀"]);
        assert_eq!(stream.push(&[0xff]), "\u{fffd}");
        assert_eq!(stream.finish(), "");
    }

    #[test]
    fn every_cut_of_every_short_sequence_matches_lossy_decoding() {
        let kinds = [b'a', 0x80, 0x9f, 0xa0, 0xc3, 0xe0, 0xed, 0xf0];
        for choice in 0..8usize.pow(5) {
            let bytes = [0, 3, 6, 9, 12].map(|shift| kinds[choice >> shift & 7]);
            for size in 1..=3 {
                let mut stream = Utf8Stream::default();
                let text: String = bytes.chunks(size).map(|piece| stream.push(piece)).collect();
                assert_eq!(text + &stream.finish(), String::from_utf8_lossy(&bytes));
            }
        }
    }
}
