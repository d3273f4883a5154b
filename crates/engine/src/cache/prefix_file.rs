//! The format of a stored prefix, version 1. Numbers are little-endian, and sums are XXH64.
//!
//! | bytes | hold |
//! | --- | --- |
//! | 8 | [`MAGIC`] |
//! | 4 | the count of tokens |
//! | 4 each | the tokens |
//! | the rest | each [chunk](super::prefix::chunks) as the back end gave it, and then its sum in 8 |
//!
//! A file is named `KEY-SUM`, in hexadecimal. The key is the sum of a text that names all that decides
//! its contents, and seeds the sum of its head. A chunk's seed is that sum plus its offset. So neither
//! a file under another name nor a chunk from another place passes.

use tokenrail_plan::Plan;
use twox_hash::XxHash64;

use crate::cache::prefix;

pub(super) const MAGIC: &[u8; 8] = b"TRPREFX1";
/// The magic and the count.
pub(super) const FRONT_BYTES: usize = 12;
pub(super) const SUM_BYTES: usize = 8;

pub(super) struct PrefixFile {
    pub(super) tokens: Vec<u32>,
    pub(super) name: String,
    sum: u64,
}

/// What the names of one identity's files start with.
pub(super) fn stem(identity: &str) -> String {
    format!("{:016x}-", key_of(identity))
}

fn key_of(identity: &str) -> u64 {
    XxHash64::oneshot(0, identity.as_bytes())
}

/// The size of the head that starts so.
pub(super) fn head_bytes(front: &[u8; FRONT_BYTES]) -> Option<u64> {
    let count = front.strip_prefix(MAGIC)?.try_into().ok()?;
    Some(FRONT_BYTES as u64 + 4 * u64::from(u32::from_le_bytes(count)))
}

fn head_of(tokens: &[u32]) -> Vec<u8> {
    let words = std::iter::once(tokens.len() as u32).chain(tokens.iter().copied());
    let bytes = words.flat_map(u32::to_le_bytes);
    MAGIC.iter().copied().chain(bytes).collect()
}

impl PrefixFile {
    pub(super) fn new(identity: &str, tokens: Vec<u32>) -> Self {
        let sum = XxHash64::oneshot(key_of(identity), &head_of(&tokens));
        let name = format!("{}{sum:016x}", stem(identity));
        Self { tokens, name, sum }
    }

    /// The file that has this head. Unless its name is the one that was read, it is damaged.
    pub(super) fn of_head(identity: &str, head: &[u8]) -> Self {
        let words = head[FRONT_BYTES..].as_chunks().0.iter().copied();
        Self::new(identity, words.map(u32::from_le_bytes).collect())
    }

    pub(super) fn head(&self) -> Vec<u8> {
        head_of(&self.tokens)
    }

    pub(super) fn first_offset(&self) -> u64 {
        FRONT_BYTES as u64 + 4 * self.tokens.len() as u64
    }

    /// Its size once it is whole.
    pub(super) fn bytes(&self, plan: &Plan) -> u64 {
        let chunks = prefix::chunks(plan, self.tokens.len(), 0, 0).into_iter();
        chunks.fold(self.first_offset(), |all, it| {
            all + (it.bytes + SUM_BYTES) as u64
        })
    }

    pub(super) fn sum_of(&self, offset: u64, chunk: &[u8]) -> [u8; SUM_BYTES] {
        XxHash64::oneshot(self.sum.wrapping_add(offset), chunk).to_le_bytes()
    }
}
