//! Spells exact bytes in tokens, where encoding would add a space or read a control token.

use tokenrail_text::Tokenizer;

/// A vocabulary's plain tokens in byte order, which serves as a trie.
pub(crate) struct Spelling {
    sorted: Vec<u32>,
}

impl Spelling {
    /// Uses the ids below `size`.
    pub(crate) fn new(tokenizer: &Tokenizer, size: usize) -> Self {
        let plain = |&id: &u32| tokenizer.token_bytes(id).is_some_and(|b| !b.is_empty());
        let mut sorted: Vec<u32> = (0..size as u32).filter(plain).collect();
        // Of equal tokens the highest id comes first, since byte-fallback tokens have low ones.
        sorted.sort_by_key(|&id| (tokenizer.token_bytes(id), u32::MAX - id));
        Self { sorted }
    }

    /// The fewest tokens that make exactly `text`, if the vocabulary can.
    pub(crate) fn spell(&self, tokenizer: &Tokenizer, text: &[u8]) -> Option<Vec<u32>> {
        let bytes = |id: u32| tokenizer.token_bytes(id).unwrap_or_default();
        // For each start: how many tokens the rest takes, and the first of them.
        let mut best: Vec<Option<(usize, u32)>> = vec![None; text.len() + 1];
        best[text.len()] = Some((0, 0));
        for start in (0..text.len()).rev() {
            let mut ids = self.sorted.as_slice();
            for (depth, byte) in text[start..].iter().enumerate() {
                ids = &ids[ids.partition_point(|&id| bytes(id).get(depth) < Some(byte))..];
                ids = &ids[..ids.partition_point(|&id| bytes(id).get(depth) == Some(byte))];
                let Some(&id) = ids.first() else { break };
                let rest = best[start + depth + 1].filter(|_| bytes(id).len() == depth + 1);
                if let Some((count, _)) = rest
                    && best[start].is_none_or(|(fewest, _)| count < fewest)
                {
                    best[start] = Some((count + 1, id));
                }
            }
        }
        let (mut tokens, mut at) = (Vec::new(), 0);
        while at < text.len() {
            let (_, id) = best[at]?;
            tokens.push(id);
            at += bytes(id).len();
        }
        Some(tokens)
    }
}
