//! Allocation that fails with an error, and a slice that threads write disjoint parts of.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::Pod;
use tokenrail_error::{Code, Error, Result};

pub(crate) const CACHE_LINE: usize = 64;

/// The product of some sizes. Overflow gives a size that no allocation can have.
pub(crate) fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

pub(crate) fn out_of_memory(what: &str) -> Error {
    Code::OutOfMemory.error(format!(
        "there is not enough memory for {what}; use a smaller or more quantised model, or a \
         shorter context"
    ))
}

/// An empty vector with room for `len` values.
pub(crate) fn reserve<T>(len: usize, what: &str) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let reserved = values.try_reserve_exact(len);
    reserved.map_or_else(|_| Err(out_of_memory(what)), |()| Ok(values))
}

/// Values that start as zero, on a cache line of their own.
#[derive(Default)]
pub(crate) struct Aligned<T> {
    values: Vec<T>,
    used: Range<usize>,
}

impl<T: Pod> Aligned<T> {
    pub(crate) fn new(len: usize, what: &str) -> Result<Self> {
        // Asking the allocator for the alignment would make it write the zeros itself.
        let padded = len.saturating_add(2 * CACHE_LINE / size_of::<T>());
        let values = bytemuck::try_zeroed_vec::<T>(padded).map_err(|()| out_of_memory(what))?;
        let start = values.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        let used = start..start + len;
        Ok(Self { values, used })
    }

    /// Asks for huge pages, which spare a pass over the memory most of its address translations.
    pub(crate) fn prefer_huge_pages(&mut self) {
        #[cfg(target_os = "linux")]
        {
            const HUGE_PAGE: usize = 2 << 20;
            let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.values);
            let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            let len = bytes.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
            if len > 0 {
                let start = bytes[skipped..].as_mut_ptr().cast();
                // SAFETY: the range is ours, and this advice leaves its contents alone. If it is
                // refused, we only lose speed.
                unsafe { libc::madvise(start, len, libc::MADV_HUGEPAGE) };
            }
        }
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values[self.used.clone()]
    }
}

impl<T> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.used.clone()]
    }
}

/// A mutable slice lent to several threads at once.
pub(crate) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: threads only ever get `&mut` to different values, which is like sending those.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(crate) fn new(values: &'a mut [T]) -> Self {
        Self {
            start: values.as_mut_ptr(),
            len: values.len(),
            borrow: PhantomData,
        }
    }

    /// Hints that this core is about to write a value. x86 commits stores in order, so one that waits
    /// for another core to give up a cache line soon holds up all the work behind it.
    pub(crate) fn claim(&self, index: usize) {
        let _address = self.start.wrapping_add(index);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing and can't fault, and CPUs without this one skip it.
        unsafe {
            std::arch::asm!(
                "prefetchw [{}]",
                in(reg) _address,
                options(nostack, readonly, preserves_flags)
            );
        }
    }

    /// The `len` values from `start` on.
    ///
    /// # Safety
    /// No two parts that are alive together may overlap.
    #[expect(clippy::mut_from_ref, reason = "the caller keeps parts apart")]
    pub(crate) unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is inside the borrowed slice, and nobody else is using it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
