//! Text with `{{ expression }}` holes, each escaped for where it lands.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Expr, ExprError, Scope};
use crate::model::{Request, has_dot_segment, xml};

const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const NEVER_IN_A_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escape {
    Path,
    Header,
    Json,
    Xml,
    Form,
    Text,
}

impl Escape {
    pub fn for_content_type(content_type: &str) -> Self {
        let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let kinds = [("json", Self::Json), ("xml", Self::Xml), ("html", Self::Xml), ("urlencoded", Self::Form)];
        kinds.iter().find(|(ending, _)| essence.ends_with(ending)).map_or(Self::Text, |(_, escape)| *escape)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Xml => "application/xml; charset=utf-8",
            _ => "text/plain; charset=utf-8",
        }
    }
}

/// A route's catch-all parameter. In a path it stands for several segments, where any other value is one.
pub struct CatchAll<'a> {
    name: &'a str,
    segments: String,
}

impl<'a> CatchAll<'a> {
    /// `position` is the number of slashes before it in its route.
    pub fn of(request: &Request, name: &'a str, position: usize) -> Option<Self> {
        let value = request.params.get(name)?;
        // As the caller spelled it, if that is known, so that an escaped slash stays escaped.
        let sent = request.path.splitn(position + 1, '/').nth(position);
        let segments = match sent.filter(|sent| percent_decode_str(sent).decode_utf8_lossy() == **value) {
            Some(sent) => sent.to_owned(),
            None => utf8_percent_encode(value, const { &ALL_BUT_UNRESERVED.remove(b'/') }).to_string(),
        };
        Some(Self { name, segments })
    }
}

/// Text with `{{ expression }}` holes.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Template {
    source: String,
    holes: Vec<Hole>,
    tail: String,
}

#[derive(Clone, Debug)]
struct Hole {
    before: String,
    expr: Expr,
    in_json_string: bool,
    in_cdata: bool,
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let (mut holes, mut rest) = (Vec::new(), source.as_str());
        let (mut in_json_string, mut in_cdata) = (false, false);
        while let Some((before, opened)) = rest.split_once("{{") {
            let end = hole_end(opened).ok_or("a `{{` has no `}}`; for the braces themselves write {{ '{{' }}")?;
            in_json_string ^= before.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
            in_cdata = match (before.rfind("<![CDATA["), before.rfind("]]>")) {
                (None, None) => in_cdata,
                (opened, closed) => opened > closed,
            };
            let expr = Expr::try_from(opened[..end].trim().to_owned())?;
            holes.push(Hole { before: before.to_owned(), expr, in_json_string, in_cdata });
            rest = &opened[end + 2..];
        }
        Ok(Self { tail: rest.to_owned(), holes, source })
    }
}

/// The first `}}` that is outside the expression's own strings and maps.
fn hole_end(text: &str) -> Option<usize> {
    let (mut depth, mut quote) = (0usize, None);
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (Some(_), '\\') => drop(chars.next()),
            (Some(open), _) => quote = quote.filter(|_| c != open),
            (None, '"' | '\'') => quote = Some(c),
            (None, '{') => depth += 1,
            (None, '}') if depth > 0 => depth -= 1,
            (None, '}') if text[at..].starts_with("}}") => return Some(at),
            _ => {}
        }
    }
    None
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.source
    }
}

impl Template {
    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.holes.iter().map(|hole| &hole.expr)
    }

    /// Its own text with `filler` in every hole, for checking its shape.
    pub fn with_holes_as(&self, filler: &str) -> String {
        self.holes.iter().flat_map(|hole| [hole.before.as_str(), filler]).chain([self.tail.as_str()]).collect()
    }

    /// What a body is, by how its own text starts. Never by what fills a hole, which a caller chooses.
    pub fn looks_like(&self) -> Escape {
        match self.holes.first().map_or(&self.tail, |hole| &hole.before).trim_start().chars().next() {
            Some('{' | '[') => Escape::Json,
            Some('<') => Escape::Xml,
            _ => Escape::Text,
        }
    }

    pub fn render(&self, setting: &'static str, escape: Escape, scope: &Scope<'_>) -> Result<String, ExprError> {
        self.fill(setting, escape, scope, None)
    }

    pub fn render_path(&self, scope: &Scope<'_>, catch_all: Option<&CatchAll<'_>>) -> Result<String, ExprError> {
        self.fill("path", Escape::Path, scope, catch_all)
    }

    fn fill(
        &self,
        setting: &'static str,
        escape: Escape,
        scope: &Scope<'_>,
        catch_all: Option<&CatchAll<'_>>,
    ) -> Result<String, ExprError> {
        let mut text = String::with_capacity(self.source.len());
        let literal = |text: &mut String, part: &str| match escape {
            Escape::Path => text.extend(utf8_percent_encode(part, NEVER_IN_A_URL)),
            _ => text.push_str(part),
        };
        for hole in &self.holes {
            literal(&mut text, &hole.before);
            match catch_all.filter(|catch_all| !text.contains('?') && hole.expr.is_parameter(catch_all.name)) {
                Some(catch_all) => text.push_str(&catch_all.segments),
                None => hole.fill(&mut text, setting, escape, scope)?,
            }
        }
        literal(&mut text, &self.tail);
        if escape == Escape::Path && has_dot_segment(text.split('?').next().unwrap_or_default()) {
            return Err(ExprError::new(setting, &self.source, "it gives a path with a dot segment"));
        }
        Ok(text)
    }
}

impl Hole {
    fn fill(
        &self,
        out: &mut String,
        setting: &'static str,
        escape: Escape,
        scope: &Scope<'_>,
    ) -> Result<(), ExprError> {
        if escape == Escape::Json && !self.in_json_string {
            out.push_str(&self.expr.json(setting, scope)?);
            return Ok(());
        }
        let text = self.expr.text(setting, scope)?;
        let refuse = |cause| Err(ExprError::new(setting, self.expr.source(), cause));
        match escape {
            // `DELETE /loans/{{ id }}` must not become `DELETE /loans/`.
            Escape::Path if text.is_empty() && out.ends_with('/') => return refuse("it gives an empty path segment"),
            Escape::Path | Escape::Form => out.extend(utf8_percent_encode(&text, ALL_BUT_UNRESERVED)),
            Escape::Header => {
                out.extend(text.chars().map(|c| match c.is_ascii_control() {
                    true => format!("%{:02X}", u32::from(c)),
                    false => c.to_string(),
                }));
            }
            Escape::Json => {
                let quoted = Value::String(text).to_string();
                out.push_str(&quoted[1..quoted.len() - 1]);
            }
            Escape::Xml if text.contains(xml::cannot_hold) => {
                return refuse("it gives a character that XML cannot hold");
            }
            Escape::Xml if self.in_cdata => out.extend(["]]>", &quick_xml::escape::escape(text), "<![CDATA["]),
            Escape::Xml => out.push_str(&quick_xml::escape::escape(text)),
            Escape::Text => out.push_str(&text),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Message, Minter};

    fn render(source: &str, escape: Escape, value: &str) -> Result<String, ExprError> {
        let request = Request { message: Message::json(&json!({ "v": value })), ..Request::default() };
        let template = Template::try_from(source.replace('V', "request.data.v")).unwrap();
        template.render("body", escape, &Scope::new(&request, Minter::new(0, 0).mint(0)))
    }

    #[test]
    fn a_path_hole_stays_one_segment() {
        assert_eq!(
            render("/a b/{{ V }}?q={{ V }}", Escape::Path, "x/y?&").unwrap(),
            "/a%20b/x%2Fy%3F%26?q=x%2Fy%3F%26"
        );
        for value in ["..", ".", "../x", ""] {
            assert!(render("/a/{{ V }}", Escape::Path, value).is_err(), "{value}");
        }
    }

    #[test]
    fn a_hole_may_hold_braces() {
        assert_eq!(render("{{ '{{' }}{{ {'a': {'b': '}}'}} }}", Escape::Text, "").unwrap(), r#"{{{"a":{"b":"}}"}}"#);
    }

    proptest::proptest! {
        #[test]
        fn text_stays_text(value in "[ -~é\\]\n\r\t]{0,12}") {
            let json = render(r#"{"a\"": "<{{ V }}>", "b": {{ V }}}"#, Escape::Json, &value).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), json!({"a\"": format!("<{value}>"), "b": value}));
            let xml = render("<r><a>{{ V }}</a><b><![CDATA[{{ V }}]]></b></r>", Escape::Xml, &value).unwrap();
            assert_eq!(Message::typed("text/xml", xml).data(), Ok(Some(&json!({"a": value, "b": value}))));
            assert!(http::HeaderValue::from_bytes(render("{{ V }}", Escape::Header, &value).unwrap().as_bytes()).is_ok());
        }
    }
}
