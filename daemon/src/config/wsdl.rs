//! A backend's own WSDL file, with the files beside it that it imports.

use std::ops::Range;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use roxmltree::Node;
use schemars::JsonSchema;
use serde::Deserialize;

use super::FilePath;
use crate::model::coding::Decoded;
use crate::model::xml;

pub const WSDL_NAMESPACE: &str = "http://schemas.xmlsoap.org/wsdl/";

/// A WSDL 1.1 file.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "PathBuf")]
#[schemars(with = "PathBuf")]
pub struct Wsdl {
    /// The file itself comes first.
    documents: Vec<Document>,
    /// The addresses that it imports from, where no copy lies beside it.
    pub remote_imports: Vec<String>,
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
        let mut remote_imports = Vec::new();
        while let Some(path) = paths.get(documents.len()).cloned() {
            let text = read_xml(&path)?;
            // It is served as UTF-8, whatever its declaration says.
            let declared = text.trim_start().strip_prefix("<?xml ").and_then(|rest| rest.split_once("?>"));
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
                } else if is_import(node) {
                    let Some(imported) = local_copy(&path, link.value())? else {
                        remote_imports.push(link.value().to_owned());
                        continue;
                    };
                    if !paths.contains(&imported) {
                        paths.push(imported.clone());
                    }
                    links.push((link.range_value(), paths.iter().position(|known| *known == imported)));
                }
            }
            documents.push(Document { text, links });
        }
        Ok(Self { documents, remote_imports })
    }
}

/// XML may name its own charset, as no other file does.
fn read_xml(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Decoded::new(&bytes, None).whole().map(String::from).map_err(|cause| format!("{} {}", path.display(), cause.0))
}

/// The file that `importer` imports. Nothing is fetched: for a URL, it is the file beside it with the name that
/// `curl -O` or `wget` would give a copy.
fn local_copy(importer: &Path, location: &str) -> Result<Option<PathBuf>, String> {
    let beside = |name: &str| importer.with_file_name(&*percent_decode_str(name).decode_utf8_lossy());
    let Ok(url) = url::Url::parse(location) else { return real(&beside(location)).map(Some) };
    let name = url[url::Position::BeforePath..url::Position::AfterQuery].rsplit('/').next().unwrap_or_default();
    url.to_file_path().into_iter().chain([beside(name)]).find(|path| path.is_file()).map(|path| real(&path)).transpose()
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
