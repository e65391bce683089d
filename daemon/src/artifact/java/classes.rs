//! The classes that hold a service's input and output.

use serde_json::Value;

use super::names::{Names, literal};
use crate::artifact::type_name;
use crate::model::fill;
use crate::model::soap::{Fields, Kind, Occurs, Simple};

/// What SOAP's fields and a JSON Schema have in common.
pub enum Shape {
    /// A Java type, and the method of `Values` that reads one.
    Plain(&'static str, &'static str),
    List(Box<Shape>),
    Record(Vec<(String, Shape)>),
}

impl Shape {
    const TEXT: Self = Self::Plain("String", "string");
    const LONG: Self = Self::Plain("Long", "longInteger");
    const DECIMAL: Self = Self::Plain("java.math.BigDecimal", "decimal");
    const BOOLEAN: Self = Self::Plain("Boolean", "bool");
    pub const ANYTHING: Self = Self::Plain("Object", "anything");

    pub fn of_fields(fields: &Fields) -> Self {
        let members = fields.0.iter().map(|field| {
            let one = match &field.kind {
                Kind::Simple(simple) => Self::of_simple(*simple),
                Kind::Table(fields) => Self::of_fields(fields),
            };
            (field.name.clone(), if field.occurs == Occurs::Repeated { Self::List(one.into()) } else { one })
        });
        Self::Record(members.collect())
    }

    fn of_simple(simple: Simple) -> Self {
        match (simple.name(), simple.range()) {
            (_, Some((least, most))) if least >= i32::MIN.into() && most <= i32::MAX.into() => {
                Self::Plain("Integer", "integer")
            }
            ("long" | "unsignedInt", _) => Self::LONG,
            (_, Some(_)) => Self::Plain("java.math.BigInteger", "bigInteger"),
            ("decimal", _) => Self::DECIMAL,
            ("double" | "float", _) => Self::Plain("Double", "floating"),
            ("boolean", _) => Self::BOOLEAN,
            ("base64Binary", _) => Self::Plain("byte[]", "bytes"),
            ("date" | "dateTime" | "time", _) => Self::Plain("javax.xml.datatype.XMLGregorianCalendar", "calendar"),
            _ => Self::TEXT,
        }
    }

    pub fn of_schema(schema: &Value) -> Self {
        let listed = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let types: Vec<_> = listed.iter().filter_map(Value::as_str).filter(|name| *name != "null").collect();
        match (types.as_slice(), schema["properties"].as_object()) {
            (["string"], _) => Self::TEXT,
            (["integer"], _) => Self::LONG,
            (["number"], _) => Self::DECIMAL,
            (["boolean"], _) => Self::BOOLEAN,
            (["array"], _) => Self::List(Self::of_schema(&schema["items"]).into()),
            (["object"] | [], Some(properties)) => {
                Self::Record(properties.iter().map(|(name, schema)| (name.clone(), Self::of_schema(schema))).collect())
            }
            _ => Self::ANYTHING,
        }
    }
}

pub struct Type {
    pub name: String,
    /// A Java function from parsed data to a value of the type.
    pub reader: String,
}

/// The classes nested in the client.
pub struct Classes {
    pub source: String,
    names: Names,
}

impl Classes {
    pub fn new(client: &str) -> Self {
        Self { source: String::new(), names: Names::with(&[client]) }
    }

    /// Adds the classes that the shape needs; the outermost is called `name`.
    pub fn declare(&mut self, name: &str, shape: &Shape) -> Type {
        match shape {
            Shape::Plain(name, reader) => Type { name: (*name).into(), reader: format!("Values::{reader}") },
            Shape::List(item) => {
                let Type { name, reader } = self.declare(name, item);
                Type { name: format!("java.util.List<{name}>"), reader: format!("Values.listOf({reader})") }
            }
            Shape::Record(members) => self.record(name, members),
        }
    }

    fn record(&mut self, name: &str, members: &[(String, Shape)]) -> Type {
        let class = self.names.claim(name);
        let mut taken = Names::with(&["toData", "fromData", "serialVersionUID", "java"]);
        let [mut fields, mut setters, mut writes, mut reads] = [const { String::new() }; 4];
        for (key, shape) in members {
            let Type { name: kind, reader } = self.declare(&format!("{class}{}", type_name(key)), shape);
            let (field, key) = (taken.member(key), literal(key));
            fields += &format!("\n        public {kind} {field};");
            setters +=
                &fill(include_str!("templates/setter.java"), &[("class", &class), ("field", &field), ("type", &kind)]);
            writes += &format!("\n            data.put({key}, this.{field});");
            reads += &format!("\n            made.{field} = Values.field(data, {key}, {reader});");
        }
        let values =
            [("class", &*class), ("fields", &fields), ("setters", &setters), ("writes", &writes), ("reads", &reads)];
        self.source += &fill(include_str!("templates/record.java"), &values);
        Type { reader: format!("{class}::fromData"), name: class }
    }
}
