//! Plain loops in place of cuBLASLt and cuDNN, with the same strides and the same demands on alignment.

use forebay_kernels::cuda::device::{Address, Attention, Call, Convolution, Element, Finish, Operands, Product};
use half::bf16;

/// Elements of one type, from an address on.
#[derive(Clone, Copy)]
struct View(Address, Element);

impl View {
    fn new(address: Address, element: Element) -> Self {
        assert!(address.is_multiple_of(16), "the libraries are told that operands are aligned to 16 bytes");
        Self(address, element)
    }

    /// No address reads as zeros.
    fn get(self, index: usize) -> f32 {
        // SAFETY: the caller of `run` vouches for the operands.
        unsafe {
            match self {
                Self(0, _) => 0.0,
                Self(address, Element::F32) => *(address as *const f32).add(index),
                Self(address, Element::Bf16) => f32::from_bits(u32::from(*(address as *const u16).add(index)) << 16),
            }
        }
    }

    fn row(self, start: usize, len: usize) -> Vec<f32> {
        (start..start + len).map(|index| self.get(index)).collect()
    }

    fn set(self, index: usize, value: f32) {
        // SAFETY: as in `get`.
        unsafe {
            match self.1 {
                Element::F32 => *(self.0 as *mut f32).add(index) = value,
                Element::Bf16 => *(self.0 as *mut bf16).add(index) = bf16::from_f32(value),
            }
        }
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// # Safety
/// The operands must have room for all that `call` touches.
pub(crate) unsafe fn run(call: &Call, operands: &Operands) {
    let &Operands { x, weight, bias, residual, out } = operands;
    let views = |inputs, outputs| {
        let ([x, weight], [bias, residual, out]) =
            ([x, weight].map(|at| View::new(at, inputs)), [bias, residual, out].map(|at| View::new(at, outputs)));
        Operands { x, weight, bias, residual, out }
    };
    assert!(out != x && out != weight, "a library's output is not one of its factors");
    match call {
        Call::Product(call) => product(call, views(call.element, call.out_element)),
        Call::Convolution(call) => convolution(call, views(Element::Bf16, Element::Bf16)),
        Call::Attention(call) => attention(call, views(Element::Bf16, Element::Bf16)),
    }
}

fn product(call: &Product, Operands { x, weight, bias, residual, out }: Operands<View>) {
    let &Product { rows, inputs, outputs, finish, .. } = call;
    assert_eq!(call.bias, bias.0 != 0);
    let weights = weight.row(0, outputs * inputs);
    for row in 0..rows {
        let x = x.row(row * inputs, inputs);
        for (output, weights) in weights.chunks(inputs).enumerate() {
            let at = row * outputs + output;
            let sum = dot(&x, weights) + bias.get(output) + residual.get(at);
            let value = match finish {
                Finish::None => sum,
                Finish::Relu => sum.max(0.0),
                Finish::Gelu => 0.5 * sum * (1.0 + (0.797_884_6 * (sum + 0.044_715 * sum.powi(3))).tanh()),
            };
            out.set(at, value);
        }
    }
}

fn convolution(call: &Convolution, Operands { x, weight, bias, residual, out }: Operands<View>) {
    let &Convolution { input: [images, height, width, inputs], output, size, stride, padding, relu, .. } = call;
    let [_, out_height, out_width, outputs] = output;
    assert_eq!(call.residual, residual.0 != 0);
    let weights = weight.row(0, outputs * size * size * inputs);
    for pixel in 0..images * out_height * out_width {
        let (image, down, across) = (pixel / out_width / out_height, pixel / out_width % out_height, pixel % out_width);
        let window = Vec::from_iter((0..size * size).flat_map(|tap| {
            let row = (down * stride + tap / size).checked_sub(padding).filter(|&row| row < height);
            let column = (across * stride + tap % size).checked_sub(padding).filter(|&column| column < width);
            let inside = row.zip(column).map(|(row, column)| ((image * height + row) * width + column) * inputs);
            inside.map_or(vec![0.0; inputs], |start| x.row(start, inputs))
        }));
        for (output, weights) in weights.chunks(window.len()).enumerate() {
            let sum = dot(&window, weights) + bias.get(output) + residual.get(pixel * outputs + output);
            out.set(pixel * outputs + output, if relu { sum.max(0.0) } else { sum });
        }
    }
}

fn attention(call: &Attention, Operands { x, out, .. }: Operands<View>) {
    let &Attention { sequences, length, heads, key_heads, dim } = call;
    for (sequence, head) in (0..sequences * heads).map(|pair| (pair / heads, pair % heads)) {
        let rows = sequence * length..(sequence + 1) * length;
        let gather =
            |head| Vec::from_iter(rows.clone().map(|row| x.row((row * (heads + 2 * key_heads) + head) * dim, dim)));
        let key_head = heads + head / (heads / key_heads);
        let [queries, keys, values] = [head, key_head, key_head + key_heads].map(gather);
        for (row, query) in rows.clone().zip(queries) {
            let scores = Vec::from_iter(keys.iter().map(|key| dot(&query, key) / (dim as f32).sqrt()));
            let largest = scores.iter().copied().fold(f32::MIN, f32::max);
            let weights = Vec::from_iter(scores.iter().map(|score| (score - largest).exp()));
            for i in 0..dim {
                let sum: f32 = weights.iter().zip(&values).map(|(weight, value)| weight * value[i]).sum();
                out.set((row * heads + head) * dim + i, sum / weights.iter().sum::<f32>());
            }
        }
    }
}
