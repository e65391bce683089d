//! What a worker reads and answers: one JSON object a line, each way.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::RawValue;

use crate::expr::{Escape, Scope, request_document};
use crate::model::coding::Decoded;
use crate::model::json::{Flat, Json};
use crate::model::{Clipboard, Message, Reply};
use crate::net::strip_hop_by_hop;

pub fn question(activity: &str, scope: &Scope<'_>) -> Vec<u8> {
    let mut question = json!({
        "activity": activity,
        "item": { "id": scope.id.to_string(), "attempt": scope.attempt },
        "clipboard": scope.clipboard.unwrap_or(&Clipboard::new()),
    });
    question["request"] = request_document(scope.request);
    let mut line = question.to_string().into_bytes();
    line.push(b'\n');
    line
}

/// Unknown keys are refused, or a log line in JSON would pass for an empty success.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer<'a> {
    status: Option<u16>,
    headers: Option<BTreeMap<String, String>>,
    /// Kept as written, so that no number is rounded.
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    /// It is read apart, by a parser to which no name is special.
    clipboard: Option<IgnoredAny>,
}

pub fn answer(line: &[u8], max_body: usize) -> Result<(Reply, Option<Clipboard>), String> {
    let text = Decoded::new(line, None).whole().map_err(|cause| format!("it {}", cause.0))?;
    if !text.trim_start().starts_with('{') {
        return Err("it is not a JSON object; write logs to standard error".into());
    }
    let answer: Answer<'_> = serde_json::from_str(&text).map_err(|cause| match cause.to_string() {
        // The parser would quote the value, which may be one that is never to be shown.
        text if text.starts_with("invalid") && cause.is_data() => {
            format!("the value at column {} has the wrong type", cause.column())
        }
        text => text,
    })?;
    let status = Some(answer.status.unwrap_or(200)).filter(|status| (200..600).contains(status));
    let status = status.and_then(|status| StatusCode::from_u16(status).ok()).ok_or("a status is from 200 to 599")?;

    let mut headers = HeaderMap::new();
    for (name, value) in answer.headers.unwrap_or_default() {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let (name, value) = header.ok_or_else(|| format!("the header {name:?} cannot be sent"))?;
        headers.append(name, value);
    }
    strip_hop_by_hop(&mut headers);

    let mut body = answer.data.map(|data| body(data, &mut headers)).unwrap_or_default();
    let cut = body.len() > max_body;
    body.truncate(max_body);
    let mut message = Message::new(headers, body);
    if cut {
        message.body.cut_off();
    }
    Ok((Reply::new(status, message), answer.clipboard.map(|_| clipboard(&text)).transpose()?))
}

fn clipboard(answer: &str) -> Result<Clipboard, String> {
    let written = Flat::parse(answer.to_owned())
        .and_then(|answer| answer.root().field("clipboard").map(Json::to_value).transpose());
    match written.map_err(|cause| format!("its clipboard {}", cause.0))? {
        Some(serde_json::Value::Object(clipboard)) => Ok(clipboard),
        _ => Err("its clipboard has the wrong type; it must be an object".into()),
    }
}

/// JSON, unless the worker gave a string and some other content type.
fn body(data: &RawValue, headers: &mut HeaderMap) -> Bytes {
    let content_type = headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    let is_json = Escape::for_content_type(content_type.to_str().unwrap_or_default()) == Escape::Json;
    let text = if is_json { None } else { serde_json::from_str::<String>(data.get()).ok() };
    text.unwrap_or_else(|| data.get().to_owned()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_becomes_a_reply() {
        for (line, status, body) in [
            ("{}\n", 200, ""),
            ("\u{feff}{\"status\": 423, \"data\": 1.10, \"headers\": null}\r\n", 423, "1.10"),
            (r#"{"data": "a"}"#, 200, "\"a\""),
            (r#"{"data": "<a/>", "headers": {"Content-Type": "text/xml", "Content-Length": "1"}}"#, 200, "<a/>"),
        ] {
            let (reply, _) = answer(line.as_bytes(), 4).unwrap();
            assert_eq!(
                (reply.status.as_u16(), &reply.message.body[..], reply.is_cut()),
                (status, body.as_bytes(), false)
            );
            assert_eq!(reply.message.header("content-length"), None);
        }
        assert!(answer(br#"{"data": 12345}"#, 4).unwrap().0.is_cut());
    }

    #[test]
    fn a_clipboard_is_taken_as_it_is_written() {
        let clipboard = json!({ "echo": { "$serde_json::private::RawValue": "[" } });
        let (_, read) = answer(json!({ "clipboard": clipboard }).to_string().as_bytes(), 4).unwrap();
        assert_eq!(json!(read), clipboard);
        assert!(answer(br#"{"clipboard": [1]}"#, 4).unwrap_err().contains("wrong type"));
    }

    #[test]
    fn nonsense_says_what_is_wrong() {
        for (line, cause) in [
            ("starting up", "standard error"),
            ("[200, null, null, null]", "not a JSON object"),
            (r#"{"level": "info"}"#, "unknown field `level`"),
            (r#"{"status": "secret"}"#, "the value at column 19 has"),
            (r#"{"status": 101}"#, "from 200 to 599"),
            (r#"{"headers": {"a": "b\r\nc: d"}}"#, "cannot be sent"),
        ] {
            assert!(answer(line.as_bytes(), 100).unwrap_err().contains(cause), "{line}");
        }
    }
}
