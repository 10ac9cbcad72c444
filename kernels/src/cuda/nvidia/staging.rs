//! Uploads through two pinned buffers: the host fills one while the GPU's copy engine reads the other.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, result};

use super::sleeping_event;
use crate::Result;
use crate::cuda::device::Address;

const HALF_BYTES: usize = 16 << 20;

pub(super) struct Staging {
    /// Two halves, end to end.
    pinned: *mut u8,
    /// For each half, the last copy out of it when it was left.
    copied: [CudaEvent; 2],
    half: usize,
    /// The bytes of this half that have been written,
    filled: usize,
    /// and those of them that a copy has been started for.
    sent: usize,
    /// Where the first byte after those goes.
    target: Address,
}

impl Staging {
    pub(super) fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let copied = [sleeping_event(context)?, sleeping_event(context)?];
        // SAFETY: making the events made the context current, and each byte is written before it is read.
        let pinned = unsafe { result::malloc_host(2 * HALF_BYTES, 0)?.cast() };
        Ok(Self { pinned, copied, half: 0, filled: 0, sent: 0, target: 0 })
    }

    /// Stages `bytes` for `to`, which must follow on from what was staged since the last [`Self::start_copy`].
    ///
    /// # Safety
    /// `to` must have room until the stream has finished.
    pub(super) unsafe fn send(&mut self, stream: &CudaStream, mut to: Address, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.filled == HALF_BYTES {
                // SAFETY: the caller vouches for the room.
                unsafe { self.start_copy(stream)? };
                self.copied[self.half].record(stream)?;
                self.copied[1 - self.half].synchronize()?;
                (self.half, self.filled, self.sent) = (1 - self.half, 0, 0);
            }
            if self.sent == self.filled {
                self.target = to;
            }
            let (now, later) = bytes.split_at(bytes.len().min(HALF_BYTES - self.filled));
            // SAFETY: `now` fits in the rest of this half, which no copy has been started from since it was waited for.
            unsafe { self.pinned.add(self.half * HALF_BYTES + self.filled).copy_from(now.as_ptr(), now.len()) };
            (self.filled, to, bytes) = (self.filled + now.len(), to + now.len() as u64, later);
        }
        Ok(())
    }

    /// Starts to copy what has been staged.
    ///
    /// # Safety
    /// As for [`Self::send`].
    pub(super) unsafe fn start_copy(&mut self, stream: &CudaStream) -> Result<()> {
        let (start, len) = (self.half * HALF_BYTES + self.sent, self.filled - self.sent);
        self.sent = self.filled;
        if len > 0 {
            // SAFETY: these bytes were written, and stay as they are until this half's event has been waited for.
            unsafe {
                let staged = std::slice::from_raw_parts(self.pinned.add(start), len);
                result::memcpy_htod_async(self.target, staged, stream.cu_stream())?;
            }
        }
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_host`, and the queue has waited for the stream.
        let _ = unsafe { result::free_host(self.pinned.cast()) };
    }
}
