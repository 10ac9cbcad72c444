//! The stack of pre-norm blocks that the encoder and the decoder share. They differ only in how they attend.

use forebay_kernels::Backend;

use crate::Result;

pub(super) struct Block<B: Backend> {
    pub(super) attention_norm: B::Norm,
    pub(super) qkv: B::Linear,
    pub(super) attention_output: B::Linear,
    pub(super) mlp_norm: B::Norm,
    /// With the activation, and the gate if there is one.
    pub(super) up: B::Linear,
    pub(super) down: B::Linear,
}

pub(super) struct Transformer<B: Backend> {
    pub(super) blocks: Vec<Block<B>>,
    pub(super) norm: B::Norm,
}

/// One actor's activations: tokens × some width.
pub(crate) struct Buffers<B: Backend> {
    /// The embedded tokens, to which each block adds.
    pub(super) x: B::Matrix,
    /// The tokens whose final states are wanted.
    pub(super) wanted: B::Indices,
    /// Those states, once the stack has run.
    pub(super) normed: B::Matrix,
    qkv: B::Matrix,
    attended: B::Matrix,
    hidden: B::Matrix,
    /// The wanted rows of `x` and of `attended`.
    kept: [B::Matrix; 2],
}

impl<B: Backend> Default for Buffers<B> {
    fn default() -> Self {
        let [x, normed, qkv, attended, hidden] = Default::default();
        Self { x, wanted: Default::default(), normed, qkv, attended, hidden, kept: Default::default() }
    }
}

impl<B: Backend> Transformer<B> {
    /// Runs the stack on `buffers.x`. `attend` gets a block's number, its queries, keys and values, and its output.
    ///
    /// After the last attention no token reads another, so only the wanted ones go on, if `any_wanted`.
    pub(super) fn forward(
        &self,
        backend: &mut B,
        buffers: &mut Buffers<B>,
        any_wanted: bool,
        mut attend: impl FnMut(&mut B, usize, &mut B::Matrix, &mut B::Matrix) -> forebay_kernels::Result<()>,
    ) -> Result<()> {
        let Buffers { x, wanted, normed, qkv, attended, hidden, kept: [kept_x, kept_attended] } = buffers;
        for (number, block) in self.blocks.iter().enumerate() {
            backend.norm(x, &block.attention_norm, normed)?;
            backend.linear(normed, &block.qkv, qkv)?;
            attend(backend, number, qkv, attended)?;
            if number + 1 < self.blocks.len() {
                block.after_attention(backend, attended, x, normed, hidden)?;
            } else if any_wanted {
                backend.select_rows(x, wanted, kept_x)?;
                backend.select_rows(attended, wanted, kept_attended)?;
                block.after_attention(backend, kept_attended, kept_x, normed, hidden)?;
                backend.norm(kept_x, &self.norm, normed)?;
            }
        }
        Ok(())
    }
}

impl<B: Backend> Block<B> {
    fn after_attention(
        &self,
        backend: &mut B,
        attended: &B::Matrix,
        x: &mut B::Matrix,
        normed: &mut B::Matrix,
        hidden: &mut B::Matrix,
    ) -> forebay_kernels::Result<()> {
        backend.linear_add(attended, &self.attention_output, x)?;
        backend.norm(x, &self.mlp_norm, normed)?;
        backend.linear(normed, &self.up, hidden)?;
        backend.linear_add(hidden, &self.down, x)
    }
}
