//! Looking up fields that may be missing, and comparing what is found.
//!
//! A missing field equals nothing, and is false where a truth value is needed. Any other use of one fails, with
//! [`ExecutionError::NoSuchKey`] and the field's path.

use std::cmp::Ordering;

use cel::ExecutionError;
use cel::common::types::{CelInt, CelList, CelMap, CelNull, CelOptional, CelString};
use cel::common::value::{CowVal, Val};

use super::numbers;
use super::numbers::plain;
use super::values::{Arguments, Element, Given, Missing, Picked, content, exactly, failure, mismatch, truth};
use crate::model::xml::ATTRIBUTE;

#[derive(Clone, Copy, PartialEq)]
pub enum IfMissing {
    Fail,
    /// Gives [`Missing`].
    Mark,
    /// The path has a `.?`, so what it gives is an optional value.
    None,
}

/// The arguments are the path as it was written, the value that it starts at, and each name or index in turn.
pub fn look_up<'b, 'v>(arguments: &Arguments<'b, 'v>, if_missing: IfMissing) -> Given<'b, 'v> {
    let [path, root, keys @ ..] = &arguments[..] else { return Err(ExecutionError::MissingArgumentOrTarget) };
    let found = match root {
        CowVal::Borrowed(root) => follow(*root, keys).map(CowVal::Borrowed),
        CowVal::Owned(root) => follow(root.as_ref(), keys).map(|found| CowVal::Owned(found.clone_as_boxed())),
    };
    let starts_optional = || if_missing != IfMissing::Mark && root.downcast_ref::<CelOptional<'_>>().is_some();
    match (found, if if_missing == IfMissing::None || starts_optional() { IfMissing::None } else { if_missing }) {
        (Some(found), IfMissing::None) => Ok(CowVal::owned(CelOptional::of(found.into_owned()))),
        (Some(found), _) => Ok(found),
        (None, IfMissing::None) => Ok(CowVal::owned(CelOptional::none())),
        (None, IfMissing::Mark) => Ok(CowVal::Borrowed(&Missing)),
        (None, IfMissing::Fail) => Err(ExecutionError::no_such_key(text(path.as_ref()).unwrap_or_default())),
    }
}

fn text<'b>(value: &'b (dyn Val + '_)) -> Option<&'b str> {
    content(value).downcast_ref::<CelString<'_>>().map(CelString::inner)
}

fn follow<'b, 'v>(root: &'b (dyn Val + 'v), keys: &[CowVal<'_, '_>]) -> Option<&'b (dyn Val + 'v)> {
    let root = root.downcast_ref::<CelOptional<'_>>().map_or(Some(root), CelOptional::option)?;
    keys.iter().try_fold(root, |value, key| child(value, content(key.as_ref())))
}

fn child<'b, 'v>(value: &'b (dyn Val + 'v), key: &dyn Val) -> Option<&'b (dyn Val + 'v)> {
    let name = text(key);
    if let Some(Picked(fields)) = value.downcast_ref() {
        return fields.iter().find(|(given, _)| Some(given.as_str()) == name)?.1.as_deref();
    } else if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        return list.inner().get(numbers::index(key)?).map(AsRef::as_ref);
    } else if name.is_none() && is_list_of_one(value) {
        return (numbers::index(key)? == 0).then_some(value);
    } else if let Some(element) = value.downcast_ref::<Element>() {
        return child(if name?.starts_with(ATTRIBUTE) { &element.attributes } else { &*element.content }, key);
    }
    match value.as_indexer()?.get(plain(CowVal::Borrowed(key)).ok()?.as_ref()) {
        Ok(CowVal::Borrowed(found)) => Some(found),
        _ => None,
    }
}

/// XML, forms and queries have a list only where a name repeats. An expression must also work when it comes once.
fn is_list_of_one(value: &dyn Val) -> bool {
    value.downcast_ref::<Element>().map_or_else(|| text(value).is_some(), |element| !element.is_root)
}

/// What a loop runs over. If the loop `reads_fields` of its variable, it cannot be meant for a map's names.
pub fn loop_range<'b, 'v>(arguments: Arguments<'b, 'v>, reads_fields: bool) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    if is_list_of_one(value.as_ref()) || (reads_fields && value.downcast_ref::<CelMap<'_>>().is_some()) {
        return Ok(CowVal::owned(CelList::from(vec![value.into_owned()])));
    }
    Ok(if value.downcast_ref::<Element>().is_some() {
        CowVal::Owned(content(value.as_ref()).clone_as_boxed())
    } else {
        value
    })
}

/// The size of an element with children is 1, and that of text is its length.
pub fn size<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    let (value, is_one) = (content(value.as_ref()), is_list_of_one(value.as_ref()));
    let size = match (text(value), value.as_sizer()) {
        (Some(text), _) => CelInt::from(text.chars().count() as i64),
        _ if is_one => CelInt::from(1),
        (None, Some(sized)) => sized.size(),
        (None, None) => return Err(failure(format!("a value of type {} has no size", value.get_type().name()))),
    };
    Ok(CowVal::owned(size))
}

fn is_missing(value: &dyn Val) -> bool {
    value.downcast_ref::<Missing>().is_some()
}

pub fn has<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    truth(!is_missing(value.as_ref()))
}

/// `== null` is how people ask whether there is a value, so it is true of a missing field as well.
pub fn is_null<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    truth(is_missing(value.as_ref()) || value.downcast_ref::<CelNull>().is_some())
}

/// A field that is used as a truth value.
pub fn flag<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    if is_missing(value.as_ref()) || value.downcast_ref::<CelNull>().is_some() { truth(false) } else { Ok(value) }
}

pub fn equals<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [a, b] = exactly(arguments)?;
    truth(are_equal(a.as_ref(), b.as_ref())?)
}

fn are_equal(a: &dyn Val, b: &dyn Val) -> Result<bool, ExecutionError> {
    let (a, b) = (content(a), content(b));
    let mut pairs: Vec<(&dyn Val, &dyn Val)> = Vec::new();
    if let Some(order) = numbers::compare(a, b)? {
        return Ok(order.is_eq());
    } else if let Some((a, b)) = a.downcast_ref::<CelList<'_>>().zip(b.downcast_ref::<CelList<'_>>()) {
        if a.inner().len() != b.inner().len() {
            return Ok(false);
        }
        pairs.extend(a.inner().iter().zip(b.inner()).map(|(a, b)| (a.as_ref(), b.as_ref())));
    } else if let Some((map, other)) = a.downcast_ref::<CelMap<'_>>().zip(b.downcast_ref::<CelMap<'_>>()) {
        pairs.extend(map.inner().iter().filter_map(|(key, value)| Some((value.as_ref(), child(b, key.inner())?))));
        if pairs.len() != map.inner().len() || pairs.len() != other.inner().len() {
            return Ok(false);
        }
    } else if let [Some(a), Some(b)] = [a, b].map(|value| value.downcast_ref::<CelOptional<'_>>()?.option()) {
        pairs.push((a, b));
    } else {
        return Ok(!is_missing(b) && a.equals(b));
    }
    pairs.into_iter().try_fold(true, |so_far, (a, b)| Ok(so_far && are_equal(a, b)?))
}

/// `in`.
pub fn is_among<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value, among] = exactly(arguments)?;
    let (value, among) = (content(value.as_ref()), among.as_ref());
    if let Some(list) = among.downcast_ref::<CelList<'_>>() {
        let mut elements = list.inner().iter();
        truth(elements.try_fold(false, |found, element| Ok(found || are_equal(value, element.as_ref())?))?)
    } else if content(among).downcast_ref::<CelMap<'_>>().is_some() {
        truth(!is_missing(value) && child(among, value).is_some())
    } else if is_list_of_one(among) {
        truth(are_equal(value, among)?)
    } else {
        Err(failure(format!("`in` needs a list or a map, and has a value of type {}", among.get_type().name())))
    }
}

/// `<` and its kin.
pub fn is_ordered<'b, 'v>(arguments: Arguments<'b, 'v>, is_wanted: fn(Ordering) -> bool) -> Given<'b, 'v> {
    let [a, b] = exactly(arguments)?;
    if let Some(order) = numbers::compare(a.as_ref(), b.as_ref())? {
        return truth(is_wanted(order));
    }
    let (a, b) = (plain(a)?, plain(b)?);
    let order = a.as_comparer().and_then(|comparer| comparer.compare(b.as_ref()).ok());
    truth(is_wanted(order.ok_or_else(|| mismatch("compare", a.as_ref(), b.as_ref()))?))
}
