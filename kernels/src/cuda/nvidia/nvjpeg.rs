//! The GPU's hardware JPEG decoder, through nvJPEG. The library is loaded at run time, since a node may lack it.
//!
//! nvJPEG's other backends are not used: they would take the cores or the SMs that the job already keeps busy.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::CudaStream;
use libloading::Library;

use crate::cuda::device::Decode;
use crate::{Error, Result};

// From nvjpeg.h.
const SUCCESS: Status = 0;
const BACKEND_HARDWARE: c_int = 3;
const OUTPUT_RGB_INTERLEAVED: c_int = 5;
/// Chroma is then enlarged as libjpeg does it.
const UPSAMPLING_WITH_INTERPOLATION: c_uint = 1 << 5;

type Status = c_int;
type Handle = *mut c_void;

#[repr(C)]
struct Image {
    channel: [u64; 4],
    pitch: [usize; 4],
}

struct Api {
    create: unsafe extern "C" fn(c_int, *mut c_void, *mut c_void, c_uint, *mut Handle) -> Status,
    destroy: unsafe extern "C" fn(Handle) -> Status,
    create_state: unsafe extern "C" fn(Handle, *mut Handle) -> Status,
    destroy_state: unsafe extern "C" fn(Handle) -> Status,
    info: unsafe extern "C" fn(Handle, *const u8, usize, *mut c_int, *mut c_int, *mut c_int, *mut c_int) -> Status,
    begin_batch: unsafe extern "C" fn(Handle, Handle, c_int, c_int, c_int) -> Status,
    decode: unsafe extern "C" fn(Handle, Handle, *const *const u8, *const usize, *mut Image, *mut c_void) -> Status,
}

impl Api {
    fn load() -> Result<Self, libloading::Error> {
        // SAFETY: the signatures are those of nvjpeg.h for this major version, and the library is never unloaded.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::new("libnvjpeg.so.13")?);
            Ok(Self {
                create: *library.get("nvjpegCreateEx")?,
                destroy: *library.get("nvjpegDestroy")?,
                create_state: *library.get("nvjpegJpegStateCreate")?,
                destroy_state: *library.get("nvjpegJpegStateDestroy")?,
                info: *library.get("nvjpegGetImageInfo")?,
                begin_batch: *library.get("nvjpegDecodeBatchedInitialize")?,
                decode: *library.get("nvjpegDecodeBatched")?,
            })
        }
    }
}

pub(super) struct Nvjpeg {
    api: Api,
    handle: Handle,
    state: Handle,
}

impl Nvjpeg {
    /// None if the library is absent, or the current GPU has no decoder.
    pub(super) fn open() -> Option<Self> {
        let mut this = Self { api: Api::load().ok()?, handle: null_mut(), state: null_mut() };
        let (backend, flags) = (BACKEND_HARDWARE, UPSAMPLING_WITH_INTERPOLATION);
        // SAFETY: null asks for the default allocators, and the handles can be written.
        let opened = unsafe {
            (this.api.create)(backend, null_mut(), null_mut(), flags, &mut this.handle) == SUCCESS
                && (this.api.create_state)(this.handle, &mut this.state) == SUCCESS
        };
        opened.then_some(this)
    }

    /// Whether the library will write as many pixels as there is room for.
    fn agrees_on_size(&self, jpeg: &Decode<'_>) -> bool {
        let (mut components, mut subsampling, mut widths, mut heights) = (0, 0, [0; 4], [0; 4]);
        let (file, len, sizes) = (jpeg.file.as_ptr(), jpeg.file.len(), [widths.as_mut_ptr(), heights.as_mut_ptr()]);
        // SAFETY: each array has a place for each of the four components that there can be.
        let status =
            unsafe { (self.api.info)(self.handle, file, len, &mut components, &mut subsampling, sizes[0], sizes[1]) };
        status == SUCCESS && (widths[0] as usize, heights[0] as usize) == (jpeg.width, jpeg.height)
    }

    /// # Safety
    /// Each `out` must have its room, and the files must stay until the stream has been waited for.
    pub(super) unsafe fn decode(&mut self, jpegs: &[Decode<'_>], stream: &CudaStream) -> Result<()> {
        let files = Vec::from_iter(jpegs.iter().map(|jpeg| jpeg.file.as_ptr()));
        let lengths = Vec::from_iter(jpegs.iter().map(|jpeg| jpeg.file.len()));
        let image = |jpeg: &Decode<'_>| Image { channel: [jpeg.out, 0, 0, 0], pitch: [3 * jpeg.width, 0, 0, 0] };
        let mut images = Vec::from_iter(jpegs.iter().map(image));
        let (Self { api, handle, state }, stream) = (&*self, stream.cu_stream().cast());
        // SAFETY: the arrays are as long as the batch, and the sizes are checked first. Beginning a batch also resets
        // the state after one that failed.
        let decoded = jpegs.iter().all(|jpeg| self.agrees_on_size(jpeg))
            && unsafe {
                (api.begin_batch)(*handle, *state, jpegs.len() as c_int, 1, OUTPUT_RGB_INTERLEAVED) == SUCCESS
                    && (api.decode)(*handle, *state, files.as_ptr(), lengths.as_ptr(), images.as_mut_ptr(), stream)
                        == SUCCESS
            };
        if decoded { Ok(()) } else { Err(Error::Jpeg) }
    }
}

impl Drop for Nvjpeg {
    fn drop(&mut self) {
        for (destroy, handle) in [(self.api.destroy_state, self.state), (self.api.destroy, self.handle)] {
            if !handle.is_null() {
                // SAFETY: each is destroyed once, the state first.
                unsafe { destroy(handle) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_toolkits_library_has_every_function() {
        super::Api::load().unwrap();
    }
}
