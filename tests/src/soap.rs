//! SOAP as a caller or a backend writes it, with none of the daemon's code.

use crate::daemon::Daemon;
use crate::message::{Content, Reply};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Soap {
    V11,
    V12,
}

impl Soap {
    pub const BOTH: [Self; 2] = [Self::V11, Self::V12];

    pub fn namespace(self) -> &'static str {
        match self {
            Self::V11 => "http://schemas.xmlsoap.org/soap/envelope/",
            Self::V12 => "http://www.w3.org/2003/05/soap-envelope",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::V11 => "text/xml; charset=utf-8",
            Self::V12 => "application/soap+xml; charset=utf-8",
        }
    }

    /// An envelope around `<operation>children</operation>`, which is in the namespace `urn:loans`.
    pub fn envelope(self, operation: &str, children: &str) -> String {
        self.around(&format!("<{operation} xmlns='urn:loans'>{children}</{operation}>"))
    }

    fn around(self, body: &str) -> String {
        format!("<e:Envelope xmlns:e='{}'><e:Body>{body}</e:Body></e:Envelope>", self.namespace())
    }

    /// Posts it to the endpoint of the package `loans`.
    #[track_caller]
    pub fn call(self, daemon: &Daemon, operation: &str, children: &str) -> Reply {
        daemon.request("POST", "/soap/loans").body(self.content_type(), self.envelope(operation, children)).send()
    }

    #[track_caller]
    pub fn look_up(self, daemon: &Daemon, id: &str) -> Reply {
        self.call(daemon, "GetExecutionRequest", &format!("<ItemID>{id}</ItemID>"))
    }

    /// A backend's response.
    pub fn reply(self, operation: &str, children: &str) -> Reply {
        Reply::new(200).with_body(self.content_type(), self.envelope(operation, children))
    }

    /// A backend's fault. In SOAP 1.2, what follows a dot in `code` is a subcode.
    pub fn fault(self, status: u16, code: &str, reason: &str) -> Reply {
        let (class, subcode) = code.split_once('.').unzip();
        let subcode = subcode.map(|name| format!("<e:Subcode><e:Value xmlns:b='urn:b'>b:{name}</e:Value></e:Subcode>"));
        let content = match self {
            Self::V11 => format!("<faultcode>e:{code}</faultcode><faultstring>{reason}</faultstring>"),
            Self::V12 => format!(
                "<e:Code><e:Value>e:{}</e:Value>{}</e:Code><e:Reason><e:Text xml:lang='en'>{reason}</e:Text></e:Reason>",
                class.unwrap_or(code),
                subcode.unwrap_or_default()
            ),
        };
        Reply::new(status).with_body(self.content_type(), self.around(&format!("<e:Fault>{content}</e:Fault>")))
    }
}

impl Content {
    /// All the text under each element with this local name.
    #[track_caller]
    pub fn elements(&self, name: &str) -> Vec<String> {
        let text = self.text();
        let Ok(document) = roxmltree::Document::parse(&text) else { panic!("not XML: {self:?}") };
        let named = document.descendants().filter(|node| node.tag_name().name() == name);
        named
            .map(|node| node.descendants().filter(|node| node.is_text()).filter_map(|node| node.text()).collect())
            .collect()
    }

    /// The text of the first element with this local name, which must be there.
    #[track_caller]
    pub fn element(&self, name: &str) -> String {
        let Some(first) = self.elements(name).into_iter().next() else { panic!("no {name} in {self:?}") };
        first
    }

    /// Asserts that this is a fault, and gives its code, such as `Receiver.Busy`, and its reason.
    #[track_caller]
    pub fn fault(&self) -> (String, String) {
        let (code, reason) = match self.header("content-type").starts_with("text/xml") {
            true => ("faultcode", "faultstring"),
            false => ("Value", "Reason"),
        };
        let names: Vec<_> = self.elements(code).iter().map(|name| name.split_once(':').unwrap().1.to_owned()).collect();
        (names.join("."), self.element(reason))
    }
}
