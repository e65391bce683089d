//! From data to elements.

use serde_json::Value;

use super::{Fields, Kind, Mismatch, Occurs};
use crate::model::xml;

impl Fields {
    /// The element `name`, filled from `data`. What `data` holds beyond these fields is left out.
    pub fn element(&self, name: &str, namespace: &str, data: &Value) -> Result<String, Mismatch> {
        let mut out = String::with_capacity(256);
        out.extend(["<", name, " xmlns=\"", &xml::escape_lossy(namespace), "\">"]);
        self.write(data, &mut out)?;
        out.extend(["</", name, ">"]);
        Ok(out)
    }

    fn write(&self, data: &Value, out: &mut String) -> Result<(), Mismatch> {
        for field in &self.0 {
            let mut one = |value, index| {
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
