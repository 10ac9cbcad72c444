//! Rows of a checkpoint's matrix, read as f32 without a converted copy of the whole.

use candle_core::{CpuStorage, DType, Storage, Tensor};

use super::simd::Lanes;
use crate::Result;

/// A contiguous matrix of f32 or bfloat16 in host memory.
pub struct Table(Tensor);

impl Table {
    pub(super) fn new(rows: &Tensor) -> Result<Self> {
        rows.dims2()?;
        let dtype = if rows.dtype() == DType::BF16 { DType::BF16 } else { DType::F32 };
        Ok(Self(rows.to_dtype(dtype)?.contiguous()?))
    }

    pub(super) fn len(&self) -> usize {
        self.0.dims()[0]
    }

    pub(super) fn width(&self) -> usize {
        self.0.dims()[1]
    }

    #[inline(always)]
    pub(super) fn copy_row<S: Lanes>(&self, s: S, row: usize, to: &mut [f32]) {
        assert!(row < self.len(), "row {row} of a table of {}", self.len());
        let (storage, layout) = self.0.storage_and_layout();
        let start = layout.start_offset() + row * self.width();
        match &*storage {
            Storage::Cpu(CpuStorage::F32(values)) => to.copy_from_slice(&values[start..][..self.width()]),
            Storage::Cpu(CpuStorage::BF16(values)) => s.convert(&values[start..][..self.width()], 1.0, 0.0, to),
            _ => unreachable!("weights arrive in host memory"),
        }
    }
}
