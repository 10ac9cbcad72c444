use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::mpsc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use proptest::prelude::*;
use tempfile::tempdir;
use tokio::runtime::{Builder, Runtime};

use super::pool::Running;
use super::testing::{Fault, Gauge, Input, Script, seeded, without_hanging};
use super::*;
use crate::{Error, Result};

/// Rows numbered from zero, each with `padding` bytes of text, in batches of these sizes.
fn rows(sizes: &[usize], padding: usize) -> BoxStream<'static, Result<RecordBatch>> {
    let batches = sizes.iter().scan(0, |next, &size| {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(*next..*next + size as i64));
        let text: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(padding); size]));
        *next += size as i64;
        Some(Ok(RecordBatch::try_from_iter([("number", numbers), ("text", text)]).unwrap()))
    });
    stream::iter(batches.collect::<Vec<_>>()).boxed()
}

struct Bench {
    runtime: Runtime,
    memory: usize,
    prepare_threads: usize,
    meter: Arc<Meter>,
}

impl Bench {
    fn new(memory: usize, prepare_threads: usize) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
        Self { runtime, memory, prepare_threads, meter: Arc::default() }
    }

    fn start(&self, pool: Pool, input: BoxStream<'static, Result<RecordBatch>>, folder: &Path) -> Running {
        let fields = [("number", DataType::Int64), ("text", DataType::Utf8)];
        let added = [("answer", DataType::Int64), ("error", DataType::Utf8)];
        let fields = fields.into_iter().chain(added).map(|(name, kind)| Field::new(name, kind, true));
        let settings = Settings {
            name: "model".into(),
            memory: self.memory,
            prepare_threads: self.prepare_threads,
            max_errors: None,
            most_rows: None,
            in_turn: false,
            journal: journal::open(&folder.join("journal"), &pool.fingerprint, None, folder).unwrap(),
            meter: Arc::clone(&self.meter),
        };
        let _context = self.runtime.enter();
        let columns = Columns { reads: vec![0], output: Arc::new(Schema::new(Vec::from_iter(fields))) };
        pool.run(input, columns, settings).unwrap()
    }

    fn finish(&self, running: impl TryStreamExt<Ok = RecordBatch, Error = Error>) -> Result<Vec<RecordBatch>> {
        self.runtime.block_on(running.try_collect())
    }
}

fn run(pool: Pool, input: BoxStream<'static, Result<RecordBatch>>, folder: &Path) -> Result<Vec<RecordBatch>> {
    let folder = folder.to_owned();
    without_hanging(move || {
        let bench = Bench::new(1 << 20, 2);
        bench.finish(bench.start(pool, input, &folder))
    })
}

fn assert_answers(script: &Script, batches: &[RecordBatch], rows: usize) {
    let mut next = 0;
    for batch in batches {
        let [numbers, answers] = [0, 2].map(|column| batch.column(column).as_primitive::<Int64Type>());
        for ((number, answer), error) in numbers.iter().zip(answers).zip(batch.column(3).as_string::<i32>()) {
            assert_eq!((number, answer), (Some(next), script.expected(number)));
            assert_eq!(error, answer.is_none().then(|| format!("{next} is bad")).as_deref());
            next += 1;
        }
    }
    assert_eq!(next as usize, rows);
}

fn memory() -> impl Strategy<Value = usize> {
    (0..24_u32).prop_map(|bits| 1 << bits)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn every_row_comes_back_once_in_order_within_the_budget(
        script in Script::any(),
        sizes in prop::collection::vec(0..60_usize, 0..10),
        padding in 1..3000_usize,
        memory in memory(),
        threads in 1..5_usize,
    ) {
        let folder = tempdir().unwrap();
        let held = Arc::new(Gauge::default());
        let (entering, leaving) = (Arc::clone(&held), Arc::clone(&held));
        let input = rows(&sizes, padding).inspect_ok(move |batch| entering.add(batch.num_rows() * padding)).boxed();
        let pool = script.pool();
        let batches = without_hanging(move || {
            let bench = Bench::new(memory, threads);
            let running = bench.start(pool, input, folder.path());
            bench.finish(running.inspect_ok(|batch| leaving.remove(batch.num_rows() * padding)))
        });
        assert_answers(&script, &batches.unwrap(), sizes.iter().sum());

        // Beyond the window are the batch that waits to enter it and the parcel that has just left.
        let window = (memory / 4).max(padding);
        let largest_batch = sizes.iter().max().unwrap_or(&0) * padding;
        prop_assert!(held.peak() <= window + largest_batch + (window / 8).max(padding));
        // Beyond the queue, each thread may have its newest input in hand, and each actor has its batch.
        let (largest, in_actors) = (script.largest_input, script.actors.iter().sum::<usize>());
        prop_assert!(script.probe.inputs.peak() <= (memory / 4).max(largest) + memory / 16 + (threads + in_actors) * largest);
        prop_assert!(script.probe.scratch.peak() <= (memory * 6 / 16).max(largest));
    }

    #[test]
    fn a_fault_in_any_stage_stops_the_job_with_its_cause_and_a_rerun_completes_it(
        script in Script::any(),
        fault in prop::sample::select(&Fault::ALL[..]),
        at in 0..200_i64,
        memory in memory(),
    ) {
        let folder = tempdir().unwrap();
        let (pool, path) = (Script { fault: Some((fault, at)), ..script.clone() }.pool(), folder.path().to_owned());
        let result = without_hanging(move || {
            let bench = Bench::new(memory, 3);
            bench.finish(bench.start(pool, rows(&[50; 4], 0), &path))
        });
        let message = result.unwrap_err().to_string();
        prop_assert!(message.contains(&format!("{fault:?}")), "{message}");

        let script = Script { fault: Some((fault, -1)), bad_percent: 0, ..script };
        assert_answers(&script, &run(script.pool(), rows(&[200], 0), folder.path()).unwrap(), 200);
    }
}

#[test]
fn an_error_or_a_panic_in_the_input_stops_the_job() {
    let folder = tempdir().unwrap();
    let failing = rows(&[10], 0).chain(stream::once(async { Err(Error::Invalid("a torn file".into())) }));
    assert_eq!(run(Script::plain().pool(), failing.boxed(), folder.path()).unwrap_err().to_string(), "a torn file");

    let panicking = rows(&[10], 0).chain(stream::once(async { std::panic::resume_unwind(Box::new("a bad reader")) }));
    let error = run(Script::plain().pool(), panicking.boxed(), folder.path()).unwrap_err();
    assert_eq!(error.to_string(), "the read stage panicked: a bad reader. This is a bug.");
}

#[test]
fn an_actor_that_loses_a_row_is_an_error_and_not_a_hang() {
    let forgetful = Batcher::new(4, |rows: &[Input]| Ok(vec![Ok(0); rows.len() - 1]));
    let pool = Pool::new(Script::plain(), vec![Box::new(forgetful)], String::new());
    let error = run(pool, rows(&[10], 0), tempdir().unwrap().path()).unwrap_err();
    assert!(error.to_string().contains("lost a row"), "{error}");
}

#[test]
fn rows_come_out_while_the_input_is_stalled() {
    without_hanging(|| {
        let (folder, bench) = (tempdir().unwrap(), Bench::new(1 << 20, 2));
        let script = Script { actors: vec![64], ..Script::plain() };
        let mut running = bench.start(script.pool(), rows(&[3], 0).chain(stream::pending()).boxed(), folder.path());
        let mut finished = 0;
        while finished < 3 {
            finished += bench.runtime.block_on(running.next()).unwrap().unwrap().num_rows();
        }
    });
}

#[test]
fn one_stuck_row_holds_the_reader_back_while_the_rows_behind_it_are_journalled() {
    without_hanging(|| {
        let (folder, bench) = (tempdir().unwrap(), Bench::new(1 << 30, 2));
        let script = Script::plain();
        let (release, gate) = mpsc::channel::<()>();
        let (caught, stuck) = mpsc::channel();
        let slow = Batcher::new(1, move |_: &[Input]| {
            caught.send(()).unwrap();
            gate.recv().map(|()| vec![Ok(0)]).map_err(|_| Error::Cancelled)
        });
        // The quick actor waits for the slow one to take a row, so that it cannot do them all.
        let mut stuck = Some(stuck);
        let quick = Batcher::new(1, move |_: &[Input]| {
            stuck.take().inspect(|stuck| stuck.recv().unwrap());
            Ok(vec![Ok(0)])
        });
        let pool = Pool::new(script.clone(), vec![Box::new(slow), Box::new(quick)], "stuck".into());
        let running = bench.start(pool, rows(&[100_000], 0), folder.path());
        while bench.meter.rows.load(Relaxed) < 2047 {
            std::thread::yield_now();
        }
        drop(running);
        drop(release);
        assert_eq!(script.probe.prepared.load(SeqCst), 2048);

        let again = Script::plain();
        let quick = Batcher::new(8, |rows: &[Input]| Ok(vec![Ok(0); rows.len()]));
        run(Pool::new(again.clone(), vec![Box::new(quick)], "stuck".into()), rows(&[2048], 0), folder.path()).unwrap();
        assert_eq!(again.probe.prepared.load(SeqCst), 1);
    });
}

#[test]
fn a_rerun_prepares_only_the_rows_that_failed_or_are_new() {
    let folder = tempdir().unwrap();
    let first = Script { bad_percent: 30, continuous: true, ..Script::plain() };
    run(first.pool(), rows(&[500], 0), folder.path()).unwrap();
    let failed = (0..500).filter(|&number| first.expected(Some(number)).is_none()).count();

    let second = Script::plain();
    assert_answers(&second, &run(second.pool(), rows(&[600], 0), folder.path()).unwrap(), 600);
    assert_eq!(second.probe.prepared.load(SeqCst), failed + 100);
}
