//! The functions that expressions run with: CEL's, `sha256`, and those that `rewrite` puts in.
//!
//! The names of the last start with `@`, so that no expression can be written with them.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use bigdecimal::RoundingMode;
use cel::common::types::CelString;
use cel::common::value::CowVal;
use cel::{Context, Env, ExecutionError, FunctionContext, extensions};
use sha2::{Digest, Sha256};

use super::convert;
use super::fields::{self, IfMissing};
use super::numbers::{self, Operation, plain};
use super::values::{Arguments, Given, exactly};

/// Stops a nested loop over a caller's long lists from holding a thread for minutes.
const MAX_ITERATIONS: u64 = 1_000_000;

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.set_options(cel::RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    let libraries = [
        extensions::bindings,
        extensions::encoders,
        extensions::lists,
        extensions::math,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
    ];
    for library in libraries {
        env.add_extension(library).expect("CEL's own libraries do not clash");
    }
    Arc::new(env)
});

type Own = for<'b, 'v> fn(Arguments<'b, 'v>) -> Given<'b, 'v>;
type Boxed = Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Given<'b, 'v> + Send + Sync>;

const OWN: &[(&str, Own)] = &[
    ("@get", |given| fields::look_up(&given, IfMissing::Fail)),
    ("@find", |given| fields::look_up(&given, IfMissing::Mark)),
    ("@optional", |given| fields::look_up(&given, IfMissing::None)),
    ("@has", fields::has),
    ("@is_null", fields::is_null),
    ("@flag", fields::flag),
    ("@size", fields::size),
    ("@range", |given| fields::loop_range(given, false)),
    ("@records", |given| fields::loop_range(given, true)),
    ("@equals", fields::equals),
    ("@is_among", fields::is_among),
    ("@less", |given| fields::is_ordered(given, Ordering::is_lt)),
    ("@at_most", |given| fields::is_ordered(given, Ordering::is_le)),
    ("@greater", |given| fields::is_ordered(given, Ordering::is_gt)),
    ("@at_least", |given| fields::is_ordered(given, Ordering::is_ge)),
    ("@add", |given| Operation::Add.apply(given)),
    ("@subtract", |given| Operation::Subtract.apply(given)),
    ("@multiply", |given| Operation::Multiply.apply(given)),
    ("@divide", |given| Operation::Divide.apply(given)),
    ("@remainder", |given| Operation::Remainder.apply(given)),
    ("@negate", numbers::negate),
    ("@abs", |given| numbers::change(given, |number| number.abs())),
    ("@round", |given| numbers::change(given, |number| number.with_scale_round(0, RoundingMode::HalfUp))),
    ("@floor", |given| numbers::change(given, |number| number.with_scale_round(0, RoundingMode::Floor))),
    ("@ceil", |given| numbers::change(given, |number| number.with_scale_round(0, RoundingMode::Ceiling))),
    ("@trunc", |given| numbers::change(given, |number| number.with_scale_round(0, RoundingMode::Down))),
    ("@greatest", |given| numbers::extreme(&given, Ordering::Greater)),
    ("@least", |given| numbers::extreme(&given, Ordering::Less)),
    ("@double", numbers::double),
    ("@truncated", numbers::truncated),
    ("@spelled", numbers::spelled),
    ("@comparable", numbers::comparable),
    ("@preformatted", numbers::preformatted),
    ("@matches", super::patterns::matches),
    ("@plain", |given| exactly(given).and_then(|[value]| plain(value))),
    ("@json", |given| exactly(given).and_then(|[value]| json(&value))),
];

pub static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    context.add_function("sha256", sha256).expect("CEL has no sha256 of its own");
    for (name, own) in OWN {
        let function: Boxed = Box::new(|call| own(std::mem::take(&mut call.args)));
        context.add_function(name, function).expect("CEL has no function of such a name");
    }
    context
});

fn json<'b, 'v>(value: &CowVal<'_, '_>) -> Given<'b, 'v> {
    let mut text = Vec::new();
    convert::write_json(value.as_ref(), &mut text)?;
    Ok(CowVal::owned(CelString::from(String::from_utf8(text).unwrap_or_default())))
}

fn sha256(value: cel::Value) -> cel::ResolveResult {
    match value {
        cel::Value::String(text) => Ok(hex::encode(Sha256::digest(text.as_bytes())).into()),
        cel::Value::Bytes(bytes) => Ok(hex::encode(Sha256::digest(bytes.as_slice())).into()),
        _ => Err(ExecutionError::function_error("sha256", "it takes a string or bytes")),
    }
}
