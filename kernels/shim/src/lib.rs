//! A stand-in for a GPU, for tests. The CUDA backend runs on it unchanged.
//!
//! | On a GPU | Here |
//! | --- | --- |
//! | Our kernels | The same source, compiled as C++ against `shim.cpp` |
//! | cuBLASLt and cuDNN | Plain loops, in `library.rs` |
//! | nvJPEG | A CPU decoder in its strict mode |
//! | Memory | Guarded, and full of NaN at first |
//! | A stream | A list of work that is put off until someone waits for it |
//! | A graph | A copy of its commands |

#![allow(unsafe_code, reason = "a device's addresses; each block says why it is sound")]

mod host;
mod library;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use forebay_kernels::cuda::device::{Address, Call, Command, Decode, Device, Graph, Memory};
use forebay_kernels::cuda::{Cuda, Limits};
use forebay_kernels::{Error, Precision, Result};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use self::host::Guarded;

/// Limits that small shapes cross.
pub const SMALL: Limits = Limits { scratch_bytes: 1 << 16, tile_pages: 3 };

/// How the pretended GPU behaves, and what has happened on it.
#[derive(Debug, Default)]
pub struct State {
    /// Its memory.
    pub capacity: usize,
    /// Whether cuDNN has no plan for anything.
    pub lacks_cudnn: bool,
    /// The start of the name of a kernel that does nothing.
    pub broken_kernel: Option<&'static str>,
    /// The bytes that are allocated.
    pub used: usize,
    /// The allocations that found no room.
    pub refusals: usize,
    /// The times that a graph was launched.
    pub replays: usize,
    /// The JPEG files that it decoded.
    pub decoded: usize,
    /// The kernels that have run.
    pub launched: BTreeSet<String>,
}

/// One pretended GPU.
#[derive(Clone)]
pub struct Shim(Arc<Mutex<State>>);

impl Shim {
    /// One with 64 MiB. Where the shim could not be compiled, it says that the test is skipped.
    pub fn new() -> Option<Self> {
        if !cfg!(compiled) {
            // The harness hides what `eprintln!` writes in a passing test.
            writeln!(std::io::stderr(), "SKIPPED: running CUDA kernels on the host needs Linux and a C++ compiler")
                .ok();
            return None;
        }
        Some(Self(Arc::new(Mutex::new(State { capacity: 64 << 20, ..State::default() }))))
    }

    /// Its settings and counts.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The CUDA backend, on a new stream.
    pub fn backend(&self, precision: Precision, limits: Limits) -> Cuda {
        Cuda::on(Box::new(Stream::new(self)), precision, limits).unwrap()
    }

    /// The kernels that have not run on it.
    pub fn unused_kernels(&self) -> Vec<String> {
        host::kernel_names().filter(|name| !self.state().launched.contains(name)).collect()
    }
}

struct Allocation(Guarded, Shim);

impl Memory for Allocation {
    fn address(&self) -> Address {
        self.0.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.1.state().used -= self.0.bytes;
    }
}

enum Work {
    Upload(Address, Vec<u8>),
    Run(Command),
}

/// Work runs as late as it may, so that memory which is freed too early faults.
#[derive(Clone)]
struct Stream {
    gpu: Shim,
    work: Arc<Mutex<Vec<Work>>>,
}

impl Stream {
    fn new(gpu: &Shim) -> Self {
        Self { gpu: gpu.clone(), work: Arc::default() }
    }

    fn push(&self, work: Work) -> Result<()> {
        self.work.lock().unwrap().push(work);
        Ok(())
    }
}

struct Replay(Stream, Vec<Command>);

impl Graph for Replay {
    unsafe fn launch(&self) -> Result<()> {
        self.0.gpu.state().replays += 1;
        self.1.iter().try_for_each(|command| self.0.push(Work::Run(command.clone())))
    }
}

impl Device for Stream {
    fn fork(&self) -> Result<Box<dyn Device>> {
        Ok(Box::new(Self::new(&self.gpu)))
    }

    fn free_bytes(&self) -> Result<usize> {
        let state = self.gpu.state();
        Ok(state.capacity.saturating_sub(state.used))
    }

    fn allocate(&mut self, bytes: usize) -> Result<Arc<dyn Memory>> {
        let mut state = self.gpu.state();
        if state.used + bytes > state.capacity {
            state.refusals += 1;
            return Err(Error::OutOfMemory);
        }
        state.used += bytes;
        Ok(Arc::new(Allocation(Guarded::new(bytes), self.gpu.clone())))
    }

    fn wait(&mut self) -> Result<()> {
        let (all, broken) = (std::mem::take(&mut *self.work.lock().unwrap()), self.gpu.state().broken_kernel);
        for work in all {
            // SAFETY: whoever added the work vouched for its memory until this wait.
            unsafe {
                match work {
                    Work::Upload(to, bytes) => (to as *mut u8).copy_from(bytes.as_ptr(), bytes.len()),
                    Work::Run(Command::Call(call, operands)) => library::run(&call, &operands),
                    Work::Run(Command::Launch { kernel, blocks, arguments }) => {
                        if broken.is_none_or(|broken| !kernel.to_string().starts_with(broken)) {
                            host::launch(kernel, blocks, &arguments);
                        }
                        self.gpu.state().launched.insert(kernel.to_string());
                    }
                }
            }
        }
        Ok(())
    }

    fn prepare(&mut self, call: &Call) -> Result<bool> {
        Ok(matches!(call, Call::Product(_)) || !self.gpu.state().lacks_cudnn)
    }

    unsafe fn upload(&mut self, to: Address, parts: &[&[u8]]) -> Result<()> {
        self.push(Work::Upload(to, parts.concat()))
    }

    unsafe fn download(&mut self, from: Address, to: &mut [u8]) -> Result<()> {
        self.wait()?;
        // SAFETY: the caller vouches for `from`.
        unsafe { to.as_mut_ptr().copy_from(from as *const u8, to.len()) };
        Ok(())
    }

    unsafe fn run(&mut self, command: &Command) -> Result<()> {
        self.push(Work::Run(command.clone()))
    }

    unsafe fn capture(&mut self, commands: &[Command]) -> Option<Box<dyn Graph>> {
        Some(Box::new(Replay(self.clone(), commands.to_vec())))
    }

    fn decodes_jpeg(&mut self) -> bool {
        true
    }

    unsafe fn decode(&mut self, jpegs: &[Decode<'_>]) -> Result<()> {
        for &Decode { file, width, height, out } in jpegs {
            let options = DecoderOptions::default().set_strict_mode(true);
            let rgb = JpegDecoder::new_with_options(ZCursor::new(file), options).decode().ok();
            let rgb = rgb.filter(|rgb| rgb.len() == 3 * width * height);
            self.push(Work::Upload(out, rgb.ok_or(Error::Jpeg)?))?;
        }
        self.gpu.state().decoded += jpegs.len();
        self.wait()
    }
}
