//! How much memory this process has used.

/// The peak resident size in bytes, where the system reports one.
///
/// Linux's `getrusage` would not do: its figure starts at the size of the parent process.
#[cfg(not(target_os = "macos"))]
pub fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?;
    let kibibytes: u64 = peak.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024)
}

/// The peak resident size in bytes.
#[cfg(target_os = "macos")]
pub fn peak_memory() -> Option<u64> {
    // SAFETY: `rusage` is plain integers, so zeroes are a valid value.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a live `rusage`, which is all that the call writes.
    let status = unsafe { libc::getrusage(libc::RUSAGE_SELF, &raw mut usage) };
    u64::try_from(usage.ru_maxrss).ok().filter(|_| status == 0)
}
