//! JSON, read only as far as it is needed.
//!
//! [`Flat::parse`] finds where each value starts and ends, and nothing more. A value is checked and converted when
//! something reads it. So a number keeps its digits, and a flaw in a value that nothing reads does no harm.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::Unreadable;

/// Of a value that is read whole. Reading one recurses.
pub const MAX_DEPTH: usize = 128;

/// A JSON value, however it is held.
pub trait Json<'a>: Copy {
    #[expect(clippy::type_complexity, reason = "an alias cannot name the iterators")]
    fn shape(
        self,
    ) -> Result<
        Shape<'a, impl Iterator<Item = Self>, impl Iterator<Item = Result<(Cow<'a, str>, Self), Unreadable>>>,
        Unreadable,
    >;

    /// Tells what kind of value it is, without reading a string or a number.
    fn kind(self) -> Result<Kind, Unreadable>;

    fn field(self, name: &str) -> Option<Self>;

    fn to_value(self) -> Result<Value, Unreadable> {
        Ok(match self.shape()? {
            Shape::Null => Value::Null,
            Shape::Bool(value) => value.into(),
            Shape::Number(digits) => Value::Number(digits.parse().map_err(invalid)?),
            Shape::Text(text) => text.into(),
            Shape::List(elements) => elements.map(Self::to_value).collect::<Result<_, _>>()?,
            Shape::Object(fields) => {
                let fields = fields.map(|field| field.and_then(|(name, value)| Ok((name, value.to_value()?))));
                fields.collect::<Result<_, _>>()?
            }
        })
    }
}

pub enum Shape<'a, Elements, Fields> {
    Null,
    Bool(bool),
    /// As it was written.
    Number(&'a str),
    Text(Cow<'a, str>),
    List(Elements),
    /// Where a name repeats, its last value counts.
    Object(Fields),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Scalar,
    List,
    Object,
}

impl<'a> Json<'a> for &'a Value {
    fn shape(
        self,
    ) -> Result<
        Shape<'a, impl Iterator<Item = Self>, impl Iterator<Item = Result<(Cow<'a, str>, Self), Unreadable>>>,
        Unreadable,
    > {
        Ok(match self {
            Value::Null => Shape::Null,
            Value::Bool(value) => Shape::Bool(*value),
            Value::Number(number) => Shape::Number(number.as_str()),
            Value::String(text) => Shape::Text(text.into()),
            Value::Array(elements) => Shape::List(elements.iter()),
            Value::Object(fields) => Shape::Object(fields.iter().map(|(name, value)| Ok((name.into(), value)))),
        })
    }

    fn kind(self) -> Result<Kind, Unreadable> {
        Ok(match self {
            Value::Array(_) => Kind::List,
            Value::Object(_) => Kind::Object,
            _ => Kind::Scalar,
        })
    }

    fn field(self, name: &str) -> Option<Self> {
        self.get(name)
    }
}

/// Parses all of a text. Unlike [`Value`]'s own reader, it gives no name a special meaning.
pub fn to_value(text: impl Into<String>) -> Result<Value, Unreadable> {
    Flat::parse(text.into())?.root().to_value()
}

fn invalid(cause: impl std::fmt::Display) -> Unreadable {
    Unreadable(format!("is not valid JSON: {cause}"))
}

#[derive(Debug)]
pub struct Flat {
    text: String,
    /// In the order of the text: a container comes before what it holds, and a name before its value.
    tokens: Vec<Token>,
}

#[derive(Clone, Copy, Debug)]
struct Token {
    start: usize,
    /// For a container, the place in `tokens` of the first token outside it. Otherwise, its end in the text.
    end: usize,
    /// A container whose commas, colons or names are out of place.
    is_broken: bool,
    is_too_deep: bool,
}

/// What may come next in a container.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    FirstElement,
    Element,
    CommaInList,
    FirstName,
    Name,
    Colon,
    FieldValue,
    CommaInObject,
}

impl Next {
    /// `None` if a token that starts with `byte` is out of place.
    fn after(self, byte: u8) -> Option<Self> {
        match (self, byte) {
            (Self::CommaInList, b',') => Some(Self::Element),
            (Self::CommaInObject, b',') => Some(Self::Name),
            (Self::Colon, b':') => Some(Self::FieldValue),
            (Self::FirstElement | Self::CommaInList, b']') | (Self::FirstName | Self::CommaInObject, b'}') => {
                Some(self)
            }
            (_, b',' | b':' | b']' | b'}') => None,
            (Self::FirstElement | Self::Element, _) => Some(Self::CommaInList),
            (Self::FirstName | Self::Name, b'"') => Some(Self::Colon),
            (Self::FieldValue, _) => Some(Self::CommaInObject),
            _ => None,
        }
    }
}

impl Flat {
    /// Fails only if the brackets and quotes do not pair up, or the outermost value is itself malformed.
    pub fn parse(text: String) -> Result<Self, Unreadable> {
        let flat = tokens(text.as_bytes()).map(|tokens| Self { tokens, text: String::new() });
        let Some(flat) = flat.filter(|flat| !flat.tokens[0].is_broken) else { return Err(first_flaw(&text)) };
        let flat = Self { text, ..flat };
        flat.root().shape().map(drop)?;
        Ok(flat)
    }

    pub fn root(&self) -> Node<'_> {
        Node { flat: self, at: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.tokens.capacity() * size_of::<Token>() + self.text.capacity()
    }
}

/// Those of one value. Only padding may follow it.
fn tokens(text: &[u8]) -> Option<Vec<Token>> {
    let mut tokens: Vec<Token> = Vec::with_capacity(64);
    let mut open: Vec<(usize, Next)> = Vec::new();
    let mut at = 0;
    while tokens.is_empty() || !open.is_empty() {
        at += text[at..].iter().position(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n'))?;
        let (start, byte) = (at, text[at]);
        if let Some((container, next)) = open.last_mut() {
            match next.after(byte) {
                Some(after) => *next = after,
                None => tokens[*container].is_broken = true,
            }
        }
        at += 1;
        match byte {
            b',' | b':' if !open.is_empty() => continue,
            b']' | b'}' => {
                let (container, _) = open.pop()?;
                (text[tokens[container].start] == if byte == b']' { b'[' } else { b'{' }).then_some(())?;
                tokens[container].end = tokens.len();
                continue;
            }
            b'[' => open.push((tokens.len(), Next::FirstElement)),
            b'{' => open.push((tokens.len(), Next::FirstName)),
            b'"' => at = string_end(text, at)?,
            _ => at += text[at..].iter().take_while(|byte| **byte > b' ' && !b",:[]{}\"".contains(byte)).count(),
        }
        tokens.push(Token { start, end: at, is_broken: false, is_too_deep: open.len() > MAX_DEPTH });
    }
    text[at..].iter().all(|byte| *byte <= b' ').then_some(tokens)
}

/// The place after the closing quote of a string whose content starts at `at`.
fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// A strict parser says best what is wrong.
fn first_flaw(text: &str) -> Unreadable {
    serde_json::from_str::<IgnoredAny>(text).map_or_else(invalid, |_| invalid("it is malformed"))
}

/// One value in a [`Flat`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    flat: &'a Flat,
    at: usize,
}

impl<'a> Node<'a> {
    fn token(self) -> Token {
        self.flat.tokens[self.at]
    }

    fn first_byte(self) -> u8 {
        self.flat.text.as_bytes()[self.token().start]
    }

    /// Of a scalar.
    fn written(self) -> &'a str {
        &self.flat.text[self.token().start..self.token().end]
    }

    /// The place of the first token that is no part of it.
    fn end(self) -> usize {
        if matches!(self.first_byte(), b'[' | b'{') { self.token().end } else { self.at + 1 }
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let end = self.end();
        let inside = move |at| (at < end).then_some(Self { at, ..self });
        std::iter::successors(inside(self.at + 1), move |child| inside(child.end()))
    }

    fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children();
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    fn string(self) -> Result<Cow<'a, str>, Unreadable> {
        let quoted = self.written();
        if !quoted.bytes().any(|byte| byte == b'\\' || byte < b' ') {
            return Ok(quoted[1..quoted.len() - 1].into());
        }
        let unescaped = serde_json::from_str::<String>(quoted);
        unescaped.map(Cow::Owned).map_err(|_| self.flaw("a string has a bad escape or a control character"))
    }

    fn flaw(self, what: &str) -> Unreadable {
        let before = &self.flat.text[..self.token().start];
        let (line, column) = (before.split('\n').count(), before.chars().rev().take_while(|c| *c != '\n').count() + 1);
        invalid(format!("{what} at line {line} column {column}"))
    }
}

impl<'a> Json<'a> for Node<'a> {
    fn shape(
        self,
    ) -> Result<
        Shape<'a, impl Iterator<Item = Self>, impl Iterator<Item = Result<(Cow<'a, str>, Self), Unreadable>>>,
        Unreadable,
    > {
        Ok(match self.kind()? {
            Kind::List => Shape::List(self.children()),
            Kind::Object => Shape::Object(self.pairs().map(|(name, value)| Ok((name.string()?, value)))),
            Kind::Scalar => match self.written() {
                _ if self.first_byte() == b'"' => Shape::Text(self.string()?),
                "null" => Shape::Null,
                "true" => Shape::Bool(true),
                "false" => Shape::Bool(false),
                number if serde_json::from_str::<IgnoredAny>(number).is_ok() => Shape::Number(number),
                _ => return Err(self.flaw("expected a value")),
            },
        })
    }

    fn kind(self) -> Result<Kind, Unreadable> {
        match (self.token(), self.first_byte()) {
            (Token { is_too_deep: true, .. }, _) => Err(Unreadable(format!("nests more than {MAX_DEPTH} values deep"))),
            (Token { is_broken: true, .. }, _) => Err(self.flaw("a comma, colon or name is out of place in the value")),
            (_, b'[') => Ok(Kind::List),
            (_, b'{') => Ok(Kind::Object),
            _ => Ok(Kind::Scalar),
        }
    }

    fn field(self, name: &str) -> Option<Self> {
        self.kind().ok().filter(|kind| *kind == Kind::Object)?;
        // Escapes only make a name longer, so most names are passed over unread.
        let is_it = |given: Self| given.written().len() >= name.len() + 2 && given.string().is_ok_and(|it| it == name);
        self.pairs().filter(|(given, _)| is_it(*given)).last().map(|(_, value)| value)
    }
}
