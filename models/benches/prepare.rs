//! Times the work before the model, on one core: `cargo bench -p forebay-models --bench prepare [-- FOLDER...]`.
//!
//! Each folder's photos are decoded and resized for ResNet-50, from memory. Then SmolLM2's tokenizer is
//! loaded, and prompts like those of the transactions example are encoded.

use std::error::Error;
use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forebay_models::Piece::{Cell, Template};
use forebay_models::{Chat, Fidelity, ModelFiles, Preprocessor, Prompter, Tokenizer};

/// The fastest of the runs that fit in a second, in seconds.
fn fastest<T>(mut run: impl FnMut() -> T) -> f64 {
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while start.elapsed() < Duration::from_secs(1) {
        let lap = Instant::now();
        black_box(run());
        best = best.min(lap.elapsed());
    }
    best.as_secs_f64()
}

fn read_all(path: &Path, files: &mut Vec<Vec<u8>>) -> std::io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| read_all(&entry?.path(), files))
    } else {
        fs::read(path).map(|file| files.push(file))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut folders: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if folders.is_empty() {
        folders.push("../examples/photos".into());
    }
    let preprocessor = Preprocessor::from_files(&ModelFiles::locate("microsoft/resnet-50", &|_| ())?)?;
    for folder in folders {
        let mut photos = Vec::new();
        read_all(Path::new(&folder), &mut photos)?;
        for fidelity in [Fidelity::Exact, Fidelity::Fast] {
            let prepare_all = || photos.iter().try_for_each(|photo| preprocessor.prepare(photo, fidelity).map(drop));
            prepare_all()?;
            println!("{folder}, {fidelity:?}: {:.2} ms a photo", fastest(prepare_all) * 1e3 / photos.len() as f64);
        }
    }

    let files = ModelFiles::locate("HuggingFaceTB/SmolLM2-135M-Instruct", &|_| ())?;
    let fields = ["Describe this card payment in one sentence.\nCategory: ", "\nAmount: $", "\nState: ", "\nDate: "];
    let example = (fields.join("Oregon"), "Paid $23.10 at a supermarket in Oregon on March 8, 2019.".to_owned());
    let chat = Chat { examples: vec![example; 3], ..Chat::default() };
    let load = || Prompter::new(&files, Arc::new(Tokenizer::from_files(&files)?), chat.clone());
    let prompter = load()?;
    println!("tokenizer and template: loaded in {:.0} ms", fastest(load) * 1e3);
    let rows = 1000;
    let seconds = fastest(|| {
        (0..rows).try_for_each(|row| {
            let cells = ["Gas Station", &format!("{row}.25"), "New Hampshire", "October 14, 2016"];
            let message: Vec<_> =
                fields.iter().zip(cells).flat_map(|(text, cell)| [Template(text), Cell(cell)]).collect();
            prompter.encode(&message).map(drop)
        })
    });
    println!("prompts: {:.0} a second", f64::from(rows) / seconds);
    Ok(())
}
