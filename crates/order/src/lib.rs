//! Stable sorts that all share one body. The library's own add some 3 kB to a page's download for
//! each type, so they are kept for where the time goes.

#![forbid(unsafe_code)]

use std::cmp::Ordering;

/// Sorts a slice.
pub trait Order<T> {
    /// As `sort_by`.
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// As `sort_by_key`.
    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_by(|a, b| key(a).cmp(&key(b)));
    }

    /// As `sort`.
    fn order(&mut self)
    where
        T: Ord,
    {
        self.order_by(T::cmp);
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        for (a, b) in sorting_swaps(self.len(), &|a, b| compare(&self[a], &self[b])) {
            self.swap(a, b);
        }
    }
}

#[inline(never)]
fn sorting_swaps(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    if (1..len).all(|index| compare(index - 1, index).is_le()) {
        return Vec::new();
    }
    let (mut sources, mut swaps) = (Vec::from_iter(0..len), Vec::new());
    sources.sort_by(|&a, &b| compare(a, b));
    for start in 0..len {
        // The item from `start` is carried round its cycle, and each swap settles one place.
        let mut place = start;
        loop {
            let source = std::mem::replace(&mut sources[place], place);
            if source == start || source == place {
                break;
            }
            swaps.push((place, source));
            place = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordering_is_the_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let mut found: Vec<_> = (0..len).map(|index| (random.u8(..20), index)).collect();
            let mut expected = found.clone();
            found.order_by_key(|item| item.0);
            expected.sort_by_key(|item| item.0);
            assert_eq!(found, expected);
        }
    }
}
