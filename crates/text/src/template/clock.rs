//! `strftime_now`, in UTC and in English, so that every target writes the same prompt.

use chrono::DateTime;
use chrono::format::{Fixed, Item, StrftimeItems};
use minijinja::Error;
use tokenrail_parts::CLOCK;
use web_time::{SystemTime, UNIX_EPOCH};

use super::raise;

pub(super) const NAME: &str = "strftime_now";

pub(super) fn strftime_now(format: &str) -> Result<String, Error> {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    let seconds = since_epoch.unwrap_or_default().as_secs() as i64;
    let written = CLOCK.call(|| Ok(strftime(seconds, format)));
    written.map_err(|error| raise(error.to_string()))?
}

fn strftime(seconds: i64, format: &str) -> Result<String, Error> {
    let moment = DateTime::from_timestamp_secs(seconds).unwrap_or_default();
    // transformers' clock has no time zone.
    let is_zone = |item: &Item| {
        matches!(
            item,
            Item::Fixed(Fixed::TimezoneName | Fixed::TimezoneOffset)
        )
    };
    let (items, mut text) = (
        StrftimeItems::new(format).filter(|it| !is_zone(it)),
        String::new(),
    );
    let written = moment.format_with_items(items).write_to(&mut text);
    written.map_err(|_| raise(format!("strftime_now can't write {format:?}")))?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_as_gnu_date_does() {
        let format = "%A %-d %B %y, day %j, %I%p|%c|%F|%z%Z%%";
        for (seconds, expected) in [
            (
                0,
                "Thursday 1 January 70, day 001, 12AM|Thu Jan  1 00:00:00 1970|1970-01-01|%",
            ),
            (
                951825600,
                "Tuesday 29 February 00, day 060, 12PM|Tue Feb 29 12:00:00 2000|2000-02-29|%",
            ),
            (
                1735689599,
                "Tuesday 31 December 24, day 366, 11PM|Tue Dec 31 23:59:59 2024|2024-12-31|%",
            ),
            (
                4107542400,
                "Monday 1 March 00, day 060, 12AM|Mon Mar  1 00:00:00 2100|2100-03-01|%",
            ),
        ] {
            assert_eq!(strftime(seconds, format).unwrap(), expected);
        }
    }
}
