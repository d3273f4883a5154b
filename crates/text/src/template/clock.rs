//! `strftime_now`, in UTC and in English, so that every target writes the same prompt.

use minijinja::Error;
use web_time::{SystemTime, UNIX_EPOCH};

use super::raise;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
];
#[rustfmt::skip]
const WEEKDAYS: [&str; 7] = [
    "Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday",
];

pub(super) fn strftime_now(format: &str) -> Result<String, Error> {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    Moment::new(since_epoch.unwrap_or_default().as_secs()).format(format)
}

struct Moment {
    seconds: u64,
    year: u64,
    /// These three count from 0.
    month: usize,
    day: u64,
    day_of_year: u64,
}

impl Moment {
    fn new(seconds: u64) -> Self {
        let leap_day = |year: u64| {
            let every = if year.is_multiple_of(100) { 400 } else { 4 };
            u64::from(year.is_multiple_of(every))
        };
        let (mut year, mut day) = (1970, seconds / 86_400);
        while let Some(later) = day.checked_sub(365 + leap_day(year)) {
            (year, day) = (year + 1, later);
        }
        let lengths = [
            31,
            28 + leap_day(year),
            31,
            30,
            31,
            30,
            31,
            31,
            30,
            31,
            30,
            31,
        ];
        let (day_of_year, mut month) = (day, 0);
        while let Some(later) = day.checked_sub(lengths[month]) {
            (month, day) = (month + 1, later);
        }
        Self {
            seconds,
            year,
            month,
            day,
            day_of_year,
        }
    }

    fn format(&self, format: &str) -> Result<String, Error> {
        let mut text = String::new();
        let mut rest = format;
        while let Some((before, after)) = rest.split_once('%') {
            let unpadded = after.strip_prefix('-');
            let mut characters = unpadded.unwrap_or(after).chars();
            text += before;
            text += &self.field(characters.next().unwrap_or('%'), unpadded.is_none())?;
            rest = characters.as_str();
        }
        Ok(text + rest)
    }

    fn field(&self, code: char, padded: bool) -> Result<String, Error> {
        let number =
            |value: u64, width: usize| format!("{value:00$}", if padded { width } else { 0 });
        let hour = self.seconds / 3600 % 24;
        let weekday = (self.seconds / 86_400 + 4) % 7;
        Ok(match code {
            'Y' => self.year.to_string(),
            'y' => number(self.year % 100, 2),
            'm' => number(self.month as u64 + 1, 2),
            'B' => MONTHS[self.month].into(),
            'b' | 'h' => MONTHS[self.month][..3].into(),
            'e' if padded => format!("{:2}", self.day + 1),
            'd' | 'e' => number(self.day + 1, 2),
            'j' => number(self.day_of_year + 1, 3),
            'A' => WEEKDAYS[weekday as usize].into(),
            'a' => WEEKDAYS[weekday as usize][..3].into(),
            'w' => weekday.to_string(),
            'H' => number(hour, 2),
            'I' => number((hour + 11) % 12 + 1, 2),
            'p' => if hour < 12 { "AM" } else { "PM" }.into(),
            'M' => number(self.seconds / 60 % 60, 2),
            'S' => number(self.seconds % 60, 2),
            'F' => self.format("%Y-%m-%d")?,
            'D' | 'x' => self.format("%m/%d/%y")?,
            'T' | 'X' => self.format("%H:%M:%S")?,
            'R' => self.format("%H:%M")?,
            'c' => self.format("%a %b %e %T %Y")?,
            // transformers' clock has no time zone.
            'z' | 'Z' => String::new(),
            '%' => "%".into(),
            _ => return Err(raise(format!("strftime_now has no field %{code}"))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_as_gnu_date_does() {
        let format = "%A %-d %B %y, day %j, %I%p|%c|%F|%%";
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
            assert_eq!(Moment::new(seconds).format(format).unwrap(), expected);
        }
    }
}
