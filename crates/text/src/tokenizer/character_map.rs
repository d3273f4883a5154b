//! SentencePiece's compiled rules for normalising text.
//!
//! They are the size of a trie, the trie, and then what its keys become, each ended by a zero. The
//! trie is a double array in the layout of the Darts-clone library.

use tokenrail_error::{Error, Result};
use unicode_segmentation::UnicodeSegmentation;

use super::description::invalid;
use super::normalize::too_much_growth;

/// The `tokenizers` library looks up a cluster of characters whole only if it is this short.
const LONGEST_CLUSTER: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct CharacterMap(pub Vec<u8>);

impl CharacterMap {
    /// No bytes are no rules.
    pub fn new(bytes: Vec<u8>) -> Result<Option<Self>> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let this = Self(bytes);
        this.rules()?;
        Ok(Some(this))
    }

    /// Rewrites `text` as the `tokenizers` library does, unless that takes over `limit` bytes.
    pub fn apply(&self, text: &str, limit: usize) -> Result<String> {
        let rules = self.rules()?;
        let mut mapped = String::with_capacity(text.len());
        for cluster in text.graphemes(true) {
            let is_whole = cluster.len() <= LONGEST_CLUSTER && rules.first_for(cluster)?.is_some();
            for piece in cluster.split_inclusive(|_| !is_whole) {
                mapped.push_str(rules.first_for(piece)?.unwrap_or(piece));
                if mapped.len() > limit {
                    return Err(too_much_growth());
                }
            }
        }
        Ok(mapped)
    }

    fn rules(&self) -> Result<Rules<'_>> {
        let split = || {
            let (size, rest) = self.0.split_first_chunk()?;
            let (trie, results) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
            let (units, stray) = trie.as_chunks();
            (stray.is_empty() && !units.is_empty()).then_some(Rules { units, results })
        };
        split().ok_or_else(damaged)
    }
}

struct Rules<'a> {
    units: &'a [[u8; 4]],
    results: &'a [u8],
}

impl<'a> Rules<'a> {
    /// The result of the shortest key that `text` starts with.
    fn first_for(&self, text: &str) -> Result<Option<&'a str>> {
        const IS_VALUE: u32 = 1 << 31;
        const ENDS_KEY: u32 = 1 << 8;
        const FAR: u32 = 1 << 9;
        let unit = |at: u32| match self.units.get(at as usize) {
            Some(&bytes) => Ok(u32::from_le_bytes(bytes)),
            None => Err(damaged()),
        };
        let children =
            |at: u32, node: u32| at ^ (node >> 10 << if node & FAR == 0 { 0 } else { 8 });
        let mut base = children(0, unit(0)?);
        for byte in text.bytes().map(u32::from).take_while(|&byte| byte != 0) {
            let node = unit(base ^ byte)?;
            if node & (IS_VALUE | 0xff) != byte {
                break;
            }
            base = children(base ^ byte, node);
            if node & ENDS_KEY != 0 {
                let rest = self.results.get((unit(base)? & !IS_VALUE) as usize..);
                let result = rest.and_then(|rest| rest.split(|&byte| byte == 0).next());
                let result = result.and_then(|bytes| str::from_utf8(bytes).ok());
                return result.ok_or_else(damaged).map(Some);
            }
        }
        Ok(None)
    }
}

fn damaged() -> Error {
    invalid("the normalizer's `precompiled_charsmap` is damaged")
}
