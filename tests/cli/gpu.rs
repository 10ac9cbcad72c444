//! Asking for a GPU where there is none, in either build.

use crate::{Sandbox, photo, tiny_classifier};

#[test]
fn with_no_gpu_the_default_is_the_cpu_and_cuda_says_what_to_do() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(1));
    let run = |flags: &[&str]| {
        let mut command = sandbox.command(&[&["classify", "a.jpg", "-m", tiny_classifier()], flags].concat());
        crate::Outcome::from(command.env("CUDA_VISIBLE_DEVICES", "").output().unwrap())
    };
    run(&["--stats", "stats.json"]).exits(0);
    assert!(sandbox.read("stats.json").contains(r#""device": "cpu""#));
    let advice = if cfg!(feature = "cuda") { "nvidia-smi" } else { "--features cuda" };
    run(&["--device", "cuda"]).exits(1).says(advice).says("--device cpu");
}
