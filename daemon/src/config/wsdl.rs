//! A backend's own WSDL file, with the files beside it that it imports.

use std::ops::Range;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use roxmltree::Node;
use schemars::JsonSchema;
use serde::Deserialize;

use super::FilePath;
use crate::model::xml;

pub const WSDL_NAMESPACE: &str = "http://schemas.xmlsoap.org/wsdl/";

/// A WSDL 1.1 file.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
#[schemars(with = "PathBuf")]
pub struct Wsdl {
    /// The file itself comes first.
    documents: Vec<Document>,
}

#[derive(Clone, Debug, PartialEq)]
struct Document {
    text: String,
    /// The attribute values to rewrite, in order: to the address of this document or, with `None`, of the service.
    links: Vec<(Range<usize>, Option<usize>)>,
}

impl TryFrom<PathBuf> for Wsdl {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let (mut paths, mut documents) = (vec![real(&FilePath::from(path))?], Vec::new());
        while let Some(path) = paths.get(documents.len()).cloned() {
            let text = FilePath::from(path.clone()).read_text()?;
            // It is served as UTF-8, whatever its declaration says.
            let declared = text.strip_prefix("<?xml ").and_then(|rest| rest.split_once("?>"));
            let text = declared.map_or(text.as_str(), |(_, rest)| rest).to_owned();
            let tree = xml::parse(&text).map_err(|cause| format!("{} {}", path.display(), cause.0))?;
            if documents.is_empty() && !tree.root_element().has_tag_name((WSDL_NAMESPACE, "definitions")) {
                return Err(format!("{} is not a WSDL 1.1 document", path.display()));
            }
            let mut links = Vec::new();
            for node in tree.descendants() {
                let Some(link) = node.attribute_node("location").or(node.attribute_node("schemaLocation")) else {
                    continue;
                };
                if Self::is_soap(node, "address") {
                    links.push((link.range_value(), None));
                } else if is_import(node) && url::Url::parse(link.value()).is_err() {
                    let imported = real(&path.with_file_name(&*percent_decode_str(link.value()).decode_utf8_lossy()))?;
                    if !paths.contains(&imported) {
                        paths.push(imported.clone());
                    }
                    links.push((link.range_value(), paths.iter().position(|known| *known == imported)));
                }
            }
            documents.push(Document { text, links });
        }
        Ok(Self { documents })
    }
}

fn real(path: &Path) -> Result<PathBuf, String> {
    path.canonicalize().map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

fn is_import(node: Node<'_, '_>) -> bool {
    ["import", "include", "redefine"].contains(&node.tag_name().name())
}

impl Wsdl {
    /// Whether it is this element of WSDL's binding to either version of SOAP.
    pub fn is_soap(node: Node<'_, '_>, name: &str) -> bool {
        let namespace = node.tag_name().namespace().and_then(|uri| uri.strip_prefix(WSDL_NAMESPACE));
        node.tag_name().name() == name && matches!(namespace, Some("soap/" | "soap12/"))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.documents.iter().map(|document| document.text.as_str())
    }

    /// A document as the endpoint at `address` serves it. Number 0 is the WSDL; the others are at `?import=N`.
    pub fn document(&self, number: usize, address: &str) -> Option<String> {
        let Document { text, links } = self.documents.get(number)?;
        let (mut out, mut copied) = (String::from("<?xml version=\"1.0\" encoding=\"utf-8\"?>"), 0);
        for (range, import) in links {
            let query = import.map(|number| format!("?import={number}")).unwrap_or_default();
            out.extend([&text[copied..range.start], &xml::escape_lossy(address), &query]);
            copied = range.end;
        }
        Some(out + &text[copied..])
    }
}
