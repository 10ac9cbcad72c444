//! What the backend asks of a GPU: memory, and an ordered stream of [`Command`]s.
//!
//! Commands are plain data. NVIDIA's driver and libraries run them on a GPU, and the tests' host shim runs the very
//! same ones on a CPU. Every buffer is dense and row-major, and every matrix starts on a multiple of 16 bytes.

use std::fmt;
use std::sync::Arc;

use crate::Result;

/// The threads in each block of every kernel.
pub const THREADS: usize = 256;

/// A place in a device's memory. Zero is no place.
pub type Address = u64;

/// The number type of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// A float. Its products are not rounded to TF32.
    F32,
    /// A bfloat16. Its products are summed as floats.
    Bf16,
}

impl Element {
    /// Its size.
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

/// One variant of a kernel in kernels.cu. It displays as its symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub(super) name: &'static str,
    pub(super) element: Element,
    /// The elements that a thread moves at once.
    pub(super) vector: usize,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = if self.element == Element::F32 { "f32" } else { "bf16" };
        write!(f, "{}_{element}_{}", self.name, self.vector)
    }
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// Any pointer.
    Pointer(Address),
    /// An `int`.
    Int(i32),
    /// The bits of a `float`.
    Float(u32),
}

impl Argument {
    /// A word whose first bytes are the argument, on a little-endian machine.
    pub fn word(self) -> u64 {
        match self {
            Self::Pointer(address) => address,
            Self::Int(int) => int.cast_unsigned().into(),
            Self::Float(bits) => bits.into(),
        }
    }
}

/// The function that a library applies last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Finish {
    /// None.
    None,
    /// `max(x, 0)`.
    Relu,
    /// GELU's tanh form, which is within 0.0005 of the exact one.
    Gelu,
}

/// `out = finish(x · weightᵀ + bias + residual)`, with a weight of outputs × inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// The type of `x` and `weight`.
    pub element: Element,
    /// The type of `out`, `bias` and `residual`.
    pub out_element: Element,
    /// The rows of `x` and of `out`.
    pub rows: usize,
    /// The columns of `x`.
    pub inputs: usize,
    /// The columns of `out`.
    pub outputs: usize,
    /// Whether there is a bias.
    pub bias: bool,
    /// What follows the sum.
    pub finish: Finish,
}

/// `out = convolution(x) + residual + bias`, then perhaps a ReLU, in bfloat16 with channels last.
/// The weight is outputs × size × size × inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// Images, height, width and channels.
    pub input: [usize; 4],
    /// The same, of the output.
    pub output: [usize; 4],
    /// The side of a window.
    pub size: usize,
    /// Pixels between windows.
    pub stride: usize,
    /// Zeros on each side.
    pub padding: usize,
    /// Whether there is a residual.
    pub residual: bool,
    /// Whether there is a ReLU.
    pub relu: bool,
}

/// Attention with no mask within sequences of one length, in bfloat16. A row of `x` is laid out as
/// [`Heads`](crate::Heads) says, and a row of `out` is every query head's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// The number of sequences.
    pub sequences: usize,
    /// The rows of each.
    pub length: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key heads.
    pub key_heads: usize,
    /// The width of a head.
    pub dim: usize,
}

/// Work for the tensor cores, which a library does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// A matrix product.
    Product(Product),
    /// A convolution.
    Convolution(Convolution),
    /// Fused attention.
    Attention(Attention),
}

/// The buffers of a [`Call`]. Those that it does not use are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Operands<P = Address> {
    /// The input.
    pub x: P,
    /// The weight.
    pub weight: P,
    /// One value for each output column.
    pub bias: P,
    /// Laid out as `out`. That of a product may be `out` itself.
    pub residual: P,
    /// The output.
    pub out: P,
}

/// One piece of work on a stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    /// One of our kernels.
    Launch {
        /// Which.
        kernel: Kernel,
        /// Its blocks of [`THREADS`] threads.
        blocks: u32,
        /// Its arguments.
        arguments: Vec<Argument>,
    },
    /// A call that [`Device::prepare`] has accepted.
    Call(Call, Operands),
}

/// A JPEG file, and where its RGB pixels go.
#[derive(Clone, Copy, Debug)]
pub struct Decode<'a> {
    /// The file.
    pub file: &'a [u8],
    /// The width that its header states.
    pub width: usize,
    /// The height that its header states.
    pub height: usize,
    /// Room for height × width × 3 bytes.
    pub out: Address,
}

/// An allocation, which is freed when it is dropped.
pub trait Memory: Send + Sync {
    /// Its first byte.
    fn address(&self) -> Address;
}

/// Commands that were captured once, to be run again for the price of one launch.
pub trait Graph: Send {
    /// Adds the commands to the stream that captured them.
    ///
    /// # Safety
    /// As for [`Device::run`], and that device must still exist.
    unsafe fn launch(&self) -> Result<()>;
}

/// One stream on a GPU. Work starts in the order that it was given, and perhaps after the method has returned.
pub trait Device: Send {
    /// Another stream on the same GPU.
    fn fork(&self) -> Result<Box<dyn Device>>;

    /// The bytes that can still be allocated.
    fn free_bytes(&self) -> Result<usize>;

    /// Memory with unknown contents, or [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    fn allocate(&mut self, bytes: usize) -> Result<Arc<dyn Memory>>;

    /// Waits for all the work so far.
    fn wait(&mut self) -> Result<()>;

    /// Gets ready for `call`, so that running it allocates nothing. False if the library cannot do it.
    fn prepare(&mut self, call: &Call) -> Result<bool>;

    /// Copies `parts`, end to end. They have been read by the time it returns.
    ///
    /// # Safety
    /// `to` must have room for them until the next wait.
    unsafe fn upload(&mut self, to: Address, parts: &[&[u8]]) -> Result<()>;

    /// Waits for all the work so far, and copies to the host.
    ///
    /// # Safety
    /// `from` must hold as many bytes as `to`.
    unsafe fn download(&mut self, from: Address, to: &mut [u8]) -> Result<()>;

    /// Adds `command` to the stream.
    ///
    /// # Safety
    /// Its arguments must suit it, and its addresses must have room for all that it touches until the next wait.
    unsafe fn run(&mut self, command: &Command) -> Result<()>;

    /// Captures `commands` without running them. None if they cannot be captured.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn capture(&mut self, commands: &[Command]) -> Option<Box<dyn Graph>>;

    /// Whether it has a JPEG decoder.
    fn decodes_jpeg(&mut self) -> bool;

    /// Decodes files, and waits for that. If one is bad, the result may be [`Error::Jpeg`](crate::Error::Jpeg).
    ///
    /// # Safety
    /// Each `out` must have the room that it states.
    unsafe fn decode(&mut self, jpegs: &[Decode<'_>]) -> Result<()>;
}
