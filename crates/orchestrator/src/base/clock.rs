//! The wall clock, as records and journals spell it.

use std::time::SystemTime;

/// Returns the present time in RFC 3339, in UTC.
pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
