//! One actor's commands, held back until a result is wanted and then run together.
//!
//! A list of commands that has been seen before is captured as a graph, and replayed from then on. The list itself,
//! with its addresses and sizes, is the key, so a replay can only do what running the commands would have done.
//! Whatever else changes from step to step lies in device memory.
//!
//! The queue keeps each buffer that a command names alive until the stream has finished with it. That the command
//! stays inside the buffer is for the op to ensure, by sizing both from the same numbers; the host shim checks it.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::Pod;
use candle_core::{DType, Tensor};
use half::bf16;

use super::Limits;
use super::buffer::{Buffer, Count, Maps, Matrix, Place};
use super::device::{
    Address, Argument, Call, Command, Decode, Device, Element, Graph, Kernel, Memory, Operands, Product, THREADS,
};
use crate::{Error, Result};

/// The threads in a warp.
pub(super) const WARP: usize = 32;

/// The most command lists that are remembered.
const MAX_LISTS: usize = 512;

/// An argument of a kernel, before its buffer is held.
pub(super) enum Value<'a> {
    Pointer(Option<Place<'a>>),
    Int(usize),
    Float(f32),
}

impl<'a> From<&'a Buffer> for Value<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Pointer(buffer.start())
    }
}

impl<'a> From<Option<Place<'a>>> for Value<'a> {
    fn from(place: Option<Place<'a>>) -> Self {
        Self::Pointer(place)
    }
}

impl From<usize> for Value<'_> {
    fn from(int: usize) -> Self {
        Self::Int(int)
    }
}

impl From<f32> for Value<'_> {
    fn from(float: f32) -> Self {
        Self::Float(float)
    }
}

/// A kernel's arguments, from buffers, places, sizes and floats.
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::cuda::queue::Value::from($value)),*] };
}

pub(super) use values;

/// What has become of a list of commands.
enum Seen {
    Once,
    Captured(Box<dyn Graph>),
    Uncapturable,
}

pub(super) struct Queue {
    /// Before `device`, so that graphs are dropped before the plans that they use.
    lists: HashMap<Vec<Command>, Seen>,
    pub(super) device: Box<dyn Device>,
    pub(super) element: Element,
    pub(super) limits: Limits,
    pending: Vec<Command>,
    /// The memory of `pending`,
    pending_memory: Vec<Arc<dyn Memory>>,
    /// and of all that the stream was given since it was last waited for.
    busy_memory: Vec<Arc<dyn Memory>>,
}

impl Queue {
    pub(super) fn new(device: Box<dyn Device>, element: Element, limits: Limits) -> Self {
        let (lists, pending, pending_memory, busy_memory) = Default::default();
        Self { lists, device, element, limits, pending, pending_memory, busy_memory }
    }

    /// Makes room for `bytes`. If the buffer has to grow, its contents are lost.
    pub(super) fn reserve(&mut self, buffer: &mut Buffer, bytes: usize) -> Result<()> {
        if buffer.bytes < bytes {
            *buffer = Buffer::default();
            let memory = match self.device.allocate(bytes) {
                // Waiting frees the buffers that were outgrown.
                Err(Error::OutOfMemory) => self.wait().and_then(|()| self.device.allocate(bytes))?,
                memory => memory?,
            };
            *buffer = Buffer { memory: Some(memory), bytes };
        }
        Ok(())
    }

    pub(super) fn reserve_elements(&mut self, buffer: &mut Buffer, len: usize) -> Result<()> {
        self.reserve(buffer, len * self.element.bytes())
    }

    pub(super) fn shape_matrix(&mut self, matrix: &mut Matrix, rows: Count, width: usize) -> Result<()> {
        (matrix.rows, matrix.width) = (rows, width);
        self.reserve_elements(&mut matrix.data, rows.padded * width)
    }

    pub(super) fn shape_maps(&mut self, maps: &mut Maps, images: Count, sides: [usize; 3]) -> Result<()> {
        (maps.images, [maps.height, maps.width, maps.channels]) = (images, sides);
        let len = maps.len();
        self.reserve_elements(&mut maps.data, len)
    }

    /// Copies `parts` to the start of `buffer`, after every command so far that uses it.
    pub(super) fn upload(&mut self, buffer: &mut Buffer, parts: &[&[u8]]) -> Result<()> {
        self.reserve(buffer, parts.iter().map(|part| part.len()).sum())?;
        let Some(memory) = &buffer.memory else { return Ok(()) };
        if self.pending_memory.iter().any(|used| Arc::ptr_eq(used, memory)) {
            self.flush()?;
        }
        self.busy_memory.push(memory.clone());
        // SAFETY: room was just reserved, and the memory is held until the next wait.
        unsafe { self.device.upload(memory.address(), parts) }
    }

    pub(super) fn upload_words<W: Pod>(&mut self, buffer: &mut Buffer, words: &[W]) -> Result<()> {
        self.upload(buffer, &[bytemuck::cast_slice(words)])
    }

    /// A buffer of `weights` that any stream can read.
    pub(super) fn place(&mut self, weights: &HostWeights) -> Result<Buffer> {
        let mut buffer = Buffer::default();
        match weights {
            HostWeights::F32(values) => self.upload_words(&mut buffer, values)?,
            HostWeights::Bf16(values) => self.upload_words(&mut buffer, values)?,
        }
        self.wait()?;
        Ok(buffer)
    }

    /// Runs every command so far, and returns the first `len` words of `buffer`.
    pub(super) fn download<W: Pod>(&mut self, buffer: &Buffer, len: usize) -> Result<Vec<W>> {
        assert!(len * size_of::<W>() <= buffer.bytes, "a buffer is filled before it is read");
        let (from, mut words) = (self.hold(buffer.start()), vec![W::zeroed(); len]);
        self.flush()?;
        // SAFETY: the length was just checked.
        unsafe { self.device.download(from, bytemuck::cast_slice_mut(&mut words))? };
        self.busy_memory.clear();
        Ok(words)
    }

    /// Decodes `jpegs`, whose `out` are offsets into `buffer`.
    pub(super) fn decode(&mut self, jpegs: &mut [Decode<'_>], buffer: &Buffer) -> Result<()> {
        let start = self.hold(buffer.start());
        self.flush()?;
        for jpeg in &mut *jpegs {
            assert!(jpeg.out as usize + 3 * jpeg.width * jpeg.height <= buffer.bytes, "a photo fits its buffer");
            jpeg.out += start;
        }
        // SAFETY: each photo's room was just checked, and the memory is held.
        unsafe { self.device.decode(jpegs) }
    }

    /// The variant of a kernel for rows of `width` elements.
    pub(super) fn kernel(&self, name: &'static str, width: usize) -> Kernel {
        Kernel { name, element: self.element, vector: if width.is_multiple_of(8) { 8 } else { 1 } }
    }

    /// Launches a kernel whose threads each make one vector of `len` elements, in rows of `width`.
    pub(super) fn launch_over(&mut self, name: &'static str, len: usize, width: usize, values: &[Value]) -> Result<()> {
        let kernel = self.kernel(name, width);
        self.launch(kernel, len / kernel.vector, values)
    }

    /// Launches at least `threads` threads. A batch too large for the kernels' integers counts as out of memory.
    pub(super) fn launch(&mut self, kernel: Kernel, threads: usize, values: &[Value]) -> Result<()> {
        let int = |int: usize| i32::try_from(int).map_err(|_| Error::OutOfMemory);
        let blocks = (int(threads.next_multiple_of(THREADS))? as usize / THREADS) as u32;
        let arguments = values.iter().map(|value| match *value {
            Value::Pointer(place) => Ok(Argument::Pointer(self.hold(place))),
            Value::Int(value) => int(value).map(Argument::Int),
            Value::Float(value) => Ok(Argument::Float(value.to_bits())),
        });
        let arguments = arguments.collect::<Result<_>>()?;
        self.pending.push(Command::Launch { kernel, blocks, arguments });
        Ok(())
    }

    /// Calls a library, unless it cannot do this call.
    pub(super) fn try_call(&mut self, call: Call, operands: Operands<Option<Place>>) -> Result<bool> {
        let able = self.device.prepare(&call)?;
        if able {
            let Operands { x, weight, bias, residual, out } = operands;
            let [x, weight, bias, residual, out] = [x, weight, bias, residual, out].map(|place| self.hold(place));
            self.pending.push(Command::Call(call, Operands { x, weight, bias, residual, out }));
        }
        Ok(able)
    }

    pub(super) fn multiply(&mut self, product: Product, operands: Operands<Option<Place>>) -> Result<()> {
        let able = self.try_call(Call::Product(product), operands)?;
        able.then_some(()).ok_or_else(|| Error::Gpu(format!("cuBLASLt has no algorithm for {product:?}")))
    }

    /// Runs every command so far, to the end.
    pub(super) fn wait(&mut self) -> Result<()> {
        self.flush()?;
        self.device.wait()?;
        self.busy_memory.clear();
        Ok(())
    }

    fn hold(&mut self, place: Option<Place>) -> Address {
        let Some(Place(buffer, offset)) = place else { return 0 };
        let memory = buffer.memory.as_ref().expect("an op's input is filled before it runs");
        self.pending_memory.push(memory.clone());
        memory.address() + offset as u64
    }

    /// Gives the stream every command so far.
    pub(super) fn flush(&mut self) -> Result<()> {
        let commands = std::mem::take(&mut self.pending);
        self.busy_memory.append(&mut self.pending_memory);
        let mut seen = if commands.len() > 1 { self.lists.get_mut(&commands) } else { None };
        if let Some(seen @ Seen::Once) = &mut seen {
            // SAFETY: each op sized its buffers for its commands, and they are held until the next wait.
            **seen = unsafe { self.device.capture(&commands) }.map_or(Seen::Uncapturable, Seen::Captured);
        }
        if let Some(Seen::Captured(graph)) = seen {
            // SAFETY: as above; the graph holds these very commands.
            return unsafe { graph.launch() };
        }
        // SAFETY: as above.
        commands.iter().try_for_each(|command| unsafe { self.device.run(command) })?;
        if seen.is_none() && commands.len() > 1 {
            self.remember(commands);
        }
        Ok(())
    }

    fn remember(&mut self, commands: Vec<Command>) {
        if self.lists.len() == MAX_LISTS {
            self.lists.retain(|_, seen| !matches!(seen, Seen::Once));
            if self.lists.len() > MAX_LISTS / 2 {
                self.lists.clear();
            }
        }
        self.lists.insert(commands, Seen::Once);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Memory must outlive the stream's use of it. A stream that has failed uses none.
        let _ = self.device.wait();
    }
}

/// A tensor's values in the device's number type. Making them needs no lock, so layers convert in parallel.
pub(super) enum HostWeights {
    F32(Vec<f32>),
    Bf16(Vec<bf16>),
}

impl HostWeights {
    pub(super) fn new(tensor: &Tensor, element: Element) -> Result<Self> {
        let flat = tensor.flatten_all()?;
        Ok(match element {
            Element::F32 => Self::F32(flat.to_dtype(DType::F32)?.to_vec1()?),
            Element::Bf16 => Self::Bf16(flat.to_dtype(DType::BF16)?.to_vec1()?),
        })
    }
}
