//! `--until`: when the hosts must be back.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};

#[derive(Debug, Clone)]
pub struct Deadline(ZonedDateTime);

impl Deadline {
    /// Returns the deadline by the wall clock, which unlike a timer goes on while this machine sleeps.
    pub fn at(&self) -> SystemTime {
        self.0.timestamp().try_into().unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Whether `span` is left before the deadline.
    pub fn allows(&self, span: Duration) -> bool {
        self.at().duration_since(SystemTime::now()).is_ok_and(|left| left >= span)
    }

    fn parse(text: &str, now: &ZonedDateTime) -> Result<Self, String> {
        let text = text.trim();
        let zone = now.time_zone().clone();
        let end = if let Ok(span) = humantime::parse_duration(text) {
            now.checked_add(span).ok()
        } else if let Ok(moment) = text.parse::<Timestamp>() {
            Some(moment.to_zoned_datetime(zone))
        } else if !text.contains(':') {
            // A bare number or date could mean several things, some of them too late.
            None
        } else if let Ok(moment) = text.parse::<DateTime>() {
            moment.to_zoned_datetime(zone).ok()
        } else {
            let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.to_owned() };
            let time = Some(padded)
                .filter(|time| !time.contains(['+', '-']))
                .and_then(|time| time.parse::<Time>().ok());
            time.and_then(|time| {
                let day = if time > now.time() { now.date() } else { now.date().tomorrow().ok()? };
                day.to_datetime(time).to_zoned_datetime(zone).ok()
            })
        };
        match end.map(Self) {
            Some(end) if end.0 > *now => Ok(end),
            Some(end) => Err(format!("{end} is in the past")),
            None => {
                Err("write a time of day (07:30), a date and time (2027-01-04 07:30), or a span (8h)".into())
            }
        }
    }
}

impl FromStr for Deadline {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, &ZonedDateTime::now())
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%Y-%m-%d %H:%M:%S %Z").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_time_of_day_is_its_next_coming_by_the_local_clock() {
        // The clocks go forward in this night.
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = jiff::civil::date(2027, 3, 27).at(22, 0, 0, 0).to_zoned_datetime(zone).unwrap();
        let read = |text| Deadline::parse(text, &now).map(|end| end.to_string());
        for text in ["7:30", "07:30", "2027-03-28 07:30", "2027-03-28T05:30:00Z", "8h 30m"] {
            assert_eq!(read(text).unwrap(), "2027-03-28 07:30:00 CEST", "{text}");
        }
        assert_eq!(read("23:15").unwrap(), "2027-03-27 23:15:00 CET");
        assert!(read("2027-03-27 21:00").unwrap_err().contains("in the past"));
        for text in ["", "7", "0730", "2027-03-28", "25:00", "7:30pm", "07:30+05:00", "99999999y"] {
            assert!(read(text).unwrap_err().contains("time of day"), "{text}");
        }
    }
}
