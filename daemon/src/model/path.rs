//! A URL's path: its one canonical spelling, and the other ways in which a backend may read it.

use std::borrow::Cow;

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// Whether a backend might read the path as climbing out of where it was sent. Some decode `%2F`, take `\` for `/`,
/// or drop what follows a `;`, before they resolve the dots.
pub fn has_dot_segment(path: &str) -> bool {
    let decoded = Cow::from(percent_decode_str(path));
    let mut segments = decoded.split(|byte| matches!(byte, b'/' | b'\\'));
    segments.any(|segment| matches!(segment.split(|byte| *byte == b';').next(), Some(b"." | b"..")))
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@".contains(&byte)
}

/// The spelling that routes are matched in. Every character that may stand in a segment is written as itself, and
/// every other one is percent-encoded in capitals. So `/%61dmin` is `/admin`, while `%2F` is still not a slash.
pub fn canonical(path: &str) -> Cow<'_, str> {
    if path.bytes().all(|byte| byte == b'/' || is_plain(byte)) {
        return path.into();
    }
    let segment = |segment: &str| {
        let mut spelled = String::with_capacity(segment.len());
        for byte in percent_decode_str(segment) {
            match is_plain(byte) {
                true => spelled.push(byte.into()),
                false => spelled.push_str(percent_encode_byte(byte)),
            }
        }
        spelled
    };
    path.split('/').map(segment).collect::<Vec<_>>().join("/").into()
}

/// Every path that some server takes a canonical path for, other than itself.
pub fn other_readings(path: &str) -> Vec<String> {
    /// In the order in which a server that does several would do them.
    const HABITS: [fn(&str) -> String; 7] = [
        // A second proxy decodes it again.
        |path| canonical(&path.replace("%25", "%")).into_owned(),
        without_parameters,
        |path| path.replace("%2F", "/"),
        |path| path.replace("%5C", "/"),
        // C ends a string at a NUL, and a careless proxy ends a path at a decoded `?` or `#`.
        |path| ["%00", "%3F", "%23"].iter().fold(path, |path, end| path.split(end).next().unwrap_or(path)).to_owned(),
        |path| each_segment(path, without_padding),
        with_slashes_merged,
    ];
    if !path.contains(['%', ';']) && !path.contains("//") && !path.contains("./") && !path.ends_with('.') {
        return Vec::new();
    }
    let mut readings = vec![path.to_owned()];
    for habit in HABITS {
        let changed: Vec<_> = readings.iter().map(|reading| habit(reading)).collect();
        for reading in changed {
            if !readings.contains(&reading) {
                readings.push(reading);
            }
        }
    }
    readings.split_off(1)
}

fn each_segment(path: &str, change: fn(&str) -> &str) -> String {
    path.split('/').map(change).collect::<Vec<_>>().join("/")
}

/// Servlet containers drop what follows a `;` in each segment.
fn without_parameters(path: &str) -> String {
    each_segment(path, |segment| segment.split(';').next().unwrap_or(segment))
}

/// Windows drops a name's last dots and spaces, and some routers trim white space.
fn without_padding(mut segment: &str) -> &str {
    const SPACES: [&str; 4] = ["%20", "%09", "%0A", "%0D"];
    while let Some(rest) = SPACES.iter().find_map(|space| segment.strip_prefix(space)) {
        segment = rest;
    }
    while let Some(rest) = SPACES.iter().chain(&["."]).find_map(|space| segment.strip_suffix(space)) {
        segment = rest;
    }
    segment
}

fn with_slashes_merged(path: &str) -> String {
    let mut merged = String::with_capacity(path.len());
    for c in path.chars() {
        if c != '/' || !merged.ends_with('/') {
            merged.push(c);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_found_however_they_are_written() {
        for path in ["/a/../b", "/a/.", "/%2e%2E/b", "/a%2F..%2Fb", "/a/..;x/b", "/a\\..\\b"] {
            assert!(has_dot_segment(path), "{path}");
        }
        for path in ["/a/.well-known", "/a/.../b", "/v1.2/a..b"] {
            assert!(!has_dot_segment(path), "{path}");
        }
    }

    #[test]
    fn each_habit_of_servers_gives_a_reading() {
        for odd in ["//a/b", "/a;v=1/b", "/a%2fb", "/a\\b", "/%2561/b", "/a./b%20", "/a/b%00.png", "/;x/a%2F%2Fb"] {
            assert!(other_readings(&canonical(odd)).contains(&"/a/b".to_owned()), "{odd}");
        }
        assert!(other_readings("/a/b.txt").is_empty());
    }

    proptest::proptest! {
        #[test]
        fn escaping_a_character_does_not_change_the_canonical_path(segment in "[ -$&-.0-~é]{0,8}", escaped: u8) {
            let spelled = segment.chars().enumerate().map(|(at, c)| match escaped >> at & 1 {
                0 => c.to_string(),
                _ => c.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
            });
            let (plain, spelled) = (format!("/{segment}"), format!("/{}", spelled.collect::<String>()));
            assert_eq!(canonical(&spelled), canonical(&plain));
            assert_eq!(canonical(&canonical(&spelled)), canonical(&plain));
        }
    }
}
