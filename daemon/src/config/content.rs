//! The headers and body that a step or a response row makes.

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FixedHeader, Headers, Source};
use crate::expr::{Escape, Expr, ExprError, Scope, Template};
use crate::model::Message;

/// A header's value: a template, or where to find a secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Source", into = "Source")]
#[schemars(with = "Source")]
pub enum HeaderTemplate {
    Template(Template),
    Secret(Source, FixedHeader),
}

impl TryFrom<Source> for HeaderTemplate {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        match source {
            Source::Text(text) => text.try_into().map(Self::Template),
            _ => Ok(Self::Secret(source.clone(), source.try_into()?)),
        }
    }
}

impl From<HeaderTemplate> for Source {
    fn from(header: HeaderTemplate) -> Self {
        match header {
            HeaderTemplate::Template(template) => Self::Text(template.into()),
            HeaderTemplate::Secret(source, _) => source,
        }
    }
}

impl Headers<HeaderTemplate> {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let templates = self.0.iter().filter_map(|(_, value)| match value {
            HeaderTemplate::Template(template) => Some(template),
            HeaderTemplate::Secret(..) => None,
        });
        templates.flat_map(Template::expressions)
    }

    /// Sets each in the message, in place of any of the same name.
    pub fn render_into(&self, message: &mut Message, scope: &Scope<'_>) -> Result<(), ExprError> {
        message.spelling.update(&self.1);
        for (name, value) in &self.0 {
            let value = match value {
                HeaderTemplate::Secret(_, fixed) => fixed.0.clone(),
                HeaderTemplate::Template(template) => {
                    HeaderValue::from_bytes(template.render("header", Escape::Header, scope)?.as_bytes())
                        .map_err(|cause| ExprError::new("header", template.source(), cause))?
                }
            };
            message.headers.insert(name, value);
        }
        Ok(())
    }
}

/// The headers and body of a call or of a response row.
#[derive(Clone, Debug)]
pub struct Content {
    pub headers: Headers<HeaderTemplate>,
    pub body: Option<Body>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Json(Expr),
    Template(Template, Escape),
}

impl Content {
    pub(super) fn new(
        headers: Headers<HeaderTemplate>,
        json: Option<Expr>,
        body: Option<Template>,
    ) -> Result<Self, String> {
        let declared = headers.0.iter().find_map(|(name, value)| match value {
            HeaderTemplate::Template(value) if name == CONTENT_TYPE && value.expressions().next().is_none() => {
                Some(Escape::for_content_type(value.source()))
            }
            _ => None,
        });
        let body = match (json, body) {
            (Some(_), Some(_)) => return Err("give `json` or `body`, not both".into()),
            (Some(json), None) => Some(Body::Json(json)),
            (None, Some(body)) => {
                let escape = declared.unwrap_or_else(|| body.looks_like());
                Some(Body::Template(body, escape))
            }
            (None, None) => None,
        };
        Ok(Self { headers, body })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let (json, template) = match &self.body {
            Some(Body::Json(json)) => (Some(json), None),
            Some(Body::Template(template, _)) => (None, Some(template)),
            None => (None, None),
        };
        self.headers.expressions().chain(json).chain(template.into_iter().flat_map(Template::expressions))
    }

    pub fn render(&self, scope: &Scope<'_>) -> Result<Message, ExprError> {
        let mut message = match &self.body {
            None => Message::default(),
            Some(Body::Json(json)) => Message::typed("application/json", json.json("json", scope)?),
            Some(Body::Template(body, escape)) => {
                Message::typed(escape.content_type(), body.render("body", *escape, scope)?)
            }
        };
        self.headers.render_into(&mut message, scope)?;
        Ok(message)
    }
}
