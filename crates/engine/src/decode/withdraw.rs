//! Takes back the syntax of a call or a result that the model wrote into its answer.
//!
//! Such a tag is several tokens in most vocabularies, and its first, such as `<`, starts fair text
//! too. So no mask can forbid it in time. The model is put back to where the tag began instead, and
//! has to go on with a word. The withdrawn tokens stay spent, so that the reply still ends.

use crate::decode::earlier_text::Recall;
use crate::decode::generation::Generation;
use crate::lexicon::set;

impl Generation {
    /// Finds the tokens of the stray tag that the last one ended, if it did.
    pub(crate) fn mark_stray_tokens(&mut self) {
        let Some(mut bytes) = self.reply.strayed else {
            return;
        };
        let mut len = self.tokens.len();
        while bytes > 0 && len > self.usage.prompt_tokens {
            len -= 1;
            bytes = bytes.saturating_sub(self.lexicon.bytes(self.tokens[len]).len());
        }
        self.withdraw_to = Some(len);
    }

    /// Drops the marked tokens. Within a step the tokens only grow, so this is for between steps.
    pub(crate) fn withdraw(&mut self) {
        if let Some(len) = self.withdraw_to.take() {
            self.tokens.truncate(len);
            self.recall = self.recall.take().map(|_| Recall::default());
        }
    }

    /// Leaves in a mask the tokens that start a word, and the ends if there is an answer to end.
    pub(crate) fn demand_words(&self, mask: &mut [u32]) {
        let (lexicon, may_end) = (&self.lexicon, !self.reply.is_blank());
        for id in lexicon.tokens() {
            let first = lexicon.bytes(id).trim_ascii_start().first();
            let is_word = first.is_some_and(|b| b.is_ascii_alphanumeric() || !b.is_ascii());
            if !(is_word || may_end && lexicon.ends.contains(&id)) {
                set(mask, id, false);
            }
        }
    }
}
