//! Finding a fault in a reply, and writing one as a reply.

use std::sync::LazyLock;

use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use regex::Regex;
use roxmltree::Node;

use super::fault::{CLIENT, Fault, FaultCode, SERVER};
use super::{Envelope, QUEUE_ITEM_ID, Source, Version, mtom};
use crate::model::coding::Decoded;
use crate::model::{Message, Reply, xml};

impl Fault {
    /// Every reply is asked, so one that is not XML, or lacks the word, is turned away before any parsing.
    pub fn find(message: &Message) -> Option<Self> {
        if !Self::may_be_in(message) {
            return None;
        }
        let source = Source::of(message).ok().filter(|source| source.text.contains("Fault"))?;
        crate::offload::compute(message.is_costly_to_read(), || match source.envelope() {
            Ok(envelope) => Self::of(&envelope),
            // A script that prints a warning, markup and all, leaves it before or after the envelope.
            Err(_) if source.document().is_err() => {
                let text = envelope_within(&source.text)?;
                match Source::new(Decoded { text: text.into(), damage: None }).envelope() {
                    Ok(envelope) => Self::of(&envelope),
                    Err(_) => read_malformed(text),
                }
            }
            Err(_) => None,
        })
    }

    /// Whether the message is XML, by its label or by how it starts.
    pub fn may_be_in(message: &Message) -> bool {
        let first = message.body.iter().find(|byte| byte.is_ascii_graphic());
        let is_unlabelled = || !message.headers.contains_key(CONTENT_TYPE) || message.is_labelled("plain");
        let is_json = message.body.starts_with(b"{\"");
        !is_json
            && (message.is_labelled("xml")
                || first == Some(&b'<')
                || mtom::is_multipart(message)
                || (message.headers.contains_key(CONTENT_ENCODING) && is_unlabelled()))
    }

    fn of(envelope: &Envelope<'_>) -> Option<Self> {
        envelope.payload().filter(|payload| payload.has_tag_name((envelope.version.namespace(), "Fault"))).map(read)
    }

    /// `namespace` holds the subcodes, and the ID of the `item` that the request has become.
    pub fn reply(&self, version: Version, namespace: &str, item: Option<&str>) -> Reply {
        let (class, subcodes) = (self.code.class(), self.code.subcodes());
        let [old, new] = class.unwrap_or(SERVER);
        let (reason, namespace) = (xml::escape_lossy(&self.reason), xml::escape_lossy(namespace));
        let detail = |tag: &str| {
            let id = |id| format!("<{tag}><app:{QUEUE_ITEM_ID}>{id}</app:{QUEUE_ITEM_ID}></{tag}>");
            item.map(id).unwrap_or_default()
        };
        let content = match version {
            Version::V11 => {
                let code = match (class, subcodes.join(".")) {
                    (_, dotted) if dotted.is_empty() => format!("soap:{old}"),
                    (Some(_), dotted) => format!("soap:{old}.{dotted}"),
                    (None, dotted) => format!("app:{dotted}"),
                };
                format!("<faultcode>{code}</faultcode><faultstring>{reason}</faultstring>{}", detail("detail"))
            }
            Version::V12 => {
                let nested = subcodes.iter().rfold(String::new(), |inner, name| {
                    format!("<soap:Subcode><soap:Value>app:{name}</soap:Value>{inner}</soap:Subcode>")
                });
                format!(
                    "<soap:Code><soap:Value>soap:{new}</soap:Value>{nested}</soap:Code>\
                     <soap:Reason><soap:Text xml:lang=\"en\">{reason}</soap:Text></soap:Reason>{}",
                    detail("soap:Detail")
                )
            }
        };
        let status = match (version, class) {
            (Version::V12, Some(CLIENT)) => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Reply::new(status, version.message(&format!("<soap:Fault xmlns:app=\"{namespace}\">{content}</soap:Fault>")))
    }
}

fn envelope_within(text: &str) -> Option<&str> {
    const END: &str = "Envelope>";
    let closing = &text[..text.rfind(END)? + END.len()];
    let name = closing.rsplit_once("</")?.1.trim_end_matches('>');
    closing.get(closing.find(&format!("<{name}"))?..)
}

/// For a fault that is not XML, most often because an exception's text was put in it with its `<` unescaped.
fn read_malformed(envelope: &str) -> Option<Fault> {
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let open = |name: &str| format!(r"<(?:[^\s<>:]+:)?(?:{name})(?:\s[^>]*)?>");
        let (body, fault, code, reason) =
            (open("Body"), open("Fault"), open("faultcode|Value"), open("faultstring|Text"));
        let end = r"</(?:[^\s<>:]+:)?(?:faultstring|Text)>";
        Regex::new(&format!(r"(?s){body}\s*{fault}.*?{code}([^<]*)(?:.*?{reason}(.*?){end})?")).expect("it is valid")
    });
    let parts = PARTS.captures(envelope)?;
    Some(Fault::new(FaultCode(xml::local_name(&parts[1]).into()), parts.get(2).map_or("", |text| text.as_str().trim())))
}

/// Takes either version's elements in either version's envelope, as some servers mix them.
fn read(fault: Node<'_, '_>) -> Fault {
    fn child<'d, 'a>(parent: Node<'d, 'a>, name: &str) -> Option<Node<'d, 'a>> {
        parent.children().find(|child| child.tag_name().name().eq_ignore_ascii_case(name))
    }
    let levels = std::iter::successors(child(fault, "Code"), |level| child(*level, "Subcode"));
    let names = child(fault, "faultcode").into_iter().chain(levels.filter_map(|level| child(level, "Value")));
    let code = names.map(|name| xml::local_name(&xml::text(name)).to_owned()).collect::<Vec<_>>().join(".");
    let reason = child(fault, "faultstring").or_else(|| child(child(fault, "Reason")?, "Text"));
    Fault {
        code: FaultCode(code),
        reason: reason.map(xml::text).unwrap_or_default().trim().to_owned(),
        detail: child(fault, "detail").map(|detail| xml::without_attributes(&xml::element_data(detail))),
    }
}
