//! From data to elements.

use serde_json::Value;

use super::{Field, Fields, Kind, Mismatch, Occurs, is_true};
use crate::model::xml;

impl Fields {
    /// The element `name`, filled from `data`, which may have XML's attributes. Whatever else it holds is left out.
    pub fn element(&self, name: &str, namespace: &str, data: &Value) -> Result<String, Mismatch> {
        let mut out = String::with_capacity(256);
        out.extend(["<", name, " xmlns=\"", &xml::escape_lossy(namespace), "\">"]);
        self.write(data, &mut out)?;
        out.extend(["</", name, ">"]);
        Ok(out)
    }

    fn write(&self, data: &Value, out: &mut String) -> Result<(), Mismatch> {
        for field in &self.0 {
            let mut one = |value: &Value, index| {
                if field.is_absent(value) {
                    return Ok(());
                }
                let value = value.get(xml::TEXT).unwrap_or(value);
                out.extend(["<", &field.name, ">"]);
                field.kind.write(value, out).map_err(|bad| bad.under(&field.name, index))?;
                out.extend(["</", &field.name, ">"]);
                Ok(())
            };
            match (&data[&field.name], field.occurs) {
                (Value::Null, Occurs::Once) => return Err(Mismatch::new("is missing").under(&field.name, None)),
                (Value::Null, _) => {}
                (Value::Array(values), Occurs::Repeated) => {
                    values.iter().enumerate().try_for_each(|(index, value)| one(value, Some(index)))?;
                }
                // Data read from XML has no list where an element came only once.
                (value, _) => one(value, None)?,
            }
        }
        Ok(())
    }
}

impl Field {
    fn is_absent(&self, value: &Value) -> bool {
        let is_blank = value.get(xml::TEXT).unwrap_or(value).as_str().is_some_and(|text| text.trim().is_empty());
        let is_nil = value.is_null() || is_true(value["@nil"].as_str());
        (self.occurs != Occurs::Once && is_nil) || (is_blank && self.is_absent_if_empty())
    }
}

impl Kind {
    fn write(&self, value: &Value, out: &mut String) -> Result<(), Mismatch> {
        match self {
            // An empty element reads as empty text.
            Self::Table(fields) if value.is_object() || value.as_str().is_some_and(|text| text.trim().is_empty()) => {
                fields.write(value, out)
            }
            Self::Table(_) => Err(Mismatch::new("must hold fields")),
            Self::Simple(simple) => {
                out.push_str(&xml::escape_lossy(&simple.write(value)?));
                Ok(())
            }
        }
    }
}
