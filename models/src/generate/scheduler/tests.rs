//! The scheduler against a model whose next token is a hash of every token that it can see through the cache.

use std::hash::{DefaultHasher, Hash, Hasher};

use forebay_kernels::PAGE_TOKENS;
use proptest::prelude::*;

use super::*;

fn next_token(sequence: &[u32]) -> u32 {
    let mut hasher = DefaultHasher::new();
    sequence.hash(&mut hasher);
    hasher.finish() as u32 % 1000
}

/// Some tokens force a run of others after them, as far as an answer of `len` tokens has room.
fn force(output: &mut Vec<u32>, len: usize) {
    let last = output[output.len() - 1];
    output.resize(len.min(output.len() + if last < 200 { last as usize % 20 } else { 0 }), last + 1000);
}

fn alone(prompt: &[u32], len: usize) -> Vec<u32> {
    let mut output = Vec::new();
    while output.len() < len {
        output.push(next_token(&[prompt, &output].concat()));
        force(&mut output, len);
    }
    output
}

/// What the step's token `query` sees in `cache`, which holds each slot's position and token.
fn visible(batch: &Batch, cache: &[(u32, u32)], query: usize) -> Vec<u32> {
    let step = &batch.step;
    let mut sequence = Vec::new();
    for span in step.spans.iter().filter(|span| span.queries.contains(&query)) {
        for i in (0..span.len).filter(|i| span.first_position + i <= step.positions[query] as usize) {
            let page = step.pages[span.pages.clone()][i / PAGE_TOKENS] as usize;
            let (position, token) = cache[page * PAGE_TOKENS + i % PAGE_TOKENS];
            assert_eq!((position as usize, span.first_position + i), (sequence.len(), sequence.len()));
            sequence.push(token);
        }
    }
    assert_eq!(sequence.len(), step.positions[query] as usize + 1);
    sequence
}

#[derive(Default)]
struct Outcome {
    /// Tokens that went through the model.
    computed: usize,
    most_running: usize,
}

/// Runs `rows` (a prompt, and the length of its answer), `arrivals` to a step, and checks each answer.
fn run(rows: &[(Vec<u32>, usize)], pages: usize, max_rows: usize, max_tokens: usize, arrivals: usize) -> Outcome {
    let mut scheduler = Scheduler::new(pages, max_rows, max_tokens);
    let (mut cache, mut batch, mut outcome) = (vec![(0, 0); pages * PAGE_TOKENS], Batch::default(), Outcome::default());
    let (mut arriving, mut done) = (rows.iter().enumerate(), vec![false; rows.len()]);
    while done.contains(&false) {
        for (id, (prompt, _)) in arriving.by_ref().take(arrivals) {
            scheduler.push(Row::new(id as u64, 0, prompt.as_slice().into(), Decoding::greedy(0).into()));
        }
        let outputs = scheduler.plan(&mut batch).count();
        assert!((1..=max_tokens).contains(&batch.tokens.len()) && outputs <= max_rows);
        outcome.computed += batch.tokens.len();
        outcome.most_running = outcome.most_running.max(scheduler.order.len());
        for (i, &slot) in batch.step.slots.iter().enumerate() {
            cache[slot as usize] = (batch.step.positions[i], batch.tokens[i]);
        }
        let seen = Vec::from_iter((0..batch.tokens.len()).map(|query| visible(&batch, &cache, query)));
        let tokens = Vec::from_iter(batch.outputs.iter().map(|&output| next_token(&seen[output as usize])));
        let end = |row: &mut Row| {
            let len = rows[row.id as usize].1;
            force(&mut row.output, len);
            (row.output.len() == len).then_some(())
        };
        for (row, ()) in scheduler.advance(&tokens, end) {
            assert_eq!(row.output, alone(&row.prompt, row.output.len()));
            assert!(!std::mem::replace(&mut done[row.id as usize], true));
        }
    }
    assert_eq!(scheduler.len(), 0);
    assert!(scheduler.tree.make_room(pages, ROOT), "pages were lost");
    outcome
}

/// A prompt made of runs, each a length and a token.
fn prompt(runs: &[(usize, u32)]) -> Vec<u32> {
    runs.iter().flat_map(|&(len, token)| std::iter::repeat_n(token, len)).collect()
}

#[test]
fn every_level_of_a_shared_prefix_is_computed_once() {
    let rows = Vec::from_iter((0..60).map(|i| (prompt(&[(257, 0), (7, 1 + i % 3), (20, 10 + i)]), 1)));
    for max_rows in [1, 64] {
        assert_eq!(run(&rows, 400, max_rows, 100, 60).computed, 257 + 3 * 7 + 60 * 20);
    }
}

#[test]
fn rows_that_arrive_one_by_one_still_share_their_prefix() {
    let rows = Vec::from_iter((0..20).map(|i| (prompt(&[(100, 0), (10, 1 + i)]), 1)));
    assert_eq!(run(&rows, 400, 8, 1000, 1).computed, 2 * 100 + 20 * 10);
}

#[test]
fn in_a_cache_that_fits_two_rows_the_newest_steps_back_and_is_recomputed() {
    let rows = Vec::from_iter((0..6).map(|i| (prompt(&[(10, i)]), 54)));
    let outcome = run(&rows, 2 * pages_for(64), 6, 100, 6);
    assert!(outcome.most_running > 2);
    assert!(outcome.computed > run(&rows, 100, 6, 100, 6).computed);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_row_gets_the_answer_that_it_would_alone(
        rows in prop::collection::vec((prop::collection::vec((1..24usize, 0..2u32), 1..4), 1..24usize), 1..20),
        spare_pages in 0..24usize,
        max_rows in 1..10usize,
        max_tokens in 1..80usize,
        arrivals in 1..20usize,
    ) {
        let rows = Vec::from_iter(rows.into_iter().map(|(runs, answer)| (prompt(&runs), answer)));
        let longest = rows.iter().map(|(prompt, answer)| prompt.len() + answer - 1).max().unwrap();
        run(&rows, pages_for(longest) + spare_pages / 3 * (spare_pages % 3), max_rows, max_tokens, arrivals);
    }
}
