//! The time that a CPU quota has withheld from a process.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::Process;

/// Sums the throttled time of the process's cgroup and those above it, under cgroup v1 or v2.
pub(crate) fn quota_throttled(process: Process) -> Duration {
    let membership = fs::read_to_string(process.path("cgroup")).unwrap_or_default();
    let group_of = |wanted: fn(&str) -> bool| {
        membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            wanted(controllers).then_some(path.trim_start_matches('/'))
        })
    };
    let v1 = group_of(|controllers| controllers.split(',').any(|name| name == "cpu"));
    let (mount, group, key, unit_ns) = match (v1, group_of(str::is_empty)) {
        (Some(group), _) => ("/sys/fs/cgroup/cpu", group, "throttled_time ", 1),
        (None, Some(group)) => ("/sys/fs/cgroup", group, "throttled_usec ", 1000),
        (None, None) => return Duration::ZERO,
    };
    // In a container the group is often mounted as the root, which is the last ancestor.
    let throttled = Path::new(group).ancestors().filter_map(|group| {
        let stat = fs::read_to_string(Path::new(mount).join(group).join("cpu.stat")).ok()?;
        stat.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok())
    });
    Duration::from_nanos(throttled.sum::<u64>().saturating_mul(unit_ns))
}
