//! Decimal arithmetic. A result depends on the values of its operands, and never on their spelling or their CEL types.

use std::cmp::Ordering;
use std::num::NonZeroU64;
use std::sync::LazyLock;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use cel::ExecutionError;
use cel::common::traits::Comparer;
use cel::common::types::{CelDouble, CelInt, CelList, CelOptional, CelString, CelUInt};
use cel::common::value::{CowVal, Val};
use regex::Regex;

use super::values::{Arguments, Cel, Decimal, Element, Given, content, exactly, failure, mismatch, with_scalars};
use crate::model::number::{self, MAX_DIGITS};

/// Of a quotient that does not end: as many as IEEE 754's decimal128 has.
const QUOTIENT_DIGITS: NonZeroU64 = NonZeroU64::new(34).expect("it is not zero");

/// A number from a body. Signed where it fits, because CEL's library wants that for a count or a place.
pub fn written<'v>(digits: &str) -> Cel<'v> {
    match digits.parse::<i64>() {
        Ok(whole) if digits != "-0" => Box::new(CelInt::from(whole)),
        _ => Box::new(Decimal(digits.into())),
    }
}

/// A number's digits. `None` for any other value, and for a double that is not finite.
pub fn digits(value: &dyn Val) -> Option<String> {
    let double = || serde_json::Number::from_f64(*value.downcast_ref::<CelDouble>()?.inner()).map(|it| it.to_string());
    (value.downcast_ref::<CelInt>().map(|int| int.inner().to_string()))
        .or_else(|| Some(value.downcast_ref::<Decimal>()?.0.to_string()))
        .or_else(|| Some(value.downcast_ref::<CelUInt>()?.inner().to_string()))
        .or_else(double)
}

fn exact(value: &dyn Val) -> Result<Option<BigDecimal>, ExecutionError> {
    let too_long = || failure(format!("a number has over {MAX_DIGITS} digits, which is too many to work with"));
    digits(value).map(|digits| number::exact(&digits).ok_or_else(too_long)).transpose()
}

fn result<'b, 'v>(number: &BigDecimal) -> Given<'b, 'v> {
    Ok(CowVal::Owned(written(&number.normalized().to_plain_string())))
}

fn small(value: &dyn Val) -> Option<i64> {
    value.downcast_ref::<CelInt>().map(|int| *int.inner())
}

/// `None` unless both are numbers.
pub fn compare(a: &dyn Val, b: &dyn Val) -> Result<Option<Ordering>, ExecutionError> {
    if let Some((a, b)) = small(a).zip(small(b)) {
        return Ok(Some(a.cmp(&b)));
    }
    let Some(a) = exact(a)? else { return Ok(None) };
    Ok(exact(b)?.map(|b| a.cmp(&b)))
}

impl Comparer for Decimal {
    fn compare(&self, other: &dyn Val) -> Result<Ordering, ExecutionError> {
        compare(self, other)?.ok_or_else(|| mismatch("compare", self, other))
    }
}

/// With CEL's own types alone, at any depth.
pub fn plain<'b, 'v>(value: CowVal<'b, 'v>) -> Given<'b, 'v> {
    let is_plain = value.as_any().is_none_or(|any| !any.is::<Decimal>() && !any.is::<Element>());
    if is_plain && value.as_iterable().is_none() && value.downcast_ref::<CelOptional<'_>>().is_none() {
        return Ok(value);
    }
    with_scalars(value.as_ref(), plain_scalar).map(CowVal::Owned)
}

#[derive(Clone, Copy)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operation {
    pub fn apply<'b, 'v>(self, arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
        let [a, b] = exactly(arguments)?;
        let (a, b) = (content(a.as_ref()), content(b.as_ref()));
        if let Some(whole) = small(a).zip(small(b)).and_then(|(a, b)| self.of_small(a, b)) {
            return Ok(CowVal::owned(CelInt::from(whole)));
        }
        let Some((x, y)) = exact(a)?.zip(exact(b)?) else { return self.of_others(a, b).map(CowVal::Owned) };
        result(&match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide | Self::Remainder if y.is_zero() => return Err(failure("division by zero")),
            Self::Remainder => x % y,
            Self::Divide => match &x / &y {
                quotient if &quotient * y == x => quotient,
                endless => endless.with_precision_round(QUOTIENT_DIGITS, RoundingMode::HalfEven),
            },
        })
    }

    fn of_small(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b).filter(|quotient| quotient * b == a),
            Self::Remainder => a.checked_rem(b),
        }
    }

    /// Strings, lists, times and the like are CEL's business.
    fn of_others<'v>(self, a: &(dyn Val + 'v), b: &(dyn Val + 'v)) -> Result<Cel<'v>, ExecutionError> {
        let (verb, given) = match self {
            Self::Add => ("add", a.as_adder().map(|a| a.add(b))),
            Self::Subtract => ("subtract", a.as_subtractor().map(|a| a.sub(b))),
            Self::Multiply => ("multiply", a.as_multiplier().map(|a| a.mul(b))),
            Self::Divide => ("divide", a.as_divider().map(|a| a.div(b))),
            Self::Remainder => ("divide", None),
        };
        match given {
            Some(Ok(value)) => Ok(value.into_owned()),
            Some(Err(overflow @ ExecutionError::Overflow(..))) => Err(overflow),
            _ => Err(mismatch(verb, a, b)),
        }
    }
}

pub fn negate<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    match (exact(value.as_ref())?, value.as_negator()) {
        (Some(number), _) => result(&-number),
        (None, Some(other)) => other.negate().map(CowVal::Owned),
        (None, None) => Err(not_a_number(value.as_ref())),
    }
}

fn not_a_number(value: &dyn Val) -> ExecutionError {
    failure(format!("it needs a number, and has a value of type {}", content(value).get_type().name()))
}

/// `math.round` and its kin.
pub fn change<'b, 'v>(arguments: Arguments<'b, 'v>, by: impl Fn(BigDecimal) -> BigDecimal) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    match exact(value.as_ref())? {
        Some(number) => result(&by(number)),
        None if value.downcast_ref::<CelDouble>().is_some() => Ok(value),
        None => Err(not_a_number(value.as_ref())),
    }
}

/// `math.greatest` and `math.least`, of their arguments or of one list.
pub fn extreme<'b, 'v>(arguments: &Arguments<'b, 'v>, wanted: Ordering) -> Given<'b, 'v> {
    let listed = arguments.first().filter(|_| arguments.len() == 1).and_then(|list| list.downcast_ref::<CelList<'_>>());
    let numbers: Vec<&dyn Val> = match listed {
        Some(list) => list.inner().iter().map(AsRef::as_ref).collect(),
        None => arguments.iter().map(AsRef::as_ref).collect(),
    };
    let mut best = *numbers.first().ok_or_else(|| failure("an empty list has no greatest or least number"))?;
    for number in numbers {
        if compare(number, best)?.ok_or_else(|| not_a_number(number))? == wanted {
            best = number;
        }
    }
    Ok(CowVal::Owned(best.clone_as_boxed()))
}

/// `double()`. Text, which is all that XML and forms have, keeps its digits too.
pub fn double<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    let text = content(value.as_ref()).downcast_ref::<CelString<'_>>().map(|text| text.inner().trim());
    let digits = text.map_or_else(|| digits(value.as_ref()), |text| number::parse(text).map(|it| it.to_string()));
    match (digits, text.map(str::parse::<f64>)) {
        (Some(digits), _) if digits.contains(['.', 'e', 'E']) => Ok(CowVal::owned(Decimal(digits.into()))),
        (Some(digits), _) => Ok(CowVal::owned(Decimal(format!("{digits}.0").into()))),
        (None, Some(Ok(not_finite))) => Ok(CowVal::owned(CelDouble::from(not_finite))),
        (None, None) if value.downcast_ref::<CelDouble>().is_some() => Ok(value),
        (None, Some(_)) => Err(failure("double() was given text that is not a number")),
        (None, None) => Err(not_a_number(value.as_ref())),
    }
}

/// For `int()` and `uint()`, which drop the fraction.
pub fn truncated<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    match value.downcast_ref::<Decimal>() {
        Some(_) => plain(change(vec![value], |number| number.with_scale_round(0, RoundingMode::Down))?),
        None => plain(value),
    }
}

/// For `string()`.
pub fn spelled<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    match value.downcast_ref::<Decimal>() {
        Some(decimal) => Ok(CowVal::owned(CelString::from(decimal.0.to_string()))),
        None => plain(value),
    }
}

/// For a function that compares the elements of a list: its numbers all become of one type.
pub fn comparable<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    let [value] = exactly(arguments)?;
    let one_type = |value: &(dyn Val + 'v)| match digits(value) {
        Some(digits) => Ok(Box::new(Decimal(digits.into())) as Cel<'v>),
        None => Ok(value.clone_as_boxed()),
    };
    with_scalars(value.as_ref(), one_type).map(CowVal::Owned)
}

/// The nearest number of CEL's own. A whole number is an ID as often as not, so one is refused rather than rounded.
fn plain_scalar<'v>(value: &(dyn Val + 'v)) -> Result<Cel<'v>, ExecutionError> {
    let Some(Decimal(digits)) = value.downcast_ref() else { return Ok(value.clone_as_boxed()) };
    Ok(match (digits.parse::<i64>(), digits.parse::<u64>()) {
        (Ok(signed), _) => Box::new(CelInt::from(signed)),
        (_, Ok(unsigned)) => Box::new(CelUInt::from(unsigned)),
        _ if digits.contains(['.', 'e', 'E']) => Box::new(CelDouble::from(digits.parse().unwrap_or(f64::NAN))),
        _ => return Err(failure("a whole number has over 64 bits, which this function cannot take; use string()")),
    })
}

/// For `format`: gives a list of its pattern and its list, with each number that `%s`, `%d` or `%f` shows already
/// written out. CEL would first round it to a double.
pub fn preformatted<'b, 'v>(arguments: Arguments<'b, 'v>) -> Given<'b, 'v> {
    static CLAUSE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%(?:\.([0-9]{1,2}))?(.)").expect("it is valid"));
    let [pattern, list] = exactly(arguments)?;
    let pair = content(pattern.as_ref()).downcast_ref::<CelString<'_>>().zip(list.downcast_ref::<CelList<'_>>());
    let (text, given) = pair.ok_or_else(|| mismatch("format", pattern.as_ref(), list.as_ref()))?;
    let (mut given, mut shown) = (given.inner().iter().map(AsRef::as_ref), Vec::new());
    let pattern = CLAUSE.replace_all(text.inner(), |clause: &regex::Captures<'_>| {
        let Some(value) = (&clause[2] != "%").then(|| given.next()).flatten() else { return clause[0].to_owned() };
        let places = clause.get(1).and_then(|places| places.as_str().parse().ok()).unwrap_or(6);
        let written = match (&clause[2], exact(value).ok().flatten()) {
            ("s", _) => value.downcast_ref::<Decimal>().map(|decimal| decimal.0.to_string()),
            ("d", Some(number)) if number.is_integer() => Some(number.with_scale(0).to_plain_string()),
            ("f", Some(number)) => Some(number.with_scale_round(places, RoundingMode::HalfEven).to_plain_string()),
            _ => None,
        };
        let clause = if written.is_some() { "%s" } else { &clause[0] };
        shown.push(
            written.map_or_else(|| with_scalars(value, plain_scalar), |text| Ok(Box::new(CelString::from(text)))),
        );
        clause.to_owned()
    });
    let shown: Vec<Cel<'v>> = shown.into_iter().collect::<Result<_, _>>()?;
    let both: Vec<Cel<'v>> = vec![Box::new(CelString::from(pattern.into_owned())), Box::new(CelList::from(shown))];
    Ok(CowVal::owned(CelList::from(both)))
}

/// A number as a place in a list.
pub fn index(value: &dyn Val) -> Option<usize> {
    let other = || exact(value).ok()?.filter(BigDecimal::is_integer)?.to_usize();
    small(value).map_or_else(other, |small| small.try_into().ok())
}
