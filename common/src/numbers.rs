//! Numbers as people read them, in the daemon's sentences and in the console's tables alike.

/// `31,904`
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 item`, `187 items`
pub fn several(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A rate or a share, with a decimal only while it is small.
pub fn amount(value: f64) -> String {
    if (0.05..9.95).contains(&value) { format!("{value:.1}") } else { count(value.round() as u64) }
}

/// A length of time in its one largest unit.
pub fn span(seconds: f64) -> String {
    let whole = seconds as u64;
    match seconds {
        ..=0.0 => "0s".into(),
        ..0.9995 => format!("{}ms", amount(seconds * 1000.0).trim_end_matches(".0")),
        ..9.95 => format!("{}s", amount(seconds).trim_end_matches(".0")),
        ..120.0 => format!("{}s", whole.max(10)),
        ..7_200.0 => format!("{}m", whole / 60),
        ..172_800.0 => format!("{}h", whole / 3_600),
        _ => format!("{}d", whole / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_grouped() {
        assert_eq!([0, 999, 1_000, 31_904_000].map(count), ["0", "999", "1,000", "31,904,000"]);
    }

    #[test]
    fn a_span_has_one_unit() {
        let seconds = [0.0, 0.0004, 0.018, 0.9999, 2.5, 9.96, 119.0, 840.0, 7_200.0, 1_036_800.0];
        assert_eq!(seconds.map(span), ["0s", "0.4ms", "18ms", "1s", "2.5s", "10s", "119s", "14m", "2h", "12d"]);
    }
}
