//! From an expression as it was written to the one that is run.
//!
//! CEL fails on a missing field, divides whole numbers as whole numbers, and rounds the others to binary. So each
//! look-up, comparison and sum becomes a call of one of `functions`, which do not.

use std::sync::LazyLock;

use cel::Program;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use regex::Regex;

use super::functions::ENV;
use crate::model::number;

/// What the `transformMap` macros build their maps with.
const MAP_INSERT: &str = "cel.@mapInsert";

/// Operators and functions of CEL's, and ours that take their place.
const REPLACED: [(&str, &str); 20] = [
    (operators::LESS, "@less"),
    (operators::LESS_EQUALS, "@at_most"),
    (operators::GREATER, "@greater"),
    (operators::GREATER_EQUALS, "@at_least"),
    (operators::ADD, "@add"),
    (operators::SUBSTRACT, "@subtract"),
    (operators::MULTIPLY, "@multiply"),
    (operators::DIVIDE, "@divide"),
    (operators::MODULO, "@remainder"),
    (operators::NEGATE, "@negate"),
    ("size", "@size"),
    ("double", "@double"),
    ("matches", "@matches"),
    ("math.abs", "@abs"),
    ("math.round", "@round"),
    ("math.floor", "@floor"),
    ("math.ceil", "@ceil"),
    ("math.trunc", "@trunc"),
    ("math.@max", "@greatest"),
    ("math.@min", "@least"),
];

/// What prepares the arguments of a function of CEL's. `None` for one that only moves values about.
fn preparation(function: &str) -> Option<&'static str> {
    match function {
        "string" => Some("@spelled"),
        "int" | "uint" => Some("@truncated"),
        "sort" | "distinct" | "sets.contains" | "sets.equivalent" | "sets.intersects" => Some("@comparable"),
        "dyn"
        | "slice"
        | "flatten"
        | "or"
        | "orValue"
        | "value"
        | "hasValue"
        | "optional.of"
        | "optional.ofNonZeroValue"
        | operators::NOT_STRICTLY_FALSE
        | operators::ADD => None,
        _ => Some("@plain"),
    }
}

pub struct Rewritten {
    /// It gives its value as JSON text.
    pub as_value: IdedExpr,
    /// It gives its value as it is, but a missing field is false.
    pub as_condition: IdedExpr,
    /// The paths that it cannot do without, such as `result.data.score`, but for those that it tests with `has`.
    pub needs: Vec<String>,
}

pub fn rewrite(program: &Program, source: &str) -> Rewritten {
    let expr = program.expression();
    let mut rewriter = Rewriter { program, source, needs: Vec::new(), tested: Vec::new(), records: Vec::new() };
    let as_value = call("@json", [rewriter.value(expr.clone())]);
    rewriter.needs.clear();
    let as_condition = call("@plain", [rewriter.condition(expr.clone())]);
    let Rewriter { mut needs, tested, .. } = rewriter;
    needs.retain(|path| !tested.contains(path));
    Rewritten { as_value, as_condition, needs }
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(function: &str, args: impl IntoIterator<Item = IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.into(), target: None, args: args.into_iter().collect() }))
}

fn text(text: String) -> IdedExpr {
    node(Expr::Literal(LiteralValue::String(text.into())))
}

fn prepared(by: Option<&str>, value: IdedExpr) -> IdedExpr {
    match by.filter(|_| !matches!(value.expr, Expr::Literal(_))) {
        Some(function) => call(function, [value]),
        None => value,
    }
}

/// A chain such as `a.b['c'][0].?d`.
struct Path {
    root: IdedExpr,
    keys: Vec<IdedExpr>,
    is_optional: bool,
}

impl Path {
    /// It has no keys if the expression is not a look-up.
    fn of(expr: IdedExpr) -> Self {
        const LOOKUPS: [&str; 3] = [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT];
        let (operand, key, is_optional) = match expr.expr {
            Expr::Select(select) if !select.test => (*select.operand, text(select.field), false),
            Expr::Call(mut lookup) if LOOKUPS.contains(&lookup.func_name.as_str()) && lookup.args.len() == 2 => {
                (lookup.args.remove(0), lookup.args.remove(0), lookup.func_name != operators::INDEX)
            }
            other => return Self { root: IdedExpr { id: expr.id, expr: other }, keys: Vec::new(), is_optional: false },
        };
        let mut path = Self::of(operand);
        path.keys.push(key);
        Self { is_optional: path.is_optional || is_optional, ..path }
    }

    /// For an error. A key that is worked out is not shown, because it may be a secret.
    fn written(&self) -> String {
        let root = if let Expr::Ident(name) = &self.root.expr { name } else { "(…)" };
        self.keys.iter().fold(root.to_owned(), |path, key| match &key.expr {
            Expr::Literal(LiteralValue::String(name)) => format!("{path}.{}", name.inner()),
            Expr::Literal(LiteralValue::Int(index)) => format!("{path}[{}]", index.inner()),
            _ => path + "[…]",
        })
    }
}

struct Rewriter<'a> {
    program: &'a Program,
    source: &'a str,
    needs: Vec<String>,
    tested: Vec<String>,
    /// The variables that fields have been looked up in.
    records: Vec<String>,
}

impl Rewriter<'_> {
    fn value(&mut self, expr: IdedExpr) -> IdedExpr {
        self.look_up(Path::of(expr), "@get")
    }

    /// A value whose user can do without it, if it is a missing field.
    fn operand(&mut self, expr: IdedExpr) -> IdedExpr {
        self.look_up(Path::of(expr), "@find")
    }

    fn condition(&mut self, expr: IdedExpr) -> IdedExpr {
        let path = Path::of(expr);
        prepared((!path.keys.is_empty()).then_some("@flag"), self.look_up(path, "@find"))
    }

    fn look_up(&mut self, path: Path, function: &str) -> IdedExpr {
        let Some(first) = path.keys.first() else { return self.other(path.root) };
        if let (Expr::Ident(name), Expr::Literal(LiteralValue::String(_))) = (&path.root.expr, &first.expr) {
            self.records.push(name.clone());
        }
        let (function, written) = (if path.is_optional { "@optional" } else { function }, path.written());
        if function == "@get" {
            self.needs.push(written.clone());
        }
        let parts: Vec<_> = [path.root].into_iter().chain(path.keys).map(|part| self.value(part)).collect();
        call(function, [text(written)].into_iter().chain(parts))
    }

    /// Anything but a look-up.
    fn other(&mut self, IdedExpr { id, mut expr }: IdedExpr) -> IdedExpr {
        match expr {
            Expr::Select(test) => {
                let mut path = Path { is_optional: false, ..Path::of(*test.operand) };
                path.keys.push(text(test.field));
                self.tested.push(path.written());
                return call("@has", [self.look_up(path, "@find")]);
            }
            Expr::Call(called) => return self.call(called),
            Expr::Comprehension(ref mut each) => self.comprehension(each),
            Expr::List(ref mut list) => list.elements.iter_mut().for_each(|element| self.replace(element)),
            Expr::Map(ref mut map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(pair) = &mut entry.expr {
                        pair.key = prepared(Some("@plain"), self.value(std::mem::take(&mut pair.key)));
                        self.replace(&mut pair.value);
                    }
                }
            }
            Expr::Literal(LiteralValue::Double(double)) => {
                if let Some(digits) = self.lost_digits(id, *double.inner()) {
                    return call("@double", [text(digits)]);
                }
            }
            _ => {}
        }
        node(expr)
    }

    /// A literal as it was written, if CEL's parser has rounded it.
    fn lost_digits(&self, id: u64, parsed: f64) -> Option<String> {
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]*\.[0-9]+").expect("it is valid"));
        let (start, _) = self.program.source_info().offset_for(id)?;
        let written = NUMBER.find(self.source.get(start as usize..)?)?.as_str();
        let is_rounded =
            written.parse() == Ok(parsed.abs()) && number::exact(written) != number::exact(&parsed.abs().to_string());
        is_rounded.then(|| format!("{}{written}", if parsed < 0.0 { "-" } else { "" }))
    }

    fn replace(&mut self, expr: &mut IdedExpr) {
        *expr = self.value(std::mem::take(expr));
    }

    fn comprehension(&mut self, each: &mut ComprehensionExpr) {
        self.replace(&mut each.iter_range);
        self.replace(&mut each.accu_init);
        let outside = self.records.len();
        [&mut each.loop_cond, &mut each.loop_step, &mut each.result].into_iter().for_each(|part| self.replace(part));
        let reads_fields = each.iter_var2.is_none() && self.records[outside..].contains(&each.iter_var);
        each.iter_range =
            call(if reads_fields { "@records" } else { "@range" }, [std::mem::take(&mut each.iter_range)]);
    }

    fn call(&mut self, CallExpr { mut func_name, mut target, args }: CallExpr) -> IdedExpr {
        if let Some(Expr::Ident(namespace)) = target.as_deref().map(|target| &target.expr)
            && ENV.function(&format!("{namespace}.{func_name}")).is_some()
        {
            (func_name, target) = (format!("{namespace}.{func_name}"), None);
        }
        let is_method = target.is_some();
        let mut operands: Vec<_> = target.map(|target| *target).into_iter().chain(args).collect();
        if let Some(logic) = self.logic(&func_name, &mut operands) {
            return logic;
        }
        // CEL adds to the list that a macro is building in place, but only if it sees its own operator.
        let builds =
            matches!(operands.first(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if name.starts_with('@'));
        let operands: Vec<_> = operands.into_iter().map(|operand| self.value(operand)).collect();
        if let Some((_, own)) = REPLACED.iter().find(|(name, _)| *name == func_name && !builds) {
            return call(own, operands);
        } else if func_name == "format" && is_method {
            return formatted(operands);
        }
        let count = operands.len();
        let mut operands = operands.into_iter().enumerate().map(|(at, operand)| match (func_name.as_str(), at) {
            ("@sortByAssociatedKeys", 1) => prepared(Some("@comparable"), operand),
            (MAP_INSERT, 1) if count == 3 => prepared(Some("@plain"), operand),
            ("@sortByAssociatedKeys" | MAP_INSERT | "reverse", _) => operand,
            (function, _) => prepared(preparation(function), operand),
        });
        let target = is_method.then(|| operands.next()).flatten().map(Box::new);
        let args = operands.collect();
        node(Expr::Call(CallExpr { func_name, target, args }))
    }

    /// The operators that can do without a missing field. For any other, it leaves the operands as they are.
    fn logic(&mut self, operator: &str, operands: &mut Vec<IdedExpr>) -> Option<IdedExpr> {
        let is_null = |operand: &IdedExpr| operand.expr == Expr::Literal(LiteralValue::Null);
        Some(match operator {
            operators::NOT_EQUALS => call(operators::LOGICAL_NOT, self.logic(operators::EQUALS, operands)),
            operators::EQUALS => match operands.iter().position(is_null) {
                Some(at) => {
                    let path = Path::of(operands.remove(1 - at));
                    self.tested.push(path.written());
                    call("@is_null", [self.look_up(path, "@find")])
                }
                None => call("@equals", operands.drain(..).map(|operand| self.operand(operand))),
            },
            operators::IN => call("@is_among", [self.operand(operands.remove(0)), self.value(operands.remove(0))]),
            operators::LOGICAL_NOT | operators::LOGICAL_AND | operators::LOGICAL_OR => {
                call(operator, operands.drain(..).map(|operand| self.condition(operand)))
            }
            operators::CONDITIONAL => {
                let test = self.condition(operands.remove(0));
                call(operator, [test].into_iter().chain(operands.drain(..).map(|branch| self.value(branch))))
            }
            _ => return None,
        })
    }
}

/// `cel.bind(both, @preformatted(pattern, list), both[0].format(both[1]))`.
fn formatted(operands: Vec<IdedExpr>) -> IdedExpr {
    const BOTH: &str = "@both";
    let half = |at: i64| {
        call(operators::INDEX, [Expr::Ident(BOTH.into()), Expr::Literal(LiteralValue::Int(at.into()))].map(node))
    };
    let result = CallExpr { func_name: "format".into(), target: Some(Box::new(half(0))), args: vec![half(1)] };
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(Default::default())),
        accu_var: BOTH.into(),
        accu_init: call("@preformatted", operands),
        result: node(Expr::Call(result)),
        ..ComprehensionExpr::default()
    })))
}
