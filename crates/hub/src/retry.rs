//! When a request is tried again.

use std::time::Duration;

/// A request that has never worked is more likely wrong than unlucky, so there are only two.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(500)];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(20);
/// The statuses of faults that often pass.
const PASSING: [u16; 6] = [408, 429, 500, 502, 503, 504];

/// How long to wait before asking again, or `None` if the answer stands. `retry_after` is the
/// header of that name, and `retries` counts those already made.
pub fn pause_before_retry(
    status: u16,
    retry_after: Option<&str>,
    retries: usize,
) -> Option<Duration> {
    let asked = retry_after.and_then(|seconds| seconds.trim().parse().ok());
    let asked = Duration::from_secs(asked.unwrap_or(0));
    let pause = PAUSES.get(retries).filter(|_| PASSING.contains(&status))?;
    (asked <= LONGEST_RETRY_AFTER).then(|| asked.max(*pause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passing_fault_is_tried_twice_more_unless_the_wait_is_long() {
        let millis = |status, after, retries| {
            pause_before_retry(status, after, retries).map(|pause| pause.as_millis())
        };
        assert_eq!(millis(503, None, 0), Some(250));
        assert_eq!(millis(429, Some("3"), 1), Some(3000));
        assert_eq!(millis(503, None, 2), None);
        assert_eq!(millis(429, Some("21"), 0), None);
        assert_eq!(millis(404, None, 0), None);
    }
}
