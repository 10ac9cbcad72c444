//! How busy GPUs are, as the NVIDIA driver samples it: the share of the time in which any kernel was running.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};

use forebay_models::Device;

/// A running `nvidia-smi`, which ends when this is dropped.
pub(super) struct GpuLoad {
    sampler: Child,
    percentages: Option<JoinHandle<Vec<f64>>>,
}

impl GpuLoad {
    /// None if there is no GPU among `devices`, or no `nvidia-smi`.
    pub(super) fn start(devices: &[Device]) -> Option<Self> {
        // nvidia-smi numbers GPUs otherwise than CUDA does.
        let ids = devices.iter().map(Device::uuid).collect::<Option<Vec<_>>>()?.join(",");
        Self::read(Command::new("nvidia-smi").args([
            "--query-gpu=utilization.gpu",
            "--format=csv,noheader,nounits",
            "--loop-ms=100",
            &format!("--id={ids}"),
        ]))
    }

    fn read(command: &mut Command) -> Option<Self> {
        let mut sampler = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let lines = BufReader::new(sampler.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
        let percentages = thread::spawn(|| lines.filter_map(|line| line.trim().parse().ok()).collect());
        Some(Self { sampler, percentages: Some(percentages) })
    }

    /// The mean since the start, from 0 to 1. None if the driver gave no figure.
    pub(super) fn finish(mut self) -> Option<f64> {
        let reader = self.percentages.take()?;
        drop(self);
        let percentages = reader.join().ok().filter(|percentages| !percentages.is_empty())?;
        Some(percentages.iter().sum::<f64>() / percentages.len() as f64 / 100.0)
    }
}

impl Drop for GpuLoad {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.sampler.kill().and_then(|()| self.sampler.wait());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_of(samples: &str) -> Option<f64> {
        let mut load = GpuLoad::read(Command::new("printf").arg(samples)).unwrap();
        load.sampler.wait().unwrap();
        load.finish()
    }

    #[test]
    fn the_load_is_the_mean_of_the_samples_that_are_numbers() {
        assert_eq!(mean_of("100\n[N/A]\n 50\n"), Some(0.75));
        assert_eq!(mean_of("[N/A]\n"), None);
    }
}
