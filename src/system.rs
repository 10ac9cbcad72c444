//! The cores and memory that this process may use, which on a shared node are fewer than the machine has.

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, thread};

const MEBIBYTE: usize = 1 << 20;

/// The standard library honours the affinity mask and the cgroup's quota. Slurm may enforce neither.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| {
        let usable = thread::available_parallelism().map_or(1, usize::from);
        slurm("SLURM_CPUS_PER_TASK").map_or(usable, |granted| granted.min(usable))
    });
    *CORES
}

pub(crate) fn memory() -> usize {
    static MEMORY: LazyLock<usize> = LazyLock::new(find_memory);
    *MEMORY
}

fn find_memory() -> usize {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [
        kibibyte_field("/proc/meminfo", "MemTotal:"),
        cgroup_limit(Path::new("/sys/fs/cgroup"), &cgroups),
        slurm("SLURM_MEM_PER_NODE").map(|mebibytes| mebibytes * MEBIBYTE),
        slurm("SLURM_MEM_PER_CPU").map(|mebibytes| mebibytes * MEBIBYTE * cores()),
    ];
    limits.into_iter().flatten().min().unwrap_or(8192 * MEBIBYTE)
}

/// The most resident memory that the process has had, on Linux.
pub(crate) fn peak_memory() -> Option<usize> {
    kibibyte_field("/proc/self/status", "VmHWM:")
}

/// To Slurm, zero means everything.
fn slurm(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok().filter(|&value| value > 0)
}

fn kibibyte_field(file: &str, name: &str) -> Option<usize> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?;
    Some(value.parse::<usize>().ok()? << 10)
}

/// The tightest limit on the process's groups and their ancestors, in version 1 or 2.
fn cgroup_limit(mount: &Path, cgroups: &str) -> Option<usize> {
    let groups = cgroups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some((mount.to_owned(), Path::new(group), "memory.max")),
        ("memory", group) => Some((mount.join("memory"), Path::new(group), "memory.limit_in_bytes")),
        _ => None,
    });
    let files = groups.flat_map(|(root, group, file)| group.ancestors().map(move |group| root.join(group).join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_limit_wins() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slurm/memory.max", "9000\n"),
            ("slurm/job/memory.max", "4000\n"),
            ("slurm/job/step/memory.max", "max\n"),
            ("memory/docker/memory.limit_in_bytes", "700\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/slurm/job/step\n"), Some(4000));
        assert_eq!(cgroup_limit(mount.path(), "5:cpu:/slurm\n4:memory:/docker\n0::/\n"), Some(700));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }
}
