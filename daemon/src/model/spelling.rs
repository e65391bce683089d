//! The letter case of header names. A `HeaderMap` forgets it, and some servers and message consumers depend on it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Header names as they were written. A name that is not here gets its protocol's usual case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spelling(Option<Arc<str>>);

impl Spelling {
    /// No header name holds one.
    const SEPARATOR: &str = ":";

    /// A name that is written twice is listed twice, in order.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<_> = names.into_iter().collect();
        Self((!names.is_empty()).then(|| names.join(Self::SEPARATOR).into()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|names| names.split(Self::SEPARATOR))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.names().find(|written| written.eq_ignore_ascii_case(name))
    }

    /// For when the headers that `newer` names have replaced any of the same name.
    pub fn update(&mut self, newer: &Self) {
        if self.is_empty() {
            self.clone_from(newer);
        } else if !newer.is_empty() {
            *self = Self::of(self.names().filter(|name| newer.get(name).is_none()).chain(newer.names()));
        }
    }

    /// Whether it is written as `Content-Type` is, which is the usual case in HTTP/1.1.
    pub fn is_title_case(name: &[u8]) -> bool {
        let fits = |[before, byte]: &[u8; 2]| match before {
            b'-' => !byte.is_ascii_lowercase(),
            _ => !byte.is_ascii_uppercase(),
        };
        !name.first().is_some_and(u8::is_ascii_lowercase) && name.array_windows().all(fits)
    }
}
