//! Turning an edited copy of what was shown back into a body.
//!
//! What was shown is masked, decompressed and in UTF-8. The stored headers do not change, so all three are undone.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};

use super::spots::Spot;
use super::{HIDDEN, Mask, Readable, hidden, replaced};
use crate::model::Message;
use crate::model::coding::{Coding, decompress};

const UNCLEAR: &str = "the body still holds the mask ***, and it is not clear which real value that stands for; \
    write the value itself, or edit the item in the console, which shows it";

impl Mask<'_> {
    /// The body to store in place of `old`'s. Wherever `edited` has the mask, it has the value that `old` has there.
    pub fn edited(self, old: &Message, edited: Bytes) -> Result<Bytes, String> {
        let Ok(decoded) = old.decoded_bytes() else {
            return Ok(if edited == HIDDEN { old.body.bytes().clone() } else { edited });
        };
        let before = Readable::of(old, decoded);
        let decompressed = decompress(&edited, old.codings()).ok().map(|bytes| Bytes::from(bytes.into_owned()));
        let plain = decompressed.clone().unwrap_or(edited.clone());
        let is_as_shown = str::from_utf8(&plain).is_ok_and(|text| !text.contains('\0'));
        let after =
            if is_as_shown { Readable::new(plain.clone(), Some("utf-8")) } else { Readable::of(old, plain.clone()) };
        let restored = self.restored(&before.bytes, &after.bytes, old.type_parameter("boundary"))?;
        let body = match restored == after.bytes && (!is_as_shown || before.encoding == UTF_8) {
            true if decompressed.is_some() => return Ok(edited),
            true => plain.into(),
            false => encoded(restored, before.encoding)?,
        };
        compressed(&body, old.codings()).map(Bytes::from)
    }

    fn restored(self, old: &Bytes, new: &Bytes, boundary: Option<&str>) -> Result<Vec<u8>, String> {
        let [old, new] = [old, new].map(|bytes| Masked::new(bytes, self.finder().in_body(bytes, boundary)));
        if old.spots.is_empty() {
            return Ok(new.bytes.to_vec());
        } else if old.shown.trim_ascii() == new.bytes.trim_ascii() {
            return Ok(old.bytes.to_vec());
        }
        let (old_fields, mut changes) = (old.by_name(), Vec::new());
        for (name, spots) in new.by_name() {
            let masked = |at: &usize| is_mask(&new.bytes[new.spots[*at].range.clone()]);
            if !spots.iter().any(masked) {
                continue;
            }
            let sources = old_fields.get(name).and_then(|sources| pair_up(&old, sources, &new, &spots));
            for (at, source) in spots.iter().zip(sources.ok_or(UNCLEAR)?).filter(|(at, _)| masked(at)) {
                changes.push((new.spots[*at].range.clone(), old.value(source.ok_or(UNCLEAR)?)));
            }
        }
        changes.sort_by_key(|(range, _)| range.start);
        let restored = replaced(new.bytes, changes.into_iter());
        let masks = |bytes: &[u8]| memchr::memmem::find_iter(bytes, HIDDEN).count();
        if masks(&restored) > masks(old.bytes) { Err(UNCLEAR.into()) } else { Ok(restored) }
    }
}

fn is_mask(value: &[u8]) -> bool {
    matches!(value.trim_ascii(), b"***" | b"\"***\"") || value.eq_ignore_ascii_case(b"%2A%2A%2A")
}

struct Masked<'a> {
    bytes: &'a [u8],
    spots: Vec<Spot>,
    shown: Vec<u8>,
}

impl<'a> Masked<'a> {
    fn new(bytes: &'a [u8], spots: Vec<Spot>) -> Self {
        Self { bytes, shown: hidden(bytes, &spots), spots }
    }

    fn value(&self, at: usize) -> &'a [u8] {
        &self.bytes[self.spots[at].range.clone()]
    }

    fn by_name(&self) -> HashMap<&str, Vec<usize>> {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        self.spots.iter().enumerate().for_each(|(at, spot)| by_name.entry(spot.name.as_str()).or_default().push(at));
        by_name
    }

    /// For each of these spots, the words that are shown from the start of its record to the start of the next one's.
    /// They tell one record from another, whatever an editor has done to the layout and to the order of the fields.
    fn surroundings(&self, spots: &[usize]) -> Vec<Vec<&'a [u8]>> {
        let mut starts: Vec<_> = spots.iter().map(|at| self.spots[*at].record).collect();
        starts.sort_unstable();
        let shared: HashSet<_> = starts.array_windows().filter(|[a, b]| a == b).map(|[start, _]| *start).collect();
        starts.dedup();
        let words_from = |start: usize, limit: usize| {
            let end = start + record_length(&self.bytes[start..limit]);
            let first = self.spots.partition_point(|spot| spot.range.start < start);
            let inside = self.spots[first..].iter().take_while(|spot| spot.range.end <= end);
            let edges: Vec<_> = [start]
                .into_iter()
                .chain(inside.flat_map(|spot| [spot.range.start, spot.range.end]))
                .chain([end])
                .collect();
            let mut words: Vec<_> = edges.chunks(2).flat_map(|gap| words_in(&self.bytes[gap[0]..gap[1]])).collect();
            words.sort_unstable();
            words
        };
        let limits = starts.iter().skip(1).copied().chain([self.bytes.len()]);
        let mut words: HashMap<_, _> =
            starts.iter().zip(limits).map(|(start, limit)| (*start, words_from(*start, limit))).collect();
        // They cannot tell apart two spots in one record.
        words.retain(|start, _| !shared.contains(start));
        spots.iter().map(|at| words.remove(&self.spots[*at].record).unwrap_or_default()).collect()
    }

    /// For each word that is shown, how many of these spots come before it. `None` for a word that is there twice.
    fn landmarks(&self, spots: &[usize]) -> HashMap<&'a [u8], Option<usize>> {
        let (mut landmarks, mut from) = (HashMap::new(), 0);
        let ranges = spots.iter().map(|at| self.spots[*at].range.clone());
        for (before, range) in ranges.chain(std::iter::once(self.bytes.len()..self.bytes.len())).enumerate() {
            for word in words_in(&self.bytes[from..range.start]) {
                landmarks.entry(word).and_modify(|place| *place = None).or_insert(Some(before));
            }
            from = range.end;
        }
        landmarks
    }
}

fn words_in(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

/// A record ends where its first bracket or element is closed.
fn record_length(bytes: &[u8]) -> usize {
    if bytes.starts_with(b"<") {
        let mut reader = quick_xml::Reader::from_reader(bytes);
        let closed = match reader.read_event() {
            Ok(quick_xml::events::Event::Start(tag)) => reader.read_to_end(tag.name()).is_ok(),
            first => first.is_ok(),
        };
        return if closed { reader.buffer_position() as usize } else { bytes.len() };
    }
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde::de::IgnoredAny>();
    if matches!(values.next(), Some(Ok(_))) { values.byte_offset() } else { bytes.len() }
}

/// For each of `new`'s spots of one name, the one of `old`'s that it was. A guess could give one person another's
/// secret, so a spot has a source only if its record is unchanged, or nothing has been added, removed or moved.
fn pair_up(old: &Masked<'_>, sources: &[usize], new: &Masked<'_>, spots: &[usize]) -> Option<Vec<Option<usize>>> {
    let first = *sources.first()?;
    if sources.iter().all(|source| old.value(*source) == old.value(first)) && spots.len() <= sources.len() {
        return Some(vec![Some(first); spots.len()]);
    }
    let mut places: HashMap<_, Option<usize>> = HashMap::new();
    for (place, words) in old.surroundings(sources).into_iter().enumerate().filter(|(_, words)| !words.is_empty()) {
        places.entry(words).and_modify(|shared| *shared = None).or_insert(Some(place));
    }
    let found: Vec<_> = new.surroundings(spots).iter().map(|words| places.get(words).copied().flatten()).collect();
    // A record that has come to look like another has not thereby become it.
    let mut used = HashSet::new();
    if !found.iter().flatten().all(|place| used.insert(place)) {
        return None;
    }
    let (before, after) = (old.landmarks(sources), new.landmarks(spots));
    let is_in_place = spots.len() == sources.len()
        && after.iter().all(|(word, now)| before.get(word).and_then(|then| then.zip(*now)).is_none_or(|(a, b)| a == b))
        && found.iter().enumerate().all(|(place, found)| found.is_none_or(|found| found == place));
    Some(
        found
            .into_iter()
            .enumerate()
            .map(|(place, found)| Some(sources[found.or(is_in_place.then_some(place))?]))
            .collect(),
    )
}

fn encoded(utf8: Vec<u8>, encoding: &'static Encoding) -> Result<Vec<u8>, String> {
    let text = || String::from_utf8_lossy(&utf8);
    let units =
        |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{}", text()).encode_utf16().flat_map(to_bytes).collect();
    if encoding == UTF_8 {
        Ok(utf8)
    } else if encoding == UTF_16LE || encoding == UTF_16BE {
        Ok(units(if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes }))
    } else {
        match encoding.encode(&text()) {
            (bytes, _, false) => Ok(bytes.into_owned()),
            _ => Err(format!(
                "the request's charset is {}, which cannot hold a character of the new body",
                encoding.name()
            )),
        }
    }
}

fn compressed(body: &[u8], codings: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let written = match Coding::named(codings) {
        Some(Coding::Identity) => return Ok(body.to_vec()),
        Some(Coding::Gzip) => GzEncoder::new(body, Compression::default()).read_to_end(&mut bytes),
        Some(Coding::Deflate) => ZlibEncoder::new(body, Compression::default()).read_to_end(&mut bytes),
        _ => {
            return Err(format!(
                "the request is compressed with {codings:.100}; give a body that is too, with no mask in it"
            ));
        }
    };
    written.map(|_| bytes).map_err(|cause| cause.to_string())
}
