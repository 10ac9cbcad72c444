//! Token choice and top-k on the device. Only the chosen ids and their scores cross the bus.

use super::buffer::{Matrix, Scratch};
use super::device::{Element, Kernel, Operands, Product, THREADS};
use super::linear::Linear;
use super::queue::{Queue, values};
use crate::{Activation, Choice, Chosen, Error, Masks, Pick, Result, Scored};

/// What the kernels answer for logits that are not numbers.
const NOT_A_NUMBER: u32 = u32::MAX;

pub(super) fn tokens(
    queue: &mut Queue,
    scratch: &mut Scratch,
    (x, head): (&Matrix, &Linear),
    Choice { picks, penalty, masks, scored }: &Choice,
) -> Result<Chosen> {
    assert_eq!((x.rows.real, x.width), (picks.len(), head.inputs), "each row has a pick and fits the head");
    let rows = x.rows.padded;
    let mut settings = vec![[0.0f32; 3]; rows];
    for (setting, pick) in settings.iter_mut().zip(picks) {
        if let &Pick::Sample { temperature, top_p, draw } = pick {
            *setting = [temperature, top_p, draw];
        }
    }
    queue.upload_words(&mut scratch.settings, &settings)?;
    // Each row's token, and then each row's log-probability.
    queue.reserve(&mut scratch.answers, 8 * rows)?;
    if let Some(masks) = masks {
        upload_masks(queue, scratch, masks, rows, head.outputs)?;
    }
    if let Some(penalty) = penalty {
        queue.upload_words(&mut scratch.seen, &lists(&penalty.seen, rows))?;
    }
    // Takes the tokens of `count` rows from `first` on, whose logits are in `scratch.scores`.
    let pick = |queue: &mut Queue, scratch: &Scratch, element, first: usize, count: usize| {
        let width = head.outputs;
        if let Some(penalty) = penalty {
            let values = values![&scratch.scores, &scratch.seen, first, width, penalty.factor];
            queue.launch(Kernel { element, ..queue.kernel("penalise", width) }, count * THREADS, values)?;
        }
        if masks.is_some() {
            let values = values![&scratch.scores, &scratch.masks, first, rows, width];
            queue.launch(Kernel { element, ..queue.kernel("forbid", width) }, count * THREADS, values)?;
        }
        let values = values![&scratch.scores, scratch.settings.at(12 * first), scratch.answers.at(4 * first), width];
        queue.launch(Kernel { element, ..queue.kernel("choose", width) }, count * THREADS, values)?;
        if *scored {
            let values =
                values![&scratch.scores, scratch.answers.at(4 * first), scratch.answers.at(4 * (rows + first)), width];
            queue.launch(Kernel { element, ..queue.kernel("log_probability", width) }, count * THREADS, values)?;
        }
        Ok::<_, Error>(())
    };

    if head.bias.is_some() || head.activation != Activation::None {
        let mut logits = Matrix { data: std::mem::take(&mut scratch.scores), ..Matrix::default() };
        head.run(queue, scratch, x, &mut logits)?;
        scratch.scores = logits.data;
        pick(queue, scratch, queue.element, 0, rows)?;
    } else {
        // Logits stay floats, since bfloat16 would make ties of close ones. A multiple of 8 rows keeps `x` aligned.
        let (width, element) = (head.outputs, Element::F32);
        let at_once = (queue.limits.scratch_bytes / (4 * width) / 8).max(1) * 8;
        queue.reserve(&mut scratch.scores, 4 * width * at_once.min(rows))?;
        for first in (0..rows).step_by(at_once) {
            let count = at_once.min(rows - first);
            let product = Product { out_element: element, ..Product::plain(queue.element, count, x.width, width) };
            let (x, weight) = (x.data.at(first * x.width * queue.element.bytes()), head.weight.start());
            queue.multiply(product, Operands { x, weight, out: scratch.scores.start(), ..Operands::default() })?;
            pick(queue, scratch, element, first, count)?;
        }
    }
    let mut tokens: Vec<u32> = queue.download(&scratch.answers, picks.len() + if *scored { rows } else { 0 })?;
    let log_probabilities = tokens.iter().skip(rows).map(|&bits| f32::from_bits(bits)).collect();
    tokens.truncate(picks.len());
    if tokens.contains(&NOT_A_NUMBER) { Err(Error::NotANumber) } else { Ok(Chosen { tokens, log_probabilities }) }
}

/// Lays `masks` out as the kernel `forbid` reads them.
fn upload_masks(queue: &mut Queue, scratch: &mut Scratch, masks: &Masks, rows: usize, width: usize) -> Result<()> {
    assert!(masks.sets.iter().all(|set| set.len() == width.div_ceil(32)), "a set has a bit for each token");
    assert!(masks.of_row.iter().flatten().all(|&set| (set as usize) < masks.sets.len()), "each row's set is there");
    let numbers = Vec::from_iter((0..rows).map(|row| masks.of_row.get(row).copied().flatten().unwrap_or(u32::MAX)));
    let parts = [&numbers[..]].into_iter().chain(masks.sets.iter().map(|set| &set[..]));
    let parts: Vec<&[u8]> = parts.map(bytemuck::cast_slice).collect();
    // A buffer that grows moves, and every graph that names it must be captured anew.
    queue.reserve(&mut scratch.masks, parts.iter().map(|part| part.len()).sum::<usize>().next_power_of_two())?;
    queue.upload(&mut scratch.masks, &parts)
}

/// Where each of `rows` lists starts and the last ends, and then the lists. Those past the last of `seen` are empty.
fn lists(seen: &[Vec<u32>], rows: usize) -> Vec<u32> {
    let mut words = vec![rows as u32 + 1; rows + 1];
    for row in 0..rows {
        words.extend(seen.get(row).into_iter().flatten());
        words[row + 1] = words.len() as u32;
    }
    words
}

pub(super) fn top_k(queue: &mut Queue, scratch: &mut Scratch, logits: &Matrix, k: usize) -> Result<Vec<Vec<Scored>>> {
    let (rows, width) = (logits.rows, logits.width);
    let places = k.clamp(1, width);
    queue.reserve(&mut scratch.answers, 8 * rows.padded * places)?;
    let values = values![&logits.data, &scratch.answers, width, places];
    queue.launch(queue.kernel("top_k", width), rows.padded * THREADS, values)?;
    let scored = |&[id, bits]: &[u32; 2]| match id {
        NOT_A_NUMBER => Err(Error::NotANumber),
        id => Ok(Scored { id, score: f32::from_bits(bits) }),
    };
    let pairs = queue.download(&scratch.answers, rows.real * places)?;
    pairs.chunks(places).map(|row| row.iter().take(k).map(scored).collect()).collect()
}
