//! The descriptors of cuDNN's graph API, with each attribute's type taken from the Rust type of its value.

use std::ptr::null_mut;

use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Type, cudnnBackendDescriptor_t as Raw,
    cudnnBackendDescriptorType_t as Kind, cudnnStatus_t as Status,
};

use crate::{Error, Result};

pub(super) fn checked(status: Status) -> Result<()> {
    match status {
        Status::CUDNN_STATUS_SUCCESS => Ok(()),
        Status::CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => Err(Error::OutOfMemory),
        status => Err(Error::Gpu(format!("{status:?}"))),
    }
}

/// A type that is laid out as cuDNN's `TYPE` is.
pub(super) trait Value {
    const TYPE: Type;
}

macro_rules! value_types {
    ($($rust:ty: $name:ident,)*) => {$(
        impl Value for $rust {
            const TYPE: Type = Type::$name;
        }
    )*};
}

/// A pointer that cuDNN passes on to a kernel.
#[repr(transparent)]
pub(super) struct Pointer(pub(super) u64);

value_types! {
    bool: CUDNN_TYPE_BOOLEAN,
    i64: CUDNN_TYPE_INT64,
    f32: CUDNN_TYPE_FLOAT,
    Pointer: CUDNN_TYPE_VOID_PTR,
    Raw: CUDNN_TYPE_BACKEND_DESCRIPTOR,
    sys::cudnnHandle_t: CUDNN_TYPE_HANDLE,
    sys::cudnnDataType_t: CUDNN_TYPE_DATA_TYPE,
    sys::cudnnConvolutionMode_t: CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnPointwiseMode_t: CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnBackendHeurMode_t: CUDNN_TYPE_HEUR_MODE,
}

pub(super) struct Descriptor(Raw);

impl Descriptor {
    pub(super) fn new(kind: Kind) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: `raw` can be written.
        checked(unsafe { sys::cudnnBackendCreateDescriptor(kind, &mut raw) })?;
        Ok(Self(raw))
    }

    /// What names it in an attribute. It must outlive the descriptors that name it.
    pub(super) fn raw(&self) -> Raw {
        self.0
    }

    pub(super) fn with<V: Value>(self, name: Name, values: &[V]) -> Result<Self> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        // SAFETY: the type and the count describe `values`, and the library checks them against the name.
        checked(unsafe { sys::cudnnBackendSetAttribute(self.0, name, V::TYPE, count, values) })?;
        Ok(self)
    }

    pub(super) fn finish(self) -> Result<Self> {
        // SAFETY: the descriptor is alive.
        checked(unsafe { sys::cudnnBackendFinalize(self.0) })?;
        Ok(self)
    }

    /// Fills the first of `values`, and returns how many. Descriptors among them must have been created.
    pub(super) fn read<V: Value>(&self, name: Name, values: &mut [V]) -> Result<usize> {
        let (mut found, room, pointer) = (0, values.len() as i64, values.as_mut_ptr().cast());
        // SAFETY: the type and the room describe `values`.
        checked(unsafe { sys::cudnnBackendGetAttribute(self.0, name, V::TYPE, room, &mut found, pointer) })?;
        Ok(found.min(room) as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        unsafe { sys::cudnnBackendDestroyDescriptor(self.0) };
    }
}
