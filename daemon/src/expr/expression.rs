//! One compiled expression.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, Program, extensions};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::convert::to_json;
use super::reads::{Reads, Usage};
use super::scope::{ROOTS, Scope};
use super::{suggest, types};

/// Stops a nested loop over a caller's long lists from holding a thread for minutes.
const MAX_ITERATIONS: u64 = 1_000_000;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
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

static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENV.clone());
    context.add_function("sha256", sha256).expect("CEL has no sha256 of its own");
    context
});

fn sha256(value: cel::Value) -> cel::ResolveResult {
    match value {
        cel::Value::String(text) => Ok(hex::encode(Sha256::digest(text.as_bytes())).into()),
        cel::Value::Bytes(bytes) => Ok(hex::encode(Sha256::digest(bytes.as_slice())).into()),
        _ => Err(ExecutionError::function_error("sha256", "it takes a string or bytes")),
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{setting} `{expression}` failed: {cause}")]
pub struct ExprError {
    pub setting: &'static str,
    pub expression: String,
    pub cause: String,
    missing_field: bool,
}

impl ExprError {
    pub fn new(setting: &'static str, expression: &str, cause: impl ToString) -> Self {
        Self { setting, expression: expression.to_owned(), cause: cause.to_string(), missing_field: false }
    }
}

/// A CEL expression.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Expr(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    source: String,
    program: Program,
    reads: Reads,
}

impl TryFrom<String> for Expr {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let program = ENV.compile(&source).map_err(|errors| {
            let cause = errors.errors.first().map(|first| format!(" at character {}: {}", first.pos.1, first.msg));
            format!("`{source}` is not valid CEL{}", cause.unwrap_or_default())
        })?;
        let mut usage = Usage::of(program.expression());
        check_functions(&mut usage)?;
        let mut reads = usage.reads;
        check_names(&mut reads)?;
        Ok(Self(Arc::new(Compiled { source, program, reads })))
    }
}

impl From<Expr> for String {
    fn from(expr: Expr) -> Self {
        expr.source().to_owned()
    }
}

fn check_functions(usage: &mut Usage<'_>) -> Result<(), String> {
    for &(namespace, name) in &usage.calls {
        if let Some(namespace) = namespace.filter(|space| ENV.function(&format!("{space}.{name}")).is_some()) {
            usage.reads.fields.remove(namespace);
        } else if name.starts_with(char::is_alphabetic)
            && !["sha256", "or", "orValue"].contains(&name)
            && ENV.function(name).is_none()
        {
            return Err(format!("there is no function `{name}`"));
        }
    }
    Ok(())
}

/// A misspelt field would otherwise make its condition false for ever, in silence.
fn check_names(reads: &mut Reads) -> Result<(), String> {
    reads.fields.retain(|name, _| ENV.types().find_type(name).is_none());
    for (root, reads) in &reads.fields {
        let Some((_, fields)) = ROOTS.iter().find(|(name, _)| name == root) else {
            return Err(format!(
                "there is no `{root}` (text needs quotes){}",
                suggest(root, ROOTS.map(|(name, _)| name))
            ));
        };
        let Some(fields) = fields else { continue };
        if let Some(field) = reads.fields.keys().find(|field| !fields.contains(&field.as_str())) {
            return Err(format!("`{root}` has no `{field}`{}", suggest(field, fields.iter().copied())));
        }
        let mut headers = reads.fields.get("headers").into_iter().flat_map(|headers| headers.fields.keys());
        if let Some(header) = headers.find(|header| header.contains(char::is_uppercase)) {
            return Err(format!("header names are lower case here; write `{}`", header.to_lowercase()));
        }
    }
    Ok(())
}

impl Expr {
    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn reads(&self, root: &str) -> bool {
        self.0.reads.fields.contains_key(root)
    }

    /// Whether it could be a condition, for all that its outermost part shows.
    pub fn may_be_boolean(&self) -> bool {
        types::may_be_boolean(&self.0.program.expression().expr)
    }

    /// Whether it names such a field, at any depth.
    pub fn reads_a_field(&self, is_wanted: &impl Fn(&str) -> bool) -> bool {
        self.0.reads.any_name(is_wanted)
    }

    /// The names read under `root.field`, such as the route parameters under `request.params`.
    pub fn names_under(&self, root: &str, field: &str) -> impl Iterator<Item = &str> {
        let reads = self.0.reads.fields.get(root).and_then(|root| root.fields.get(field));
        reads.into_iter().flat_map(|reads| reads.fields.keys()).map(String::as_str)
    }

    /// `setting` names the expression in an error.
    pub fn value(&self, setting: &'static str, scope: &Scope<'_>) -> Result<Value, ExprError> {
        to_json(&self.run(setting, scope)?).map_err(|cause| ExprError::new(setting, self.source(), cause))
    }

    /// A condition: false if it fails on a missing field.
    pub fn holds(&self, setting: &'static str, scope: &Scope<'_>) -> Result<bool, ExprError> {
        match self.run(setting, scope) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(other) => Err(ExprError::new(
                setting,
                self.source(),
                format!("its value is of type {}, not true or false", other.type_of()),
            )),
            Err(error) if error.missing_field => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// A string as it is, and anything else as JSON.
    pub fn text(&self, setting: &'static str, scope: &Scope<'_>) -> Result<String, ExprError> {
        match self.value(setting, scope)? {
            Value::String(text) => Ok(text),
            Value::Null => Err(ExprError::new(setting, self.source(), "it gives null")),
            other => Ok(other.to_string()),
        }
    }

    fn run(&self, setting: &'static str, scope: &Scope<'_>) -> Result<cel::Value, ExprError> {
        let mut context = FUNCTIONS.new_inner_scope();
        for (root, reads) in &self.0.reads.fields {
            let value = scope.bind(root, reads).map_err(|cause| ExprError::new(setting, self.source(), cause))?;
            context.add_variable_as_val(root, value);
        }
        self.0.program.execute(&context).map_err(|cause| ExprError {
            missing_field: matches!(cause, ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)),
            ..ExprError::new(setting, self.source(), without_values(&cause))
        })
    }
}

/// CEL's own messages quote their operands, which may be fields that are never to be shown.
fn without_values(error: &ExecutionError) -> String {
    use ExecutionError as Cel;
    match error {
        Cel::UnsupportedBinaryOperator(operator, a, b) => {
            format!("cannot {operator} {} and {}", a.type_of(), b.type_of())
        }
        Cel::ValuesNotComparable(a, b) => format!("cannot compare {} with {}", a.type_of(), b.type_of()),
        Cel::DivisionByZero(_) | Cel::RemainderByZero(_) => "division by zero".into(),
        Cel::Overflow(operator, ..) => format!("{operator} overflows"),
        Cel::IndexOutOfBounds(_) => "the index is out of bounds".into(),
        Cel::DuplicateKey(_) => "a map has the same key twice".into(),
        Cel::NoSuchKey(_)
        | Cel::NoSuchOverload(_)
        | Cel::UndeclaredReference(_)
        | Cel::InvalidArgumentCount { .. }
        | Cel::UnexpectedType { .. }
        | Cel::FunctionError { .. }
        | Cel::IterationBudgetExceeded { .. } => error.to_string(),
        _ => "a value is of the wrong type".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Message, Minter, Request};

    fn with_body<T>(body: &'static str, source: &str, run: impl Fn(&Expr, &Scope<'_>) -> T) -> T {
        let request = Request { message: Message::typed("application/json", body), ..Request::default() }.at("/?q=1");
        run(&Expr::try_from(source.to_owned()).unwrap(), &Scope::new(&request, Minter::new(0, 0).mint(0)))
    }

    #[test]
    fn values() {
        let body = r#"{"n": 2, "big": 18446744073709551615, "rows": [{"a": 1}, {"a": 5}], "s": "Ab"}"#;
        for (source, value) in [
            ("request.data.n + 1", json!(3)),
            ("request.data.big", json!(u64::MAX)),
            ("request.data.rows.filter(r, r.a > request.data.n).map(r, r.a)", json!([5])),
            ("request.data.?none.orValue(request.query.q)", json!("1")),
            ("request.headers['content-type']", json!("application/json")),
            ("math.abs(-1) + size(request.data)", json!(5)),
            ("request.data.s.lowerAscii()", json!("ab")),
            ("type(request.data.n) == int && has(request.data.n) && !has(request.caller)", json!(true)),
            ("sha256('').substring(0, 8)", json!("e3b0c442")),
        ] {
            assert_eq!(with_body(body, source, |expr, scope| expr.value("set", scope)), Ok(value), "{source}");
        }
    }

    #[test]
    fn a_missing_field_is_false_and_any_other_failure_is_named() {
        let holds = |body, source| with_body(body, source, |expr, scope| expr.holds("when", scope));
        for source in ["request.data.a.b > 1", "result.status == 1", "request.data.l[3] == 1", "clipboard.x"] {
            assert_eq!(holds(r#"{"a": null, "l": []}"#, source), Ok(false), "{source}");
        }
        assert_eq!(holds("{", "request.method == 'GET'"), Ok(true));
        let error = holds("{", "request.data.a == 1").unwrap_err().to_string();
        assert!(error.starts_with("when `request.data.a == 1` failed: the body is not valid JSON"), "{error}");
        assert!(holds(r#"{"a": "x"}"#, "request.data.a > 1").is_err());
    }

    #[test]
    fn a_failure_quotes_no_value() {
        for source in ["V + 1", "V > 1", "-V", "[1][V]", "int(V)", "double(V)", "timestamp(V)", "{V: 1, V: 2}"] {
            let source = source.replace('V', "request.data.ssn");
            let failed = with_body(r#"{"ssn": "078-05"}"#, &source, |expr, scope| expr.value("set", scope));
            assert!(!failed.clone().unwrap_err().to_string().contains("078"), "{failed:?}");
        }
    }

    #[test]
    fn what_can_never_be_a_condition_is_known() {
        let never = "'yes'; 1; null; [true]; {'a': true}; request; error; result.status; item.id; result.status + 1; \
            -request.data.n; request.data.?a; size(request.data); request.text.size(); sha256(request.text); \
            int(request.text); request.data.map(e, true); request.data.a ? 1 : 'no'";
        let maybe = "true; request.data; result.data.locked; clipboard.x; request.data[0]; has(result.fault); \
            !request.data.a; result.status in [409]; result.status + 1 > 2; request.text.contains('a'); \
            request.data.?a.orValue(false); request.data.?a.value(); request.data.?a.hasValue(); dyn(true); \
            bool(request.query.a); request.data.exists(e, e); request.data.exists_one(e, e); sets.contains([1], [1]); \
            math.isNaN(1.0); cel.bind(a, [1], a[0] == 1); cel.bind(a, true, a); request.data.a ? 1 : true";
        for (sources, expected) in [(never, false), (maybe, true)] {
            for source in sources.split("; ") {
                assert_eq!(Expr::try_from(source.to_owned()).unwrap().may_be_boolean(), expected, "{source}");
            }
        }
    }

    #[test]
    fn mistakes_are_found_at_load() {
        for (source, cause) in [
            ("reqest.path", "did you mean `request`"),
            ("request.param.n", "did you mean `params`"),
            ("request.headers['X-A']", "write `x-a`"),
            ("lenght(request.text)", "no function `lenght`"),
            ("1 +", "not valid CEL"),
        ] {
            let error = Expr::try_from(source.to_owned()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
