//! The [`Device`] that is a real GPU: the driver for memory, kernels and graphs, and a file for each library.
//!
//! Each [`Gpu`] has a stream that no other waits for, and its own library handles and workspace. It may move between
//! threads, so every method first makes its context current.

mod cublas;
mod cudnn;
mod descriptor;
mod nvjpeg;
mod staging;

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, result};

use self::cublas::Cublas;
use self::cudnn::Cudnn;
use self::nvjpeg::Nvjpeg;
use self::staging::Staging;
use super::device::{Address, Call, Command, Decode, Device, Graph, Kernel, Memory, THREADS};
use crate::{Error, Result};

/// kernels.cu, compiled by build.rs.
static KERNELS: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

/// What cuBLASLt and cuDNN may use during a call. cuBLASLt asks for 32 MiB on Hopper.
const WORKSPACE_BYTES: usize = 128 << 20;

impl From<DriverError> for Error {
    fn from(DriverError(code): DriverError) -> Self {
        if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY { Self::OutOfMemory } else { Self::Gpu(format!("{code:?}")) }
    }
}

/// Our kernels, loaded on one GPU.
struct Module {
    raw: sys::CUmodule,
    context: Arc<CudaContext>,
}

// SAFETY: the driver lets any thread use a module whose context is current.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: each stream that used it has been waited for by its queue.
        let _ = self.context.bind_to_thread().and_then(|()| unsafe { result::module::unload(self.raw) });
    }
}

struct Allocation {
    address: Address,
    context: Arc<CudaContext>,
}

impl Memory for Allocation {
    fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_sync`, and a queue holds it for as long as its stream may use it.
        let _ = self.context.bind_to_thread().and_then(|()| unsafe { result::free_sync(self.address) });
    }
}

struct Captured {
    raw: sys::CUgraphExec,
    stream: Arc<CudaStream>,
}

// SAFETY: a graph may move between threads, and this one is never shared.
unsafe impl Send for Captured {}

impl Graph for Captured {
    unsafe fn launch(&self) -> Result<()> {
        self.stream.context().bind_to_thread()?;
        // SAFETY: the caller vouches for the commands.
        Ok(unsafe { sys::cuGraphLaunch(self.raw, self.stream.cu_stream()) }.result()?)
    }
}

impl Drop for Captured {
    fn drop(&mut self) {
        let _ = self.stream.context().bind_to_thread();
        // SAFETY: it is ours. The driver puts off freeing a graph that is still running.
        unsafe { sys::cuGraphExecDestroy(self.raw) };
    }
}

/// The libraries are opened on first use: a text job needs no cuDNN, and the stream that packs weights needs none.
pub(super) struct Gpu {
    cublas: Option<Cublas>,
    cudnn: Option<Cudnn>,
    nvjpeg: Option<Option<Nvjpeg>>,
    workspace: Option<Arc<dyn Memory>>,
    staging: Staging,
    functions: HashMap<Kernel, sys::CUfunction>,
    finished: CudaEvent,
    stream: Arc<CudaStream>,
    module: Arc<Module>,
}

// SAFETY: the handles may move between threads, and `&mut self` keeps them to one at a time.
unsafe impl Send for Gpu {}

impl Gpu {
    pub(super) fn open(number: usize) -> Result<Self> {
        let context = CudaContext::new(number)?;
        if context.compute_capability()?.0 < 8 {
            let message = format!("cuda:{number} is older than the A100, the oldest GPU that the tuned kernels run on");
            return Err(Error::Unsupported(format!("{message}. Use --backend reference.")));
        }
        // SAFETY: `new` made the context current, and the bytes are a whole fat binary.
        let raw = unsafe { result::module::load_data(KERNELS.0.as_ptr().cast())? };
        Self::with_module(Arc::new(Module { raw, context }))
    }

    fn with_module(module: Arc<Module>) -> Result<Self> {
        let context = &module.context;
        // cudarc's streams do not synchronise with the default stream, which capture requires.
        let (stream, finished, staging) = (context.new_stream()?, sleeping_event(context)?, Staging::new(context)?);
        let (cublas, cudnn, nvjpeg, workspace, functions) = Default::default();
        Ok(Self { cublas, cudnn, nvjpeg, workspace, staging, functions, finished, stream, module })
    }

    fn bind(&self) -> Result<()> {
        Ok(self.module.context.bind_to_thread()?)
    }

    fn function(&mut self, kernel: Kernel) -> Result<sys::CUfunction> {
        if !self.functions.contains_key(&kernel) {
            let name = CString::new(kernel.to_string()).expect("a kernel's name has no NUL");
            // SAFETY: the module is loaded.
            self.functions.insert(kernel, unsafe { result::module::get_function(self.module.raw, name)? });
        }
        Ok(self.functions[&kernel])
    }
}

/// An event that a thread waits for asleep. Waiting for a stream spins, on a core that could be decoding photos.
fn sleeping_event(context: &Arc<CudaContext>) -> Result<CudaEvent> {
    Ok(context.new_event(Some(sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC))?)
}

impl Device for Gpu {
    fn fork(&self) -> Result<Box<dyn Device>> {
        Ok(Box::new(Self::with_module(self.module.clone())?))
    }

    fn free_bytes(&self) -> Result<usize> {
        self.bind()?;
        Ok(result::mem_get_info()?.0)
    }

    fn allocate(&mut self, bytes: usize) -> Result<Arc<dyn Memory>> {
        self.bind()?;
        // SAFETY: the memory is only ever an address to the host.
        let address = unsafe { result::malloc_sync(bytes)? };
        Ok(Arc::new(Allocation { address, context: self.module.context.clone() }))
    }

    fn wait(&mut self) -> Result<()> {
        self.finished.record(&self.stream)?;
        Ok(self.finished.synchronize()?)
    }

    fn prepare(&mut self, call: &Call) -> Result<bool> {
        self.bind()?;
        if self.workspace.is_none() {
            self.workspace = Some(self.allocate(WORKSPACE_BYTES)?);
        }
        match call {
            Call::Product(product) => match &mut self.cublas {
                Some(cublas) => cublas.prepare(product),
                closed => closed.insert(Cublas::open()?).prepare(product),
            },
            _ => match &mut self.cudnn {
                Some(cudnn) => cudnn.prepare(call),
                closed => closed.insert(Cudnn::open(&self.stream)?).prepare(call),
            },
        }
    }

    unsafe fn upload(&mut self, mut to: Address, parts: &[&[u8]]) -> Result<()> {
        self.bind()?;
        for part in parts {
            // SAFETY: the caller vouches for the room.
            unsafe { self.staging.send(&self.stream, to, part)? };
            to += part.len() as u64;
        }
        // SAFETY: as above.
        unsafe { self.staging.start_copy(&self.stream) }
    }

    unsafe fn download(&mut self, from: Address, to: &mut [u8]) -> Result<()> {
        self.wait()?;
        // SAFETY: the caller vouches for `from`, and `to` stays borrowed until the copy has ended.
        unsafe { result::memcpy_dtoh_async(to, from, self.stream.cu_stream())? };
        Ok(self.stream.synchronize()?)
    }

    unsafe fn run(&mut self, command: &Command) -> Result<()> {
        self.bind()?;
        match command {
            Command::Launch { kernel, blocks, arguments } => {
                let mut words = Vec::from_iter(arguments.iter().map(|argument| argument.word()));
                let mut pointers = Vec::from_iter(words.iter_mut().map(|word| std::ptr::from_mut(word).cast()));
                let (function, grid, block) = (self.function(*kernel)?, (*blocks, 1, 1), (THREADS as u32, 1, 1));
                // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
                unsafe { result::launch_kernel(function, grid, block, 0, self.stream.cu_stream(), &mut pointers) }
                    .map_err(Error::from)
            }
            Command::Call(call, operands) => {
                const PREPARED: &str = "a call is prepared before it runs";
                let workspace = self.workspace.as_ref().expect(PREPARED).address();
                // SAFETY: the caller vouches for the operands, and only this stream uses the workspace.
                unsafe {
                    match call {
                        Call::Product(product) => {
                            self.cublas.as_ref().expect(PREPARED).run(product, operands, workspace, &self.stream)
                        }
                        _ => self.cudnn.as_ref().expect(PREPARED).run(call, operands, workspace),
                    }
                }
            }
        }
    }

    /// Nothing may allocate, copy from the host or wait during capture. These commands have run once already, so
    /// their plans are made and their code is loaded. Other actors are free to, since the mode is thread-local. Only a
    /// wait for the whole device would spoil the capture, and the commands then run without a graph.
    unsafe fn capture(&mut self, commands: &[Command]) -> Option<Box<dyn Graph>> {
        self.bind().ok()?;
        let (stream, mode) = (self.stream.cu_stream(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        let (mut graph, mut raw) = (null_mut(), null_mut());
        // SAFETY: the caller vouches for the commands. Capture is ended whether or not they could be recorded, and
        // the executable graph does not depend on the one that it was made from.
        unsafe {
            sys::cuStreamBeginCapture_v2(stream, mode).result().ok()?;
            let recorded = commands.iter().all(|command| self.run(command).is_ok());
            sys::cuStreamEndCapture(stream, &mut graph).result().ok()?;
            let made = recorded && sys::cuGraphInstantiateWithFlags(&mut raw, graph, 0).result().is_ok();
            sys::cuGraphDestroy(graph);
            made.then(|| Box::new(Captured { raw, stream: self.stream.clone() }) as _)
        }
    }

    fn decodes_jpeg(&mut self) -> bool {
        self.bind().is_ok() && self.nvjpeg.get_or_insert_with(Nvjpeg::open).is_some()
    }

    unsafe fn decode(&mut self, jpegs: &[Decode<'_>]) -> Result<()> {
        self.bind()?;
        let decoder = self.nvjpeg.get_or_insert_with(Nvjpeg::open).as_mut().ok_or(Error::Jpeg)?;
        // SAFETY: the caller vouches for the room, and the files stay borrowed until the stream has finished.
        let decoded = unsafe { decoder.decode(jpegs, &self.stream) };
        self.wait().and(decoded)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // The libraries' handles are dropped next, and need their context.
        let _ = self.bind();
    }
}
