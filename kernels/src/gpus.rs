//! The GPUs that this build can use.

use crate::Result;

/// The number of NVIDIA GPUs, which is zero in a build without the `cuda` feature. A driver that is installed but
/// does not work is an error.
pub fn gpu_count() -> Result<usize> {
    #[cfg(feature = "cuda")]
    {
        use candle_core::cuda::cudarc::driver::{CudaContext, DriverError, sys::CUresult};
        match CudaContext::device_count() {
            Ok(count) => Ok(count as usize),
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => Ok(0),
            Err(error) => Err(unusable(error)),
        }
    }
    #[cfg(not(feature = "cuda"))]
    Ok(0)
}

/// Whether the GPU `number` multiplies bfloat16 in hardware, as those from Ampere on do.
pub fn gpu_has_bf16(number: usize) -> Result<bool> {
    #[cfg(feature = "cuda")]
    {
        let context = candle_core::cuda::cudarc::driver::CudaContext::new(number).map_err(unusable)?;
        Ok(context.compute_capability().map_err(unusable)?.0 >= 8)
    }
    #[cfg(not(feature = "cuda"))]
    Err(crate::Error::Unsupported(format!("cuda:{number} needs a build with --features cuda.")))
}

/// The GPU `number`'s UUID, as `nvidia-smi` writes it.
#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
pub fn gpu_uuid(number: usize) -> Option<String> {
    #[cfg(feature = "cuda")]
    {
        let bytes = cudarc::driver::CudaContext::new(number).and_then(|context| context.uuid()).ok()?.bytes;
        let hex = String::from_iter(bytes.map(|byte| format!("{byte:02x}")));
        Some(format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")))
    }
    #[cfg(not(feature = "cuda"))]
    None
}

#[cfg(feature = "cuda")]
fn unusable(error: candle_core::cuda::cudarc::driver::DriverError) -> crate::Error {
    crate::Error::Unsupported(format!(
        "the NVIDIA driver failed ({:?}). Check nvidia-smi, or use --device cpu.",
        error.0
    ))
}
