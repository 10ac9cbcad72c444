//! Matrix products by cuBLASLt, with an algorithm chosen once for each shape.
//!
//! The library is column-major, where a row-major matrix reads as its transpose. So `out = x · weightᵀ` is given to it
//! as `D = op(A) · B`, with the weight as A and `x` as B, and its bias, one value to a row of D, is one to our column.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::from_ref;

use cudarc::cublas::sys::cublasOperation_t;
use cudarc::cublaslt::result::{self, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasLtEpilogue_t as Epilogue, cublasLtMatmulDescAttributes_t as Setting,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasStatus_t as Status, cudaDataType,
};
use cudarc::driver::CudaStream;

use super::WORKSPACE_BYTES;
use crate::cuda::device::{Address, Element, Finish, Operands, Product};
use crate::{Error, Result};

/// The alignment that every operand has. The library would assume 256 bytes.
const ALIGNMENT: u32 = 16;

impl From<CublasError> for Error {
    fn from(CublasError(code): CublasError) -> Self {
        if code == Status::CUBLAS_STATUS_ALLOC_FAILED { Self::OutOfMemory } else { Self::Gpu(format!("{code:?}")) }
    }
}

/// One of the library's objects, and how to destroy it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, by its own function.
        let _ = unsafe { (self.1)(self.0) };
    }
}

/// Sets an attribute by `setter`.
///
/// # Safety
/// `V` must be the attribute's type in cublasLt.h.
unsafe fn set<T: Copy, A, V>(
    setter: unsafe fn(T, A, *const c_void, usize) -> Result<(), CublasError>,
    object: &Owned<T>,
    attribute: A,
    value: V,
) -> Result<()> {
    // SAFETY: the object is alive, and the library copies the value.
    unsafe { setter(object.0, attribute, from_ref(&value).cast(), size_of::<V>()) }.map_err(Error::from)
}

struct Plan {
    settings: Owned<sys::cublasLtMatmulDesc_t>,
    /// Of the weight, `x` and `out`.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

pub(super) struct Cublas {
    plans: HashMap<Product, Plan>,
    handle: Owned<sys::cublasLtHandle_t>,
}

impl Cublas {
    pub(super) fn open() -> Result<Self> {
        Ok(Self { plans: HashMap::new(), handle: Owned(result::create_handle()?, result::destroy_handle) })
    }

    pub(super) fn prepare(&mut self, product: &Product) -> Result<bool> {
        if !self.plans.contains_key(product) {
            let (settings, layouts, preferences) = (settings(product)?, layouts(product)?, preferences()?);
            let [a, b, d] = layouts.each_ref().map(|layout| layout.0);
            // SAFETY: every object is alive.
            match unsafe { result::get_matmul_algo_heuristic(self.handle.0, settings.0, a, b, d, d, preferences.0) } {
                Err(CublasError(Status::CUBLAS_STATUS_NOT_SUPPORTED)) => return Ok(false),
                best => self.plans.insert(*product, Plan { settings, layouts, algorithm: best?.algo }),
            };
        }
        Ok(true)
    }

    /// # Safety
    /// The operands must suit `product`, and `workspace` must have [`WORKSPACE_BYTES`].
    pub(super) unsafe fn run(
        &self,
        product: &Product,
        operands: &Operands,
        workspace: Address,
        stream: &CudaStream,
    ) -> Result<()> {
        let (Plan { settings, layouts, algorithm }, &Operands { x, weight, bias, residual, out }) =
            (&self.plans[product], operands);
        // With a beta of zero, C is not read.
        let (alpha, (beta, c)) = (1.0f32, if residual == 0 { (0.0f32, out) } else { (1.0, residual) });
        let ([a_layout, b_layout, d_layout], pointer) =
            (layouts.each_ref().map(|layout| layout.0), |at| at as *mut c_void);
        // SAFETY: the caller vouches for the memory. The library reads alpha, beta and the bias's address now, so a
        // captured call keeps them.
        unsafe {
            if product.bias {
                set(result::set_matmul_desc_attribute, settings, Setting::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
            }
            Ok(result::matmul(
                self.handle.0,
                settings.0,
                from_ref(&alpha).cast(),
                from_ref(&beta).cast(),
                pointer(weight),
                a_layout,
                pointer(x),
                b_layout,
                pointer(c),
                d_layout,
                pointer(out),
                d_layout,
                algorithm,
                pointer(workspace),
                WORKSPACE_BYTES,
                stream.cu_stream().cast(),
            )?)
        }
    }
}

fn settings(product: &Product) -> Result<Owned<sys::cublasLtMatmulDesc_t>> {
    // This compute type, unlike the "fast" ones, never rounds floats to TF32.
    let raw = result::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, cudaDataType::CUDA_R_32F)?;
    let settings = Owned(raw, result::destroy_matmul_desc);
    let transpose = cublasOperation_t::CUBLAS_OP_T;
    let epilogue = match (product.finish, product.bias) {
        (Finish::None, false) => Epilogue::CUBLASLT_EPILOGUE_DEFAULT,
        (Finish::None, true) => Epilogue::CUBLASLT_EPILOGUE_BIAS,
        (Finish::Relu, false) => Epilogue::CUBLASLT_EPILOGUE_RELU,
        (Finish::Relu, true) => Epilogue::CUBLASLT_EPILOGUE_RELU_BIAS,
        (Finish::Gelu, false) => Epilogue::CUBLASLT_EPILOGUE_GELU,
        (Finish::Gelu, true) => Epilogue::CUBLASLT_EPILOGUE_GELU_BIAS,
    };
    // SAFETY: these are an int32_t and a uint32_t. The bias has the output's type unless another is set.
    unsafe {
        set(result::set_matmul_desc_attribute, &settings, Setting::CUBLASLT_MATMUL_DESC_TRANSA, transpose as i32)?;
        set(result::set_matmul_desc_attribute, &settings, Setting::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue as u32)?;
    }
    Ok(settings)
}

fn layouts(product: &Product) -> Result<[Owned<sys::cublasLtMatrixLayout_t>; 3]> {
    let &Product { element, out_element, rows, inputs, outputs, .. } = product;
    // One of our matrices, of `count` rows that are `width` wide.
    let layout = |element, count: usize, width: usize| {
        let kind = if element == Element::F32 { cudaDataType::CUDA_R_32F } else { cudaDataType::CUDA_R_16BF };
        let raw = result::create_matrix_layout(kind, width as u64, count as u64, width as i64)?;
        Ok::<_, Error>(Owned(raw, result::destroy_matrix_layout))
    };
    Ok([layout(element, outputs, inputs)?, layout(element, rows, inputs)?, layout(out_element, rows, outputs)?])
}

fn preferences() -> Result<Owned<sys::cublasLtMatmulPreference_t>> {
    let preferences = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
    // A product that is split along its inputs must add up its parts as floats.
    let reduction = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
    let setter = result::set_matmul_pref_attribute;
    // SAFETY: the first is a uint64_t, and the rest are uint32_t.
    unsafe {
        set(setter, &preferences, Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
        set(setter, &preferences, Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction)?;
        set(setter, &preferences, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, ALIGNMENT)?;
        set(setter, &preferences, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, ALIGNMENT)?;
        set(setter, &preferences, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, ALIGNMENT)?;
        set(setter, &preferences, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, ALIGNMENT)?;
    }
    Ok(preferences)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These objects live on the host, and the library checks each attribute's size.
    #[test]
    fn cublaslt_accepts_the_descriptions_of_a_product() {
        let plain = Product::plain(Element::Bf16, 24, 64, 96);
        let product = Product { bias: true, finish: Finish::Gelu, ..plain };
        let (settings, _, _) = (settings(&product).unwrap(), layouts(&product).unwrap(), preferences().unwrap());
        let attribute = Setting::CUBLASLT_MATMUL_DESC_BIAS_POINTER;
        // SAFETY: an address is as large as a pointer, and nothing reads through it.
        unsafe { set(result::set_matmul_desc_attribute, &settings, attribute, 256 as Address).unwrap() };
    }
}
