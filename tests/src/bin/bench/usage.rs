//! What a process has used, from `/proc`.

use std::fs;
use std::ops::{Add, Sub};
use std::time::Duration;

/// The unit of the times in `stat`, which Linux fixes for programs whatever its own tick is.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// Bytes sent to the disk.
    pub written: u64,
}

impl Usage {
    /// Of all its threads, but none of its children.
    pub fn of(pid: u32) -> Self {
        Self { cpu: ticks(pid, 0), written: field(pid, "io", "write_bytes:") }
    }

    /// With its children, living and dead.
    pub fn of_family(pid: u32) -> Self {
        let own = Self::of(pid) + Self { cpu: ticks(pid, 2), written: 0 };
        let children = read(pid, &format!("task/{pid}/children"));
        children.split_whitespace().flat_map(str::parse).map(Self::of).fold(own, Add::add)
    }
}

impl Add for Usage {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, written: self.written + other.written }
    }
}

impl Sub for Usage {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        Self { cpu: self.cpu.saturating_sub(earlier.cpu), written: self.written.saturating_sub(earlier.written) }
    }
}

/// The share of a core, in percent, that each process takes while `wait` runs. It is exact to the nanosecond, which
/// an idle process needs, but misses any thread that ends meanwhile.
pub fn percent_of_core<const N: usize>(pids: [u32; N], wait: impl FnOnce()) -> [f64; N] {
    let threads = |pid| -> Vec<(String, f64)> {
        let names = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let files = names.map(|thread| format!("task/{}/schedstat", thread.file_name().display()));
        files.filter_map(|file| read(pid, &file).split(' ').next()?.parse().ok().map(|ran| (file, ran))).collect()
    };
    let (before, began) = (pids.map(threads), std::time::Instant::now());
    wait();
    let elapsed = began.elapsed().as_nanos() as f64;
    std::array::from_fn(|at| {
        let earlier = |name: &str| before[at].iter().find(|(other, _)| other == name).map_or(0.0, |(_, ran)| *ran);
        threads(pids[at]).iter().map(|(name, ran)| ran - earlier(name)).sum::<f64>() * 100.0 / elapsed
    })
}

/// The most that it has had resident, in bytes.
pub fn peak_memory(pid: u32) -> u64 {
    field(pid, "status", "VmHWM:") * 1024
}

/// User and system time: its own, or two fields on, that of the children that it has waited for.
fn ticks(pid: u32, offset: usize) -> Duration {
    let stat = read(pid, "stat");
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    TICK * after_name.skip(11 + offset).take(2).flat_map(str::parse::<u32>).sum()
}

fn field(pid: u32, file: &str, label: &str) -> u64 {
    let text = read(pid, file);
    text.split_whitespace().skip_while(|word| *word != label).nth(1).and_then(|word| word.parse().ok()).unwrap_or(0)
}

/// Empty if the process has just ended.
fn read(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}
