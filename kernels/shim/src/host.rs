//! The safe side of shim.cpp: guarded memory, and launches.

use std::ffi::{CStr, CString, c_char};

use forebay_kernels::cuda::device::{Address, Argument, Kernel};

#[cfg(compiled)]
unsafe extern "C" {
    fn shim_launch(name: *const c_char, signature: *const c_char, words: *const u64, blocks: u32) -> *const c_char;
    safe fn shim_kernel_name(number: usize) -> *const c_char;
    safe fn shim_allocate(bytes: usize) -> *mut u8;
    fn shim_free(start: *mut u8, bytes: usize) -> bool;
}

#[cfg(not(compiled))]
use self::absent::*;

/// No device is made where the shim was not compiled.
#[cfg(not(compiled))]
mod absent {
    use super::c_char;

    pub(super) unsafe fn shim_launch(_: *const c_char, _: *const c_char, _: *const u64, _: u32) -> *const c_char {
        unreachable!()
    }

    pub(super) fn shim_kernel_name(_: usize) -> *const c_char {
        unreachable!()
    }

    pub(super) fn shim_allocate(_: usize) -> *mut u8 {
        unreachable!()
    }

    pub(super) unsafe fn shim_free(_: *mut u8, _: usize) -> bool {
        unreachable!()
    }
}

/// One of the shim's own strings, which live as long as the program.
fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: it is null or ends with a NUL.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into())
}

pub(crate) fn kernel_names() -> impl Iterator<Item = String> {
    (0..).map_while(|number| text(shim_kernel_name(number)))
}

/// # Safety
/// The kernel must stay within its buffers. If it strays a little, a guard stops the process.
pub(crate) unsafe fn launch(kernel: Kernel, blocks: u32, arguments: &[Argument]) {
    let letter = |argument: &Argument| match argument {
        Argument::Pointer(_) => b'p',
        Argument::Int(_) => b'i',
        Argument::Float(_) => b'f',
    };
    let [name, signature] = [kernel.to_string().into_bytes(), arguments.iter().map(letter).collect()]
        .map(|text| CString::new(text).unwrap());
    let words = Vec::from_iter(arguments.iter().map(|argument| argument.word()));
    // SAFETY: the shim checks the signature before it reads the words.
    if let Some(fault) = text(unsafe { shim_launch(name.as_ptr(), signature.as_ptr(), words.as_ptr(), blocks) }) {
        panic!("{kernel}: {fault}");
    }
}

/// Memory that starts as NaN, on a multiple of 16 bytes. Touching what follows it faults, and writing just before it
/// or to its last few bytes of padding is found when it is dropped.
pub(crate) struct Guarded {
    pub(crate) address: Address,
    pub(crate) bytes: usize,
}

impl Guarded {
    pub(crate) fn new(bytes: usize) -> Self {
        let start = shim_allocate(bytes.next_multiple_of(16));
        assert!(!start.is_null(), "the host has no room for {bytes} bytes");
        Self { address: start as Address, bytes }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let (start, padded) = (self.address as *mut u8, self.bytes.next_multiple_of(16));
        // SAFETY: these are the start and the size that were allocated.
        let intact = unsafe { (self.bytes..padded).all(|at| *start.add(at) == 0xff) & shim_free(start, padded) };
        assert!(intact || std::thread::panicking(), "something wrote outside a buffer of {} bytes", self.bytes);
    }
}
