//! Fused convolutions and attention by cuDNN's graph API, with a plan made once for each shape.
//!
//! A call for which cuDNN finds no plan is declined, and the op then uses matrix products.

use std::collections::HashMap;
use std::ptr::{from_ref, null_mut};

use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t::*, cudnnBackendDescriptor_t as Raw, cudnnBackendDescriptorType_t::*,
    cudnnDataType_t::*, cudnnPointwiseMode_t::*,
};
use cudarc::driver::CudaStream;

use super::WORKSPACE_BYTES;
use super::descriptor::{Descriptor, Pointer, checked};
use crate::cuda::device::{Address, Attention, Call, Convolution, Operands};
use crate::{Error, Result};

/// The first version with a single op for attention.
const ATTENTION_VERSION: usize = 9_13_01;
/// How many of the library's suggestions are tried, best first.
const CANDIDATES: usize = 32;

/// The tensors of a graph, by their ids.
#[derive(Clone, Copy, PartialEq)]
enum Tensor {
    X = 1,
    Weight,
    Bias,
    Residual,
    Out,
    Keys,
    Values,
    /// A float on the host.
    Scale,
    // These three exist only inside a kernel.
    Convolved,
    Summed,
    Biased,
}

/// A tensor's sizes, and the elements between neighbours along each axis.
type Layout = [[usize; 4]; 2];

/// cuDNN lists channels second, whatever their place in memory.
fn channels_last([count, height, width, channels]: [usize; 4]) -> Layout {
    [[count, channels, height, width], [height * width * channels, 1, width * channels, channels]]
}

/// The ops of one call.
#[derive(Default)]
struct Ops {
    ops: Vec<Raw>,
    /// The tensors that need an address.
    bound: Vec<Tensor>,
    /// Every descriptor so far. Later ones refer to earlier ones.
    parts: Vec<Descriptor>,
}

impl Ops {
    fn keep(&mut self, descriptor: Descriptor) -> Result<[Raw; 1]> {
        let descriptor = descriptor.finish()?;
        let raw = descriptor.raw();
        self.parts.push(descriptor);
        Ok([raw])
    }

    fn add(&mut self, op: Descriptor) -> Result<()> {
        let raw = self.keep(op)?;
        self.ops.extend(raw);
        Ok(())
    }

    fn tensor(&mut self, id: Tensor, [sizes, strides]: Layout) -> Result<[Raw; 1]> {
        let (inner, on_host) = (matches!(id, Tensor::Convolved | Tensor::Summed | Tensor::Biased), id == Tensor::Scale);
        self.bound.extend((!inner).then_some(id));
        self.keep(
            Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
                .with(CUDNN_ATTR_TENSOR_UNIQUE_ID, &[id as i64])?
                .with(
                    CUDNN_ATTR_TENSOR_DATA_TYPE,
                    &[if inner || on_host { CUDNN_DATA_FLOAT } else { CUDNN_DATA_BFLOAT16 }],
                )?
                .with(CUDNN_ATTR_TENSOR_DIMENSIONS, &sizes.map(|size| size as i64))?
                .with(CUDNN_ATTR_TENSOR_STRIDES, &strides.map(|stride| stride as i64))?
                .with(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[16i64])?
                .with(CUDNN_ATTR_TENSOR_IS_VIRTUAL, &[inner])?
                .with(CUDNN_ATTR_TENSOR_IS_BY_VALUE, &[on_host])?,
        )
    }

    fn pointwise(
        &mut self,
        mode: sys::cudnnPointwiseMode_t,
        x: [Raw; 1],
        b: Option<[Raw; 1]>,
        y: [Raw; 1],
    ) -> Result<()> {
        let function = self.keep(
            Descriptor::new(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)?
                .with(CUDNN_ATTR_POINTWISE_MODE, &[mode])?
                .with(CUDNN_ATTR_POINTWISE_MATH_PREC, &[CUDNN_DATA_FLOAT])?,
        )?;
        let op = Descriptor::new(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, &function)?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, &x)?
            .with(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, &y)?;
        self.add(if let Some(b) = b { op.with(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, &b)? } else { op })
    }

    /// The convolution, the residual, the bias and the ReLU, in the order that cuDNN's fused kernels have them.
    fn convolution(&mut self, call: &Convolution) -> Result<()> {
        let &Convolution { input, output, size, stride, padding, residual, relu } = call;
        let (maps, x) = (channels_last(output), self.tensor(Tensor::X, channels_last(input))?);
        let weight = self.tensor(Tensor::Weight, channels_last([output[3], size, size, input[3]]))?;
        let mut last = self.tensor(Tensor::Convolved, maps)?;
        let window = self.keep(
            Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
                .with(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, &[CUDNN_DATA_FLOAT])?
                .with(CUDNN_ATTR_CONVOLUTION_CONV_MODE, &[sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION])?
                .with(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2i64])?
                .with(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &[padding as i64; 2])?
                .with(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &[padding as i64; 2])?
                .with(CUDNN_ATTR_CONVOLUTION_DILATIONS, &[1i64; 2])?
                .with(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &[stride as i64; 2])?,
        )?;
        self.add(
            Descriptor::new(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)?
                .with(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, &window)?
                .with(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, &x)?
                .with(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, &weight)?
                .with(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, &last)?
                .with(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, &[1.0f32])?
                .with(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, &[0.0f32])?,
        )?;
        if residual {
            let (residual, summed) = (self.tensor(Tensor::Residual, maps)?, self.tensor(Tensor::Summed, maps)?);
            self.pointwise(CUDNN_POINTWISE_ADD, last, Some(residual), summed)?;
            last = summed;
        }
        let bias = self.tensor(Tensor::Bias, channels_last([1, 1, 1, output[3]]))?;
        let biased = self.tensor(if relu { Tensor::Biased } else { Tensor::Out }, maps)?;
        self.pointwise(CUDNN_POINTWISE_ADD, last, Some(bias), biased)?;
        if relu {
            let out = self.tensor(Tensor::Out, maps)?;
            self.pointwise(CUDNN_POINTWISE_RELU_FWD, biased, None, out)?;
        }
        Ok(())
    }

    /// Queries, keys and values are read where they lie, side by side in each row.
    fn attention(&mut self, call: &Attention) -> Result<()> {
        let &Attention { sequences, length, heads, key_heads, dim } = call;
        let layout = |heads, row: usize| [[sequences, heads, length, dim], [length * row, dim, row, 1]];
        let row = (heads + 2 * key_heads) * dim;
        let op = Descriptor::new(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, &self.tensor(Tensor::X, layout(heads, row))?)?
            .with(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, &self.tensor(Tensor::Keys, layout(key_heads, row))?)?
            .with(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, &self.tensor(Tensor::Values, layout(key_heads, row))?)?
            .with(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, &self.tensor(Tensor::Out, layout(heads, heads * dim))?)?
            .with(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, &self.tensor(Tensor::Scale, [[1; 4]; 2])?)?;
        self.add(op)
    }
}

impl Drop for Ops {
    fn drop(&mut self) {
        while self.parts.pop().is_some() {}
    }
}

struct Plan {
    plan: Descriptor,
    ops: Ops,
}

struct Handle(sys::cudnnHandle_t);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, after its plans.
        unsafe { sys::cudnnDestroy(self.0) };
    }
}

pub(super) struct Cudnn {
    plans: HashMap<Call, Option<Plan>>,
    handle: Handle,
}

impl Cudnn {
    pub(super) fn open(stream: &CudaStream) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: `raw` can be written, and the stream outlives the handle.
        unsafe {
            checked(sys::cudnnCreate(&mut raw))?;
            let handle = Handle(raw);
            checked(sys::cudnnSetStream(raw, stream.cu_stream().cast()))?;
            Ok(Self { plans: HashMap::new(), handle })
        }
    }

    pub(super) fn prepare(&mut self, call: &Call) -> Result<bool> {
        if !self.plans.contains_key(call) {
            let plan = match self.plan(call) {
                Err(Error::OutOfMemory) => return Err(Error::OutOfMemory),
                // Any step may be the one at which cuDNN says that it has no engine for a graph.
                plan => plan.ok().flatten(),
            };
            self.plans.insert(*call, plan);
        }
        Ok(self.plans[call].is_some())
    }

    fn plan(&self, call: &Call) -> Result<Option<Plan>> {
        let (mut ops, handle) = (Ops::default(), [self.handle.0]);
        // SAFETY: it has no preconditions.
        let version = unsafe { sys::cudnnGetVersion() };
        match call {
            Call::Convolution(call) => ops.convolution(call)?,
            Call::Attention(call) if version >= ATTENTION_VERSION => ops.attention(call)?,
            _ => return Ok(None),
        }
        let graph = Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &handle)?
            .with(CUDNN_ATTR_OPERATIONGRAPH_OPS, &ops.ops)?;
        let graph = ops.keep(graph)?;
        let heuristics = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .with(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &graph)?
            .with(CUDNN_ATTR_ENGINEHEUR_MODE, &[sys::cudnnBackendHeurMode_t::CUDNN_HEUR_MODE_A])?
            .finish()?;
        let engines = (0..CANDIDATES).map(|_| Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
        let engines = engines.collect::<Result<Vec<_>>>()?;
        let mut candidates = Vec::from_iter(engines.iter().map(Descriptor::raw));
        let found = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, &mut candidates)?;
        ops.parts.extend([heuristics].into_iter().chain(engines));

        let build = |engine: Raw| {
            let plan = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
                .with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &handle)?
                .with(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &[engine])?
                .finish()?;
            let mut workspace = [0i64];
            plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, &mut workspace)?;
            Ok::<_, Error>((workspace[0] as usize <= WORKSPACE_BYTES).then_some(plan))
        };
        let plan = candidates[..found].iter().find_map(|&engine| build(engine).ok().flatten());
        Ok(plan.map(|plan| Plan { plan, ops }))
    }

    /// # Safety
    /// The operands must suit `call`, and `workspace` must have [`WORKSPACE_BYTES`].
    pub(super) unsafe fn run(&self, call: &Call, operands: &Operands, workspace: Address) -> Result<()> {
        let Plan { plan, ops } = self.plans[call].as_ref().expect("a call is prepared before it runs");
        let (heads, key_heads, dim) = match call {
            Call::Attention(call) => (call.heads, call.key_heads, call.dim),
            _ => (0, 0, 1),
        };
        #[repr(align(16))]
        struct Scale(f32);
        let scale = Scale((dim as f32).sqrt().recip());
        let address = |tensor: &Tensor| match tensor {
            Tensor::X => operands.x,
            Tensor::Weight => operands.weight,
            Tensor::Bias => operands.bias,
            Tensor::Residual => operands.residual,
            Tensor::Keys => operands.x + (2 * heads * dim) as u64,
            Tensor::Values => operands.x + (2 * (heads + key_heads) * dim) as u64,
            Tensor::Scale => from_ref(&scale.0) as u64,
            _ => operands.out,
        };
        let pack = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, &Vec::from_iter(ops.bound.iter().map(|&id| id as i64)))?
            .with(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, &Vec::from_iter(ops.bound.iter().map(address).map(Pointer)))?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[Pointer(workspace)])?
            .finish()?;
        // SAFETY: the caller vouches for the memory. The scale is passed by value, so a captured call keeps it.
        checked(unsafe { sys::cudnnBackendExecute(self.handle.0, plan.raw(), pack.raw()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// cuDNN checks attributes, and the shapes of an op's tensors, on the host. Only planning needs a GPU.
    #[test]
    fn cudnn_accepts_the_ops_of_convolutions_and_attention() {
        let (input, output) = ([2, 14, 12, 64], [2, 7, 6, 128]);
        for (residual, relu, count) in [(false, false, 2), (false, true, 3), (true, true, 4)] {
            let mut ops = Ops::default();
            ops.convolution(&Convolution { input, output, size: 3, stride: 2, padding: 1, residual, relu }).unwrap();
            assert_eq!(ops.ops.len(), count);
        }
        let mut ops = Ops::default();
        ops.attention(&Attention { sequences: 2, length: 197, heads: 12, key_heads: 12, dim: 64 }).unwrap();
        assert_eq!(ops.bound.len(), 5);

        let wrong = Convolution { input, output, size: 3, stride: 1, padding: 1, residual: false, relu: false };
        assert!(Ops::default().convolution(&wrong).is_err());
    }
}
