//! A model's tokens as the engine sees them: their bytes, and how to spell bytes in them.

use std::sync::{Arc, OnceLock};

use tokenrail_error::{Code, Result};
use tokenrail_grammar::Vocabulary;
use tokenrail_models::Text;
use tokenrail_order::Order;
use tokenrail_text::Tokenizer;

pub(crate) struct Lexicon {
    /// Every token's bytes, end to end. Control tokens have none, but for the markers.
    bytes: Vec<u8>,
    starts: Vec<usize>,
    pub(crate) ends: Vec<u32>,
    /// The control tokens that are part of the model's call or reasoning syntax. They read as their
    /// names, so that grammar and parser need not care whether a tag is one token or several.
    pub(crate) markers: Vec<u32>,
    /// Allows every token that the tokenizer has and the model does not suppress. A model may have spare logits beyond them.
    pub(crate) free_mask: Vec<u32>,
    /// Built when a constraint first needs them.
    vocabulary: OnceLock<Result<Arc<Vocabulary>>>,
    in_byte_order: OnceLock<Vec<u32>>,
    /// Whether each byte is a token by itself.
    singles: [bool; 256],
}

impl Lexicon {
    /// For a model with `size` logits. A control token whose name is in `syntax` is a marker.
    pub(crate) fn new(text: &Text, size: usize, syntax: &str) -> Self {
        let known = |id: &u32| (*id as usize) < size;
        let mut lexicon = Self {
            bytes: Vec::new(),
            starts: vec![0],
            ends: text.end_tokens.iter().copied().filter(known).collect(),
            markers: Vec::new(),
            free_mask: vec![0; size.div_ceil(32)],
            vocabulary: OnceLock::new(),
            in_byte_order: OnceLock::new(),
            singles: [false; 256],
        };
        for id in 0..size as u32 {
            if lexicon.ends.contains(&id) {
                // It ends the text, so it is no part of it.
            } else if let Some(bytes) = text.tokenizer.token_bytes(id) {
                lexicon.bytes.extend(bytes);
                if let [byte] = *bytes {
                    lexicon.singles[usize::from(byte)] = true;
                }
            } else if let Some(name) = text.tokenizer.token_text(id)
                && name.len() > 2
                && syntax.contains(&name)
            {
                lexicon.bytes.extend(name.bytes());
                lexicon.markers.push(id);
            }
            lexicon.starts.push(lexicon.bytes.len());
            if (id as usize) < text.tokenizer.len() {
                set(&mut lexicon.free_mask, id, true);
            }
        }
        // A constraint's masks are left alone: without a token, it might have no way to go on.
        for id in text.suppressed_tokens.iter().copied().filter(known) {
            set(&mut lexicon.free_mask, id, false);
        }
        if lexicon.free_mask.iter().all(|&word| word == 0) {
            lexicon
                .ends
                .iter()
                .for_each(|&id| set(&mut lexicon.free_mask, id, true));
        }
        lexicon
    }

    /// How many logits the model has.
    pub(crate) fn size(&self) -> usize {
        self.starts.len() - 1
    }

    /// One token for each byte, and then the end.
    pub(crate) fn of_bytes() -> Self {
        Self {
            bytes: (0..=u8::MAX).collect(),
            starts: (0..=256).chain([256]).collect(),
            ends: vec![256],
            markers: Vec::new(),
            free_mask: [u32::MAX; 8].into_iter().chain([1]).collect(),
            vocabulary: OnceLock::new(),
            in_byte_order: OnceLock::new(),
            singles: [true; 256],
        }
    }

    pub(crate) fn bytes(&self, token: u32) -> &[u8] {
        match self.starts.get(token as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }

    pub(crate) fn tokens(&self) -> impl Iterator<Item = u32> + use<> {
        0..self.starts.len() as u32 - 1
    }

    /// The mask engine's view of the tokens.
    pub(crate) fn vocabulary(&self) -> Result<Arc<Vocabulary>> {
        let build = || {
            if self.ends.is_empty() {
                let message = "the model names no end token, so constrained output could never end";
                return Err(Code::ModelInvalid.error(message));
            }
            let tokens = self.tokens().map(|id| self.bytes(id));
            let tokens = tokens.map(|bytes| (!bytes.is_empty()).then_some(bytes));
            Vocabulary::new(tokens, &self.ends).map(Arc::new)
        };
        self.vocabulary.get_or_init(build).clone()
    }

    /// The tokens that a model would most likely write `text` in, after the token `before`.
    pub(crate) fn tokenize_after(
        &self,
        before: u32,
        text: &str,
        tokenizer: &Tokenizer,
    ) -> Vec<u32> {
        // What comes before decides where words start, and takes any space that a tokenizer adds.
        let before = str::from_utf8(self.bytes(before)).unwrap_or_default();
        let encode_after = |context: &str| {
            let mut tokens = tokenizer.encode(&[context, text].concat()).ok()?;
            let (mut rest, mut first) = (text.as_bytes(), tokens.len());
            while !rest.is_empty() {
                first = first.checked_sub(1)?;
                let bytes = self.bytes(tokens[first]);
                rest = rest.strip_suffix(bytes).filter(|_| !bytes.is_empty())?;
            }
            Some(tokens.split_off(first))
        };
        let encoded = encode_after(before).or_else(|| encode_after("\n"));
        encoded
            .or_else(|| self.spell(text.as_bytes()))
            .unwrap_or_default()
    }

    /// Whether `text` can be spelled in at most `tokens` tokens.
    pub(crate) fn fits(&self, text: &[u8], tokens: usize) -> bool {
        let bytewise = text.len() <= tokens && text.iter().all(|&b| self.singles[usize::from(b)]);
        bytewise || self.spell(text).is_some_and(|ids| ids.len() <= tokens)
    }

    /// The fewest tokens that make exactly `text`, if the vocabulary can. Encoding it instead might
    /// add a space in front.
    pub(crate) fn spell(&self, text: &[u8]) -> Option<Vec<u32>> {
        self.spell_without(text, &[])
    }

    /// The same with none of the `barred` tokens.
    pub(crate) fn spell_without(&self, text: &[u8], barred: &[u32]) -> Option<Vec<u32>> {
        // Sorted tokens serve as a trie. Of equal ones the highest id comes first, since
        // byte-fallback tokens have low ids.
        let sorted = self.in_byte_order.get_or_init(|| {
            let mut ids: Vec<u32> = self.tokens().collect();
            ids.order_by_key(|&id| (self.bytes(id), u32::MAX - id));
            ids
        });
        // For each start: how many tokens the rest takes, and the first of them.
        let mut best: Vec<Option<(usize, u32)>> = vec![None; text.len() + 1];
        best[text.len()] = Some((0, 0));
        for start in (0..text.len()).rev() {
            let mut ids = sorted.as_slice();
            for (depth, byte) in text[start..].iter().enumerate() {
                let at_depth = |&id: &u32| self.bytes(id).get(depth);
                ids = &ids[ids.partition_point(|id| at_depth(id) < Some(byte))..];
                ids = &ids[..ids.partition_point(|id| at_depth(id) == Some(byte))];
                let Some(&id) = ids.iter().find(|id| !barred.contains(id)) else {
                    break;
                };
                let rest = best[start + depth + 1].filter(|_| self.bytes(id).len() == depth + 1);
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
            at += self.bytes(id).len();
        }
        Some(tokens)
    }
}

pub(crate) fn allows(mask: &[u32], token: u32) -> bool {
    let word = mask.get(token as usize / 32);
    word.is_some_and(|word| word >> (token % 32) & 1 == 1)
}

pub(crate) fn set(mask: &mut [u32], token: u32, allowed: bool) {
    if let Some(word) = mask.get_mut(token as usize / 32) {
        *word = *word & !(1 << (token % 32)) | u32::from(allowed) << (token % 32);
    }
}
