//! Hiding credentials and `redact` fields in what is shown. Everything else is left exactly as it is.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::ops::Range;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use quick_xml::events::Event;
use serde::de::IgnoredAny;

use crate::model::{Message, Reply, Request, is_credential};

const HIDDEN: &str = "***";

#[derive(Clone, Copy)]
pub struct Mask<'a> {
    /// The names to hide, in any letter case.
    pub names: &'a [String],
    /// The ordering key is made from something that is hidden.
    pub hides_key: bool,
}

impl Mask<'_> {
    pub fn hides(self, name: &str) -> bool {
        self.names.iter().any(|hidden| hidden.eq_ignore_ascii_case(name))
    }

    pub fn key(self, key: &str) -> String {
        if self.hides_key { HIDDEN } else { key }.to_owned()
    }

    pub fn request(self, request: &Request) -> Request {
        let mut shown = Request { message: self.message(&request.message), ..request.clone() };
        shown.query = request.query.as_deref().map(|query| replace(query, self.in_form(query), HIDDEN));
        for (_, value) in shown.params.iter_mut().filter(|(name, _)| self.hides(name)) {
            let decoded = percent_encoding::percent_decode_str(&shown.path).decode_utf8_lossy();
            shown.path = decoded.replace(&std::mem::replace(value, HIDDEN.into()), HIDDEN);
        }
        shown
    }

    /// `echoes` say where to read the credentials that it repeats. They go last, so they cannot spoil a field's name.
    pub fn result(self, reply: &Reply, echoes: &[Range<usize>]) -> Message {
        let shown = self.message(&reply.message);
        if echoes.is_empty() {
            return shown;
        }
        let text = searchable(&reply.message);
        let secrets = echoes.iter().filter_map(|echo| text.get(echo.clone()));
        let body = without(&String::from_utf8_lossy(&shown.body), secrets);
        Message::new(shown.headers, body.into())
    }

    /// Its body is also decompressed, so that it can be read.
    pub fn message(self, message: &Message) -> Message {
        let mut headers = self.headers(&message.headers);
        if self.names.is_empty() {
            let Ok(Cow::Owned(body)) = message.decoded() else { return Message::new(headers, message.body.clone()) };
            headers.remove(CONTENT_ENCODING);
            return Message::new(headers, body.into());
        }
        let text = message.text().map_or_else(|_| HIDDEN.into(), |text| self.text(&text).into_owned());
        if text.as_bytes() != message.body {
            headers.remove(CONTENT_ENCODING);
            // The text is UTF-8 now, whatever it was.
            let relabelled =
                message.content_type().filter(|_| !text.is_ascii() || text.len() * 2 <= message.body.len());
            if let Some(Ok(value)) = relabelled.map(|mime| format!("{}; charset=utf-8", mime.essence_str()).parse()) {
                headers.insert(CONTENT_TYPE, value);
            }
        }
        Message::new(headers, text.into())
    }

    fn headers(self, headers: &HeaderMap) -> HeaderMap {
        let shown = headers.iter().map(|(name, value)| {
            let secret = value.is_sensitive() || is_credential(name) || self.hides(name.as_str());
            (name.clone(), if secret { HeaderValue::from_static(HIDDEN) } else { value.clone() })
        });
        shown.collect()
    }

    /// JSON, XML or a form, even one that is cut short. Other text that holds one of the names is hidden whole.
    pub fn text(self, text: &str) -> Cow<'_, str> {
        let names_one = || {
            let lower = text.to_ascii_lowercase();
            self.names.iter().any(|name| lower.contains(&name.to_ascii_lowercase()))
        };
        let is_json = || serde_json::from_str::<IgnoredAny>(text).map_or_else(|cause| cause.is_eof(), |_| true);
        match text.trim_start().chars().next() {
            _ if self.names.is_empty() => text.into(),
            Some('{' | '[') if is_json() || !names_one() => replace(text, self.in_json(text), "\"***\"").into(),
            Some('<') => replace(text, self.in_xml(text), HIDDEN).into(),
            _ if text.contains('=') && !text.trim().contains(char::is_whitespace) => {
                replace(text, self.in_form(text), HIDDEN).into()
            }
            _ if names_one() => HIDDEN.into(),
            _ => text.into(),
        }
    }

    fn in_json(self, text: &str) -> Vec<Range<usize>> {
        let (mut hidden, mut at) = (Vec::new(), 0);
        while let Some(quote) = text[at..].find('"') {
            let mut strings = serde_json::Deserializer::from_str(&text[at + quote..]).into_iter::<Cow<'_, str>>();
            let Some(Ok(string)) = strings.next() else {
                // What follows cannot be told apart, so none of it is shown.
                hidden.push(at + quote..text.len());
                break;
            };
            at += quote + strings.byte_offset();
            if let Some(value) = text[at..].trim_start().strip_prefix(':').filter(|_| self.hides(&string)) {
                let start = text.len() - value.trim_start().len();
                let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
                at = if matches!(values.next(), Some(Ok(_))) { start + values.byte_offset() } else { text.len() };
                hidden.push(start..at);
            }
        }
        hidden
    }

    fn in_xml(self, text: &str) -> Vec<Range<usize>> {
        let (mut hidden, mut reader) = (Vec::new(), quick_xml::Reader::from_str(text));
        loop {
            let from = reader.buffer_position() as usize;
            let (tag, has_content) = match reader.read_event() {
                Ok(Event::Start(tag)) => (tag, true),
                Ok(Event::Empty(tag)) => (tag, false),
                Ok(Event::Eof) => return hidden,
                Ok(_) => continue,
                Err(_) => break hidden.push(from..text.len()),
            };
            for attribute in
                tag.attributes().flatten().filter(|attribute| self.hides(attribute.key.local_name().as_ref()))
            {
                let start = attribute.value.as_ptr().addr() - text.as_ptr().addr();
                hidden.push(start..start + attribute.value.len());
            }
            if has_content && self.hides(tag.local_name().as_ref()) {
                let start = reader.buffer_position() as usize;
                let Ok(content) = reader.read_to_end(tag.name()) else { break hidden.push(start..text.len()) };
                hidden.push(start..content.end as usize);
            }
        }
        hidden
    }

    fn in_form(self, text: &str) -> Vec<Range<usize>> {
        let value_of = |pair: &str| {
            let (name, _) = form_urlencoded::parse(pair.as_bytes()).next()?;
            let start = pair.as_ptr().addr() - text.as_ptr().addr();
            (self.hides(&name) || name == "access_token").then_some(start + pair.find('=')? + 1..start + pair.len())
        };
        text.split('&').filter_map(value_of).collect()
    }
}

/// The credentials that a backend was sent, and may echo.
#[derive(Clone, Copy)]
pub struct Sent<'a> {
    pub request: &'a HeaderMap,
    pub connectors: &'a [HeaderValue],
}

impl<'a> Sent<'a> {
    pub fn hidden_in(self, text: &str) -> String {
        without(text, self.secrets())
    }

    /// Marks a result's headers that repeat one as sensitive, and gives the first place at which its body repeats each.
    pub fn echoes(self, reply: &mut Reply) -> Vec<Range<usize>> {
        for secret in self.secrets() {
            let repeats =
                |value: &&mut HeaderValue| memchr::memmem::find(value.as_bytes(), secret.as_bytes()).is_some();
            reply.message.headers.values_mut().filter(repeats).for_each(|value| value.set_sensitive(true));
        }
        let text = LazyCell::new(|| searchable(&reply.message));
        self.secrets().filter_map(|secret| text.find(secret).map(|at| at..at + secret.len())).collect()
    }

    fn secrets(self) -> impl Iterator<Item = &'a str> {
        /// Anything shorter would be found all over by chance.
        const SHORTEST: usize = 6;
        let callers = self.request.iter().filter(|(name, value)| value.is_sensitive() || is_credential(name));
        let credentials = callers.map(|(_, value)| value).chain(self.connectors);
        credentials
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next())
            .filter(|secret| secret.len() >= SHORTEST)
    }
}

fn searchable(message: &Message) -> Cow<'_, str> {
    let lossy = |_| String::from_utf8_lossy(&message.decoded().unwrap_or_default()).into_owned().into();
    message.text().unwrap_or_else(lossy)
}

fn without<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    secrets.filter(|secret| !secret.is_empty()).fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
}

/// The ranges are in order.
fn replace(text: &str, ranges: Vec<Range<usize>>, with: &str) -> String {
    let (mut shown, mut at) = (String::with_capacity(text.len()), 0);
    for range in ranges {
        shown.extend([text.get(at..range.start).unwrap_or_default(), with]);
        at = range.end;
    }
    shown + text.get(at..).unwrap_or_default()
}

#[test]
fn an_echo_is_hidden_in_any_charset_and_does_not_uncover_a_named_field() {
    let sent = [("x-token", "whisper22"), ("x-auth-type", "password")];
    let sent = sent.map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value))).into_iter().collect();
    let body = b"{\"password\": \"swordfish\", \"caf\xe9\": [\"whisper22\", \"whisper22\"]}";
    for (content_type, names) in [
        ("application/json; charset=latin1", &["password".to_owned()][..]),
        ("application/json; charset=latin1", &[]),
        ("application/json", &[]),
    ] {
        let reply = Reply::new(http::StatusCode::OK, Message::typed(content_type, &body[..]));
        let shown = Mask { names, hides_key: false }
            .result(&reply, &Sent { request: &sent, connectors: &[] }.echoes(&mut reply.clone()));
        let shown = str::from_utf8(&shown.body).unwrap();
        assert!(shown.contains("caf") && !shown.contains("whisper"), "{shown}");
        assert_eq!(shown.contains("swordfish"), names.is_empty(), "{shown}");
    }
}

#[test]
fn named_fields_are_hidden_at_any_depth_and_the_rest_is_untouched() {
    let names = ["ssn".to_owned()];
    for (text, shown) in [
        (
            r#"{"n": 1.10, "a": [{"SSN" : {"x": "}"}}], "b": "ssn"}"#,
            r#"{"n": 1.10, "a": [{"SSN" : "***"}], "b": "ssn"}"#,
        ),
        (r#"{"\u0073sn": 12, "ssn": "12"#, r#"{"\u0073sn": "***", "ssn": "***""#),
        ("<a ssn='1'><p:ssn>2<b/></p:ssn><c>3</c><ssn>4", "<a ssn='***'><p:ssn>***</p:ssn><c>3</c><ssn>***"),
        ("a=1&%73sn=2&b=3", "a=1&%73sn=***&b=3"),
        ("the SSN is 12", "***"),
        ("[ERROR] bad ssn 12", "***"),
        ("all is well", "all is well"),
    ] {
        assert_eq!(Mask { names: &names, hides_key: false }.text(text), shown);
    }
}
