//! Memory for weights, activations and caches: aligned, zero at first, and mostly on huge pages.
//!
//! Streaming weights through 4 KB pages costs a TLB miss and, at load, a fault for each. Most layers are smaller than
//! a huge page, so buffers are cut from shared mappings. Pages that are never touched take no memory.

use std::alloc::{Layout, handle_alloc_error};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};

const MAPPING_BYTES: usize = 32 << 20;
const CACHE_LINE: usize = 64;

/// The mapping that buffers are being cut from, and how much of it is taken.
static CURRENT: Mutex<(Weak<MmapRaw>, usize)> = Mutex::new((Weak::new(), 0));

/// Bytes that can be viewed as any plain type.
#[derive(Default)]
pub(super) struct Buffer {
    /// No other buffer has these bytes of the mapping.
    part: Option<(Arc<MmapRaw>, Range<usize>)>,
}

impl Buffer {
    /// Room for `len` zeros of `T`, and a spare cache line: a product reads whole words, so up to one past a row's end.
    pub(super) fn new<T>(len: usize) -> Self {
        let bytes = (len * size_of::<T>()).next_multiple_of(CACHE_LINE) + CACHE_LINE;
        if bytes > MAPPING_BYTES / 2 {
            return Self { part: Some((map(bytes, true), 0..bytes)) };
        }
        let mut current = CURRENT.lock().expect("no allocation panics");
        let (mapping, start) = match current.0.upgrade() {
            Some(mapping) if current.1 + bytes <= MAPPING_BYTES => (mapping, current.1),
            _ => (map(MAPPING_BYTES, true), 0),
        };
        *current = (Arc::downgrade(&mapping), start + bytes);
        Self { part: Some((mapping, start..start + bytes)) }
    }

    /// Zeros on small pages, for memory that threads fill bit by bit: they would all stall on each new huge page.
    pub(super) fn gradual(bytes: usize) -> Self {
        let bytes = bytes.next_multiple_of(CACHE_LINE) + CACHE_LINE;
        Self { part: Some((map(bytes, false), 0..bytes)) }
    }

    /// The first `len` values. If the buffer has to grow for that, its contents are lost.
    pub(super) fn reserve<T: Pod>(&mut self, len: usize) -> &mut [T] {
        let (needed, held) = (len * size_of::<T>(), self.view::<u8>().len());
        if needed + CACHE_LINE > held {
            *self = Self::new::<u8>(needed.max(held + held / 2));
        }
        &mut self.view_mut()[..len]
    }

    /// The whole buffer.
    pub(super) fn view<T: Pod>(&self) -> &[T] {
        let Some((mapping, part)) = &self.part else { return &[] };
        // SAFETY: the part lies in the mapping, which `self` keeps alive, and only `self` can write to it.
        bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(mapping.as_ptr().add(part.start), part.len()) })
    }

    pub(super) fn view_mut<T: Pod>(&mut self) -> &mut [T] {
        let Some((mapping, part)) = &self.part else { return &mut [] };
        // SAFETY: as in `view`, and `self` is borrowed uniquely.
        let bytes = unsafe { std::slice::from_raw_parts_mut(mapping.as_mut_ptr().add(part.start), part.len()) };
        bytemuck::cast_slice_mut(bytes)
    }
}

fn map(bytes: usize, huge_pages: bool) -> Arc<MmapRaw> {
    let Ok(mapping) = MmapMut::map_anon(bytes) else {
        handle_alloc_error(Layout::array::<u8>(bytes).expect("a buffer fits the address space"))
    };
    // This is only advice, and a kernel without huge pages refuses it.
    if huge_pages {
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
    }
    Arc::new(mapping.into())
}

/// A slice that several threads fill, each in parts of its own.
pub(super) struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrowed: PhantomData<&'a mut [T]>,
}

// SAFETY: threads reach the values only through `part`, whose callers keep their parts apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub(super) fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrowed: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps this one is in use while it is.
    #[inline(always)]
    pub(super) unsafe fn part(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the bounds were just checked, and the caller rules out overlaps.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
