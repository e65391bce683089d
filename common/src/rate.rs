//! Rates, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// So many in so long: `50/s`, `10/m`, `100/15m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    count: u32,
    period: Duration,
}

impl Rate {
    /// The time between two starts.
    pub fn interval(self) -> Duration {
        self.period / self.count
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let period = period.trim().to_lowercase();
            let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let period = humantime::parse_duration(&format!("{one}{period}")).ok()?;
            let count = count.trim().parse().ok()?;
            let longest = Duration::from_secs(366 * 86_400);
            (count > 0 && !period.is_zero() && period <= longest).then_some(Self { count, period })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is not a rate; write a count above 0 and a period, such as 50/s or 100/15m")
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = humantime::format_duration(self.period).to_string();
        let unit = period.strip_prefix('1').filter(|rest| rest.chars().all(char::is_alphabetic));
        write!(f, "{}/{}", self.count, unit.unwrap_or(&period))
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_read_and_write_back() {
        for (text, millis) in [("50/s", 20), ("10/m", 6000), ("100/15m", 9000), ("1/h", 3_600_000)] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!((rate.interval().as_millis(), rate.to_string().as_str()), (millis, text));
        }
        for text in ["0/s", "50", "-1/s", "5/0s", "5/fortnight"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
