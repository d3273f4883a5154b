//! Sets of tokens as bit masks: token `id` is bit `id % 32` of word `id / 32`.

#[inline(always)]
pub(crate) fn set(mask: &mut [u32], token: u32) {
    mask[token as usize / 32] |= 1 << (token % 32);
}

pub(crate) fn set_all(mask: &mut [u32], tokens: &[u32]) {
    tokens.iter().for_each(|&token| set(mask, token));
}

pub(crate) fn clear(mask: &mut [u32], token: u32) {
    mask[token as usize / 32] &= !(1 << (token % 32));
}

pub(crate) fn get(mask: &[u32], token: u32) -> bool {
    mask.get(token as usize / 32)
        .is_some_and(|word| word >> (token % 32) & 1 == 1)
}

pub(crate) fn union(mask: &mut [u32], other: &[u32]) {
    mask.iter_mut()
        .zip(other)
        .for_each(|(word, other)| *word |= other);
}

/// A set of tokens, as a list while that is smaller than a mask.
#[derive(Default)]
pub(crate) struct TokenSet {
    list: Vec<u32>,
    mask: Vec<u32>,
}

impl TokenSet {
    #[inline(always)]
    pub fn insert(&mut self, tokens: &[u32], words: usize) {
        for &token in tokens {
            if !self.mask.is_empty() {
                set(&mut self.mask, token);
            } else if self.list.len() < words / 4 {
                self.list.push(token);
            } else {
                set(self.mask_mut(words), token);
            }
        }
    }

    pub fn mask_mut(&mut self, words: usize) -> &mut [u32] {
        if self.mask.is_empty() {
            self.mask = vec![0; words];
            set_all(&mut self.mask, &std::mem::take(&mut self.list));
        }
        &mut self.mask
    }

    pub fn add_to(&self, mask: &mut [u32]) {
        union(mask, &self.mask);
        set_all(mask, &self.list);
    }

    pub fn heap_bytes(&self) -> usize {
        4 * (self.list.capacity() + self.mask.capacity())
    }
}
