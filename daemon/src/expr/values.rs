//! The values that CEL has no type for.
//!
//! CEL's own operators and functions do not know them. So `rewrite` sends every operator to a function of this module's
//! siblings, and makes a value plain before CEL's library gets it.

use std::any::Any;
use std::cmp::Ordering;
use std::sync::Arc;

use cel::ExecutionError;
use cel::common::traits::{Comparer, Zeroer};
use cel::common::types::{CelBool, CelList, CelMap, CelOptional, DOUBLE_TYPE, MAP_TYPE, NULL_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};

use crate::model::Name;

pub type Cel<'v> = Box<dyn Val + 'v>;
pub type Given<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
pub type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;

/// Makes a type a CEL value. Any further methods of [`Val`] follow its CEL type.
macro_rules! cel_value {
    ($name:ident: $cel_type:expr; $($more:item)*) => {
        impl StaticVal for $name {}

        impl Val for $name {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                &$cel_type
            }

            fn clone_as_boxed<'v>(&self) -> Cel<'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }

            $($more)*
        }
    };
}

/// What a look-up finds where there is no such field, when its user can do without one.
#[derive(Clone, Debug)]
pub struct Missing;

cel_value!(Missing: NULL_TYPE;);

/// The few fields that are read of a map, when that is all that is done with it. CEL's own map hashes every name, and
/// is copied whole for each turn of a loop.
#[derive(Clone, Debug)]
pub struct Picked(pub Arc<[(Name, Option<Cel<'static>>)]>);

cel_value!(Picked: MAP_TYPE;);

/// An XML element that has children or attributes.
#[derive(Clone, Debug)]
pub struct Element {
    /// A map of its children, or its text.
    pub content: Arc<dyn Val>,
    pub attributes: Picked,
    /// Any other element might have been repeated, so it is also a list of one.
    pub is_root: bool,
}

cel_value! {
    Element: MAP_TYPE;

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        self.content.as_zeroer()
    }
}

/// A number as JSON writes it. It is exact, however many digits it has.
#[derive(Clone, Debug)]
pub struct Decimal(pub Name);

cel_value! {
    Decimal: DOUBLE_TYPE;

    fn equals(&self, other: &dyn Val) -> bool {
        self.compare(other) == Ok(Ordering::Equal)
    }

    fn as_comparer(&self) -> Option<&dyn Comparer> {
        Some(self)
    }

    fn as_zeroer(&self) -> Option<&dyn Zeroer> {
        Some(self)
    }
}

impl Zeroer for Decimal {
    fn is_zero_value(&self) -> bool {
        self.0.split(['e', 'E']).next().is_some_and(|digits| !digits.contains(|c| matches!(c, '1'..='9')))
    }
}

/// An element's content, or any other value as it is.
pub fn content<'b, 'v>(value: &'b (dyn Val + 'v)) -> &'b (dyn Val + 'v) {
    match value.downcast_ref::<Element>() {
        Some(element) => &*element.content,
        None => value,
    }
}

/// A copy without elements, in which `change` has made each value that holds no others.
pub fn with_scalars<'v>(
    value: &(dyn Val + 'v),
    change: fn(&(dyn Val + 'v)) -> Result<Cel<'v>, ExecutionError>,
) -> Result<Cel<'v>, ExecutionError> {
    let value = content(value);
    Ok(if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        let elements = list.inner().iter().map(|element| with_scalars(element.as_ref(), change));
        Box::new(CelList::from(elements.collect::<Result<Vec<_>, _>>()?))
    } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
        let entries = map.inner().iter().map(|(key, value)| Ok((key.clone(), with_scalars(value.as_ref(), change)?)));
        Box::new(CelMap::from(entries.collect::<Result<std::collections::HashMap<_, _>, ExecutionError>>()?))
    } else if let Some(held) = value.downcast_ref::<CelOptional<'_>>().and_then(CelOptional::option) {
        Box::new(CelOptional::of(with_scalars(held, change)?))
    } else {
        change(value)?
    })
}

pub fn truth<'b, 'v>(holds: bool) -> Given<'b, 'v> {
    Ok(CowVal::Borrowed(if holds { &CelBool::TRUE } else { &CelBool::FALSE }))
}

/// It names the types and never the values, which may be fields that are not to be shown.
pub fn mismatch(verb: &str, a: &dyn Val, b: &dyn Val) -> ExecutionError {
    failure(format!("cannot {verb} {} and {}", content(a).get_type().name(), content(b).get_type().name()))
}

/// A failure in this module's own words.
pub fn failure(cause: impl Into<String>) -> ExecutionError {
    ExecutionError::InternalError(cause.into())
}

/// The arguments of a function that takes a fixed number of them.
pub fn exactly<'b, 'v, const N: usize>(given: Arguments<'b, 'v>) -> Result<[CowVal<'b, 'v>; N], ExecutionError> {
    given.try_into().map_err(|given: Vec<_>| ExecutionError::InvalidArgumentCount { expected: N, actual: given.len() })
}
