//! The items of recent responses, for clients that send back only their ids, as the AI SDK does.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

/// Some eight million tokens.
const MAX_BYTES: usize = 32 << 20;
/// About what an item takes beside its JSON.
const OVERHEAD: usize = 256;

/// Holds items in memory, and forgets first the one that has been unused for longest.
#[derive(Debug, Default)]
pub struct ItemStore(Mutex<Items>);

#[derive(Debug, Default)]
struct Items {
    /// When each was last used, and its JSON.
    by_id: HashMap<String, (u64, String)>,
    by_use: BTreeMap<u64, String>,
    uses: u64,
    bytes: usize,
}

impl Items {
    fn remove(&mut self, id: &str) -> Option<String> {
        let (used, json) = self.by_id.remove(id)?;
        self.by_use.remove(&used);
        self.bytes -= json.len() + OVERHEAD;
        Some(json)
    }

    fn insert(&mut self, id: &str, json: String) {
        self.remove(id);
        (self.uses, self.bytes) = (self.uses + 1, self.bytes + json.len() + OVERHEAD);
        self.by_use.insert(self.uses, id.to_owned());
        self.by_id.insert(id.to_owned(), (self.uses, json));
        while self.bytes > MAX_BYTES
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.remove(&oldest);
        }
    }
}

impl ItemStore {
    pub(super) fn keep(&self, id: &str, json: String) {
        let mut items = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        items.insert(id, json);
    }

    pub(super) fn get(&self, id: &str) -> Option<String> {
        let mut items = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let json = items.remove(id)?;
        items.insert(id, json.clone());
        Some(json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_item_unused_for_longest_makes_way() {
        let (store, third) = (ItemStore::default(), " ".repeat(MAX_BYTES / 3));
        store.keep("a", third.clone());
        store.keep("b", third.clone());
        assert!(store.get("a").is_some());
        store.keep("c", third);
        let held = ["a", "b", "c"].map(|id| store.get(id).is_some());
        assert_eq!(held, [true, false, true]);
    }
}
