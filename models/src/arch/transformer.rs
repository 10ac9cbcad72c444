//! The stack of blocks that the encoder and the decoder share. They differ in how they attend.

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
    /// Whether a block adds to its normalised input, and not to the input itself. That makes BERT's post-norm stack,
    /// with each of its norms counted to the layer that follows.
    pub(super) keeps_normed: bool,
}

/// The tokens whose final states are needed.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    None,
    /// Those of [`Buffers::wanted`].
    Listed,
    All,
}

/// One actor's activations: tokens × some width.
pub(crate) struct Buffers<B: Backend> {
    /// The embedded tokens, to which each block adds.
    pub(super) x: B::Matrix,
    /// The tokens whose final states are wanted.
    pub(super) wanted: B::Indices,
    /// Those states, once the stack has run.
    pub(super) normed: B::Matrix,
    pub(super) qkv: B::Matrix,
    pub(super) attended: B::Matrix,
    pub(super) hidden: B::Matrix,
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
    /// After the last attention no token reads another, so only the wanted ones go on.
    pub(super) fn forward(
        &self,
        backend: &mut B,
        buffers: &mut Buffers<B>,
        outputs: Wanted,
        mut attend: impl FnMut(&mut B, usize, &mut B::Matrix, &mut B::Matrix) -> forebay_kernels::Result<()>,
    ) -> Result<()> {
        let Buffers { x, wanted, normed, qkv, attended, hidden, kept: [kept_x, kept_attended] } = buffers;
        for (number, block) in self.blocks.iter().enumerate() {
            self.normed_linear(backend, (&block.attention_norm, &block.qkv), x, normed, qkv)?;
            attend(backend, number, qkv, attended)?;
            let is_last = number + 1 == self.blocks.len();
            let (x, attended) = match outputs {
                Wanted::None if is_last => break,
                Wanted::Listed if is_last => {
                    backend.select_rows(x, wanted, kept_x)?;
                    backend.select_rows(attended, wanted, kept_attended)?;
                    (&mut *kept_x, &*kept_attended)
                }
                _ => (&mut *x, &*attended),
            };
            backend.linear_add(attended, &block.attention_output, x)?;
            self.normed_linear(backend, (&block.mlp_norm, &block.up), x, normed, hidden)?;
            backend.linear_add(hidden, &block.down, x)?;
            if is_last {
                backend.norm(x, &self.norm, normed)?;
            }
        }
        Ok(())
    }

    fn normed_linear(
        &self,
        backend: &mut B,
        (norm, linear): (&B::Norm, &B::Linear),
        x: &mut B::Matrix,
        normed: &mut B::Matrix,
        out: &mut B::Matrix,
    ) -> forebay_kernels::Result<()> {
        backend.norm(x, norm, normed)?;
        backend.linear(normed, linear, out)?;
        if self.keeps_normed {
            std::mem::swap(x, normed);
        }
        Ok(())
    }
}
