//! One compiled expression.

use std::sync::Arc;

use cel::{ExecutionError, IdedExpr};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::functions::{ENV, FUNCTIONS};
use super::reads::{Reads, Usage};
use super::rewrite::{Rewritten, rewrite};
use super::scope::{ROOTS, Scope, reads_body};
use super::{suggest, types};
use crate::model::{Name, json};
use crate::offload;

/// What a condition comes to.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Made(bool),
    /// It needs a field that is missing. The error names the field.
    Undecided(ExprError),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{setting} `{expression}` failed: {cause}")]
pub struct ExprError {
    pub setting: &'static str,
    pub expression: String,
    pub cause: String,
    /// The path of the field whose absence is the cause.
    missing: Option<Arc<String>>,
}

impl ExprError {
    pub fn new(setting: &'static str, expression: &str, cause: impl ToString) -> Self {
        Self { setting, expression: expression.to_owned(), cause: cause.to_string(), missing: None }
    }
}

/// A CEL expression.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Expr(Arc<Compiled>);

struct Compiled {
    source: String,
    as_written: IdedExpr,
    rewritten: Rewritten,
    reads: Reads,
    cheap_bytes: usize,
}

impl std::fmt::Debug for Compiled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(f)
    }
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
        let (cheap_bytes, mut reads) = (cheap_bytes(&usage), usage.reads);
        check_names(&mut reads)?;
        let (as_written, rewritten) = (program.expression().clone(), rewrite(&program, &source));
        Ok(Self(Arc::new(Compiled { source, as_written, rewritten, reads, cheap_bytes })))
    }
}

impl From<Expr> for String {
    fn from(expr: Expr) -> Self {
        expr.source().to_owned()
    }
}

/// Returns how much input an expression can read in about a millisecond, at worst.
fn cheap_bytes(usage: &Usage<'_>) -> usize {
    const QUADRATIC: [&str; 4] = ["distinct", "equivalent", "intersects", "range"];
    let is_quadratic =
        |(namespace, name): &(Option<&str>, &str)| *namespace == Some("sets") || QUADRATIC.contains(name);
    match usage.loop_depth + 2 * usize::from(usage.calls.iter().any(is_quadratic)) {
        0 => offload::CHEAP_BYTES,
        1 => offload::CHEAP_BYTES / 2,
        2 => 512,
        _ => 0,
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
        let Some((_, fields)) = ROOTS.iter().find(|(name, _)| *name == root.as_str()) else {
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

    /// With more input than this, it is run away from the serving threads.
    pub fn cheap_bytes(&self) -> usize {
        self.0.cheap_bytes
    }

    /// Whether it could be a condition, for all that its outermost part shows.
    pub fn may_be_boolean(&self) -> bool {
        types::may_be_boolean(&self.0.as_written.expr)
    }

    /// Whether it names such a field, at any depth.
    pub fn reads_a_field(&self, is_wanted: &impl Fn(&str) -> bool) -> bool {
        self.0.reads.any_name(is_wanted)
    }

    /// The names read under `root.field`, such as the route parameters under `request.params`.
    pub fn names_under(&self, root: &str, field: &str) -> impl Iterator<Item = &str> {
        let reads = self.0.reads.fields.get(root).and_then(|root| root.fields.get(field));
        reads.into_iter().flat_map(|reads| reads.fields.keys()).map(Name::as_str)
    }

    /// The names that it reads on the clipboard.
    pub fn clipboard_names(&self) -> impl Iterator<Item = &str> {
        self.0.reads.fields.get("clipboard").into_iter().flat_map(|root| root.fields.keys()).map(Name::as_str)
    }

    /// Whether it reads the body of `request` or `result`.
    pub fn reads_body_of(&self, root: &str) -> bool {
        self.0.reads.fields.get(root).is_some_and(reads_body)
    }

    /// The fields without which it cannot be decided, such as `result.data.score`.
    pub fn needs(&self) -> impl Iterator<Item = &str> {
        self.0.rewritten.needs.iter().map(String::as_str)
    }

    /// Whether it compares something that is always text with a number. `data_is_text` if all of `request.data` is.
    pub fn compares_text_with_number(&self, data_is_text: bool) -> bool {
        types::compares_text_with_number(&self.0.as_written, data_is_text)
    }

    /// Whether it is nothing but this route parameter.
    pub fn is_parameter(&self, name: &str) -> bool {
        types::path(&self.0.as_written.expr).is_some_and(|path| path == ["request", "params", name])
    }

    /// Its value as JSON text. `setting` names the expression in an error.
    pub fn json(&self, setting: &'static str, scope: &Scope<'_>) -> Result<String, ExprError> {
        match self.run(&self.0.rewritten.as_value, setting, scope)? {
            cel::Value::String(json) => Ok(Arc::unwrap_or_clone(json)),
            _ => Err(ExprError::new(setting, self.source(), "it gives no JSON")),
        }
    }

    pub fn value(&self, setting: &'static str, scope: &Scope<'_>) -> Result<Value, ExprError> {
        let unfit =
            |cause: crate::model::Unreadable| ExprError::new(setting, self.source(), format!("its value {}", cause.0));
        json::to_value(self.json(setting, scope)?).map_err(unfit)
    }

    /// A string as it is, and anything else as JSON.
    pub fn text(&self, setting: &'static str, scope: &Scope<'_>) -> Result<String, ExprError> {
        match self.json(setting, scope)? {
            json if json == "null" => Err(ExprError::new(setting, self.source(), "it gives null")),
            json if json.starts_with('"') => Ok(serde_json::from_str(&json).unwrap_or(json)),
            json => Ok(json),
        }
    }

    /// A condition that is false if it cannot be decided.
    pub fn holds(&self, setting: &'static str, scope: &Scope<'_>) -> Result<bool, ExprError> {
        Ok(self.decide(setting, scope)? == Decision::Made(true))
    }

    pub fn decide(&self, setting: &'static str, scope: &Scope<'_>) -> Result<Decision, ExprError> {
        let scope = Scope { is_for_condition: true, ..*scope };
        match self.run(&self.0.rewritten.as_condition, setting, &scope) {
            Ok(cel::Value::Bool(holds)) => Ok(Decision::Made(holds)),
            Ok(_) => Err(ExprError::new(setting, self.source(), "its value is not true or false")),
            Err(error) => match &error.missing {
                Some(path) if scope.is_known_to_be_absent(path) => Ok(Decision::Made(false)),
                Some(_) => Ok(Decision::Undecided(error)),
                None => Err(error),
            },
        }
    }

    fn run(&self, expr: &IdedExpr, setting: &'static str, scope: &Scope<'_>) -> Result<cel::Value, ExprError> {
        let weight = self.0.reads.fields.iter().map(|(root, reads)| scope.weight(root, reads, self.0.cheap_bytes));
        offload::compute(weight.sum::<usize>() > self.0.cheap_bytes, || self.resolve(expr, setting, scope))
    }

    fn resolve(&self, expr: &IdedExpr, setting: &'static str, scope: &Scope<'_>) -> Result<cel::Value, ExprError> {
        let mut context = FUNCTIONS.new_inner_scope();
        for (root, reads) in &self.0.reads.fields {
            let value = scope.bind(root, reads).map_err(|cause| ExprError::new(setting, self.source(), cause))?;
            context.add_variable_as_val(root.as_str(), value);
        }
        context.resolve(expr).map_err(|cause| ExprError {
            missing: if let ExecutionError::NoSuchKey(path) = &cause { Some(path.clone()) } else { None },
            ..ExprError::new(setting, self.source(), without_values(&cause))
        })
    }
}

/// CEL's own messages quote their operands, which may be fields that are never to be shown.
fn without_values(error: &ExecutionError) -> String {
    use ExecutionError as Cel;
    match error {
        Cel::InternalError(in_our_words) => in_our_words.clone(),
        Cel::NoSuchKey(path) => format!("there is no {path}"),
        Cel::Overflow(operator, ..) => format!("{operator} overflows"),
        Cel::DuplicateKey(_) => "a map has the same key twice".into(),
        Cel::NoSuchOverload(_)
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
    fn a_missing_field_equals_nothing_and_any_other_use_is_undecided() {
        let decide = |source: &str| {
            let source = source.replace('$', "request.data");
            with_body(r#"{"a": null, "l": [{}, 1], "s": "x"}"#, &source, |expr, scope| expr.decide("when", scope))
        };
        let holding = "$.x != 1; !$.x; !$.a; !has($.x.y); !($.x == $.y); !($.x in [1]); $.l[3] != 1; $.s.x != 1; \
            $.l.all(e, e.ok != true); !$.l.exists(e, e.ok); $.x == null; $.a == null; $.s != null; $.x > 1 || true; \
            $.l.filter(e, e.x == 1) == []; ($.x ? 1 : 2) == 2; $.x.?y.orValue(1) == 1";
        for source in holding.split("; ") {
            assert_eq!(decide(source), Ok(Decision::Made(true)), "{source}");
        }
        for source in
            ["$.x", "$.x != null", "result.status > 1", "result.fault.reason.contains('a')", "clipboard.x.y > 1"]
        {
            assert_eq!(decide(source), Ok(Decision::Made(false)), "{source}");
        }
        for source in
            ["$.a.x > 1", "!($.a.x > 1)", "$.a.x.contains('a')", "size($.a.x) == 0", "$.a.x.all(e, e)", "1 in $.a.x"]
        {
            let Ok(Decision::Undecided(error)) = decide(source) else { panic!("{source}") };
            assert_eq!(error.cause, "there is no request.data.a.x");
        }
    }

    #[test]
    fn any_other_failure_of_a_condition_is_named() {
        let holds = |body, source| with_body(body, source, |expr, scope| expr.holds("when", scope));
        assert_eq!(holds("{", "request.method == 'GET'"), Ok(true));
        let error = holds("{", "request.data.a == 1").unwrap_err().to_string();
        assert!(error.starts_with("when `request.data.a == 1` failed: the body is not valid JSON"), "{error}");
        assert!(holds(r#"{"a": "x"}"#, "request.data.a > 1").is_err());
    }

    #[test]
    fn numbers_keep_their_digits_and_arithmetic_is_decimal() {
        let body = r#"{"p": 19.99, "n": 900, "m": 1e3, "t": 10.50, "big": 99999999999999.99, "id": 89445001021983048261,
            "s": "0019.90", "l": [2.50, 1, 1e1, 1.0]}"#;
        for (source, json) in [
            ("[$.t, $.m, $.big, $.id]", "[10.50,1e3,99999999999999.99,89445001021983048261]"),
            ("[$.p * 100, $.n / $.m, 900 / 1000, 0.1 + 0.2, $.t % 4, -$.p]", "[1999,0.9,0.9,0.3,2.5,-19.99]"),
            ("[$.id + 1, 9223372036854775807 + 1, 2u * 3]", "[89445001021983048262,9223372036854775808,6]"),
            ("1 / 3", "0.3333333333333333333333333333333333"),
            (
                "[$.big == 99999999999999.99, $.big == 99999999999999.98, $.m == 1000, 1 < $.p]",
                "[true,false,true,true]",
            ),
            ("[10 in $.l, $.l == [2.5, 1, 10, 1], {'a': 1000} == {'a': $.m}]", "[true,true,true]"),
            ("[string($.t), string($.id), int($.p), double($.s) * 100]", r#"["10.50","89445001021983048261",19,1990]"#),
            ("[math.round($.t), math.floor(-$.p), math.greatest($.l), math.least($.n, $.p)]", "[11,-20,1e1,19.99]"),
            ("[$.l.sort(), $.l.distinct(), $.l.sortBy(e, -e)]", "[[1,1.0,2.50,1e1],[2.50,1,1e1],[1e1,2.50,1,1.0]]"),
            (
                "[sets.contains($.l, [10]), $.l[$.m / 1000], type($.p) == double, math.sqrt($.m / 40)]",
                "[true,1,true,5.0]",
            ),
            (
                "'%.2f %d%% %s %s'.format([$.big, $.id, $.t, 'a'])",
                r#""99999999999999.99 89445001021983048261% 10.50 a""#,
            ),
        ] {
            let given = with_body(body, &source.replace('$', "request.data"), |expr, scope| expr.json("json", scope));
            assert_eq!(given.as_deref(), Ok(json), "{source}");
        }
        let huge = with_body("[1e999999999]", "request.data[0] + 1", |expr, scope| expr.json("json", scope));
        assert!(huge.unwrap_err().cause.contains("400 digits"));
    }

    #[test]
    fn one_xml_element_is_a_list_of_one_and_has_its_attributes() {
        let xml = r#"<o id="7"><Line n="1"><Sku>a</Sku><Sum unit="EUR">2.50</Sum></Line><Tag>new</Tag><Note>&nbsp;</Note></o>"#;
        let request = Request { message: Message::typed("text/xml", xml), ..Request::default() };
        let reply =
            crate::model::Reply::new(http::StatusCode::OK, Message::typed("text/xml", xml.replace("&nbsp;", "")));
        let clipboard = json!({ "saved": crate::expr::reply_document(&reply) });
        let scope = Scope { clipboard: clipboard.as_object(), ..Scope::new(&request, Minter::new(0, 0).mint(0)) };
        for (source, json) in [
            ("[size($.Line), $.Line[0].Sku, $.Line.Sku, $.Line.map(l, l.Sku)]", r#"[1,"a","a",["a"]]"#),
            ("[$.Tag.map(t, t), $.Tag[0], 'new' in $.Tag, size($.Tag)]", r#"[["new"],"new",true,3]"#),
            ("[$['@id'], $.Line.Sum['@unit'], $.Line.Sum, double($.Line.Sum) * 2]", r#"["7","EUR","2.50",5]"#),
            ("$.Line.filter(l, l.Sum == '2.50').map(l, l['@n'] + l.Sum.trim())", r#"["12.50"]"#),
            ("$.Line", r#"{"Sku":"a","Sum":"2.50"}"#),
        ] {
            for data in ["request.data", "clipboard.saved.data"] {
                let expr = Expr::try_from(source.replace('$', data)).unwrap();
                assert_eq!(expr.json("json", &scope).as_deref(), Ok(json), "{}", expr.source());
            }
        }
        let flawed = Expr::try_from("request.data.Note".to_owned()).unwrap().json("json", &scope);
        assert!(flawed.unwrap_err().cause.contains("nbsp"));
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
