//! JSON parsed flat.
//!
//! A [`Value`] takes an allocation for every name, string and container, which is most of what it costs to parse one,
//! and expressions seldom read more than a few fields. [`Flat`] has the same parser's output in two buffers.

use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::{Map, Number, Value};

/// A JSON value, however it is held.
pub trait Json<'a>: Copy {
    fn shape(self) -> Shape<'a, impl Iterator<Item = Self>, impl Iterator<Item = (&'a str, Self)>>;

    fn field(self, name: &str) -> Option<Self>;

    fn to_value(self) -> Value {
        match self.shape() {
            Shape::Null => Value::Null,
            Shape::Bool(value) => value.into(),
            Shape::Number(number) => number.clone().into(),
            Shape::Text(text) => text.into(),
            Shape::List(elements) => elements.map(Self::to_value).collect(),
            Shape::Object(fields) => fields.map(|(name, value)| (name, value.to_value())).collect(),
        }
    }
}

pub enum Shape<'a, Elements, Fields> {
    Null,
    Bool(bool),
    Number(&'a Number),
    Text(&'a str),
    List(Elements),
    /// Where a name repeats, its last value counts.
    Object(Fields),
}

impl<'a> Json<'a> for &'a Value {
    fn shape(self) -> Shape<'a, impl Iterator<Item = Self>, impl Iterator<Item = (&'a str, Self)>> {
        match self {
            Value::Null => Shape::Null,
            Value::Bool(value) => Shape::Bool(*value),
            Value::Number(number) => Shape::Number(number),
            Value::String(text) => Shape::Text(text),
            Value::Array(elements) => Shape::List(elements.iter()),
            Value::Object(fields) => Shape::Object(fields.iter().map(|(name, value)| (name.as_str(), value))),
        }
    }

    fn field(self, name: &str) -> Option<Self> {
        self.get(name)
    }
}

#[derive(Debug)]
pub struct Flat {
    /// In the order of the text: a container comes before what it holds, and a name before its value.
    tokens: Vec<Token>,
    /// Every name and string, unescaped, end to end.
    strings: String,
}

/// A container has the place of the first token that is outside it.
#[derive(Debug)]
enum Token {
    Null,
    Bool(bool),
    Number(Number),
    Text(Range<usize>),
    List { end: usize },
    Object { end: usize },
}

impl Flat {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let mut flat = Self { tokens: Vec::with_capacity(64), strings: String::with_capacity(text.len()) };
        let mut parser = serde_json::Deserializer::from_str(text);
        flat.deserialize(&mut parser)?;
        parser.end()?;
        Ok(flat)
    }

    pub fn root(&self) -> Node<'_> {
        Node { flat: self, at: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.tokens.capacity() * size_of::<Token>() + self.strings.capacity()
    }

    fn add<E>(&mut self, token: Token) -> Result<(), E> {
        self.tokens.push(token);
        Ok(())
    }
}

/// For an object whose names a caller may have chosen. [`Value`]'s own reader takes the string under one special name
/// for more JSON, and parses that with a fresh limit on depth.
pub fn object<'de, D: Deserializer<'de>>(parser: D) -> Result<Map<String, Value>, D::Error> {
    let mut flat = Flat { tokens: Vec::new(), strings: String::new() };
    flat.deserialize(parser)?;
    match flat.root().to_value() {
        Value::Object(fields) => Ok(fields),
        _ => Err(D::Error::invalid_type(Unexpected::Other("another value"), &"an object")),
    }
}

impl<'de> DeserializeSeed<'de> for &mut Flat {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Flat {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.add(Token::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.add(Token::Bool(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.add(Token::Number(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.add(Token::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.add(Number::from_f64(number).map_or(Token::Null, Token::Number))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let start = self.strings.len();
        self.strings.push_str(text);
        self.add(Token::Text(start..self.strings.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let at = self.tokens.len();
        self.tokens.push(Token::Null);
        while elements.next_element_seed(&mut *self)?.is_some() {}
        self.tokens[at] = Token::List { end: self.tokens.len() };
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let at = self.tokens.len();
        self.tokens.push(Token::Null);
        while fields.next_key_seed(&mut *self)?.is_some() {
            fields.next_value_seed(&mut *self)?;
        }
        self.tokens[at] = Token::Object { end: self.tokens.len() };
        Ok(())
    }
}

/// One value in a [`Flat`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    flat: &'a Flat,
    at: usize,
}

impl<'a> Node<'a> {
    fn end(self) -> usize {
        match self.flat.tokens[self.at] {
            Token::List { end } | Token::Object { end } => end,
            _ => self.at + 1,
        }
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let end = self.end();
        let inside = move |at| (at < end).then_some(Self { at, ..self });
        std::iter::successors(inside(self.at + 1), move |child| inside(child.end()))
    }

    fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut children = self.children();
        std::iter::from_fn(move || match &self.flat.tokens[children.next()?.at] {
            Token::Text(name) => Some((&self.flat.strings[name.clone()], children.next()?)),
            _ => None,
        })
    }
}

impl<'a> Json<'a> for Node<'a> {
    fn shape(self) -> Shape<'a, impl Iterator<Item = Self>, impl Iterator<Item = (&'a str, Self)>> {
        match &self.flat.tokens[self.at] {
            Token::Null => Shape::Null,
            Token::Bool(value) => Shape::Bool(*value),
            Token::Number(number) => Shape::Number(number),
            Token::Text(text) => Shape::Text(&self.flat.strings[text.clone()]),
            Token::List { .. } => Shape::List(self.children()),
            Token::Object { .. } => Shape::Object(self.fields()),
        }
    }

    fn field(self, name: &str) -> Option<Self> {
        let Shape::Object(fields) = self.shape() else { return None };
        fields.filter(|(given, _)| *given == name).last().map(|(_, value)| value)
    }
}
