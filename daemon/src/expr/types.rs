//! What can be told of an expression's type without running it.

use cel::common::ast::{Expr, IdedExpr, LiteralValue, operators};

use super::scope::ROOTS;

/// Operators and functions that give something else, whatever they are given.
const NEVER_BOOLEAN: [&str; 18] = [
    operators::ADD,
    operators::SUBSTRACT,
    operators::MULTIPLY,
    operators::DIVIDE,
    operators::MODULO,
    operators::NEGATE,
    operators::OPT_SELECT,
    operators::OPT_INDEX,
    "bytes",
    "double",
    "duration",
    "int",
    "sha256",
    "size",
    "string",
    "timestamp",
    "type",
    "uint",
];

/// False only if it is sure.
pub fn may_be_boolean(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(literal) => matches!(literal, LiteralValue::Boolean(_)),
        Expr::List(_) | Expr::Map(_) | Expr::Ident(_) => false,
        Expr::Select(select) if !select.test => {
            let has_fixed_fields = |name| ROOTS.iter().any(|(root, fields)| *root == name && fields.is_some());
            // A body can be a bare `true`.
            select.field == "data" || !matches!(&select.operand.expr, Expr::Ident(name) if has_fixed_fields(name))
        }
        Expr::Call(call) if call.func_name == operators::CONDITIONAL => {
            call.args.iter().skip(1).any(|branch| may_be_boolean(&branch.expr))
        }
        Expr::Call(call) => !NEVER_BOOLEAN.contains(&call.func_name.as_str()),
        // `map` and `filter` build a list or a map from an empty one, and give it as it is.
        Expr::Comprehension(each) => {
            let gives_what_it_built = matches!(&each.result.expr, Expr::Ident(name) if *name == each.accu_var);
            !(gives_what_it_built && matches!(each.accu_init.expr, Expr::List(_) | Expr::Map(_)))
        }
        _ => true,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Number,
}

/// The names in `a.b['c']`, if the expression is nothing more than that.
pub fn path(expr: &Expr) -> Option<Vec<&str>> {
    let (operand, name) = match expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) if !select.test => (&select.operand.expr, select.field.as_str()),
        Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[..] {
            [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }] => {
                (&operand.expr, name.inner())
            }
            _ => return None,
        },
        _ => return None,
    };
    Some([path(operand)?, vec![name]].concat())
}

/// `None` unless it is sure.
fn kind(expr: &Expr, data_is_text: bool) -> Option<Kind> {
    match (expr, path(expr).as_deref()) {
        (_, Some(["result", "status"] | ["item", "attempt"])) => Some(Kind::Number),
        (_, Some(["request", "data", _, ..])) => data_is_text.then_some(Kind::Text),
        (_, Some(["request" | "result", field, ..])) if *field != "data" => Some(Kind::Text),
        (_, Some(["item", "id"] | ["error"])) | (Expr::Literal(LiteralValue::String(_)), _) => Some(Kind::Text),
        (Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)), _) => {
            Some(Kind::Number)
        }
        (Expr::Call(call), _) => match call.func_name.as_str() {
            "string" | "sha256" | "lowerAscii" | "upperAscii" | "trim" | "substring" => Some(Kind::Text),
            "int" | "uint" | "double" | "size" | operators::MULTIPLY | operators::DIVIDE => Some(Kind::Number),
            _ => None,
        },
        _ => None,
    }
}

pub fn compares_text_with_number(expr: &IdedExpr, data_is_text: bool) -> bool {
    use operators::{EQUALS, GREATER, GREATER_EQUALS, IN, LESS, LESS_EQUALS, NOT_EQUALS};
    let kind = |expr: &IdedExpr| kind(&expr.expr, data_is_text);
    let differ = |a, b| kind(a).zip(kind(b)).is_some_and(|(a, b)| a != b);
    let within = |part| compares_text_with_number(part, data_is_text);
    match &expr.expr {
        Expr::Call(call) => {
            let here = match (call.func_name.as_str(), &call.args[..]) {
                (EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, [a, b]) => differ(a, b),
                (IN, [a, IdedExpr { expr: Expr::List(list), .. }]) => {
                    !list.elements.is_empty() && list.elements.iter().all(|b| differ(a, b))
                }
                _ => false,
            };
            here || call.target.as_deref().into_iter().chain(&call.args).any(within)
        }
        // A variable may hide one of the usual names.
        Expr::Comprehension(each) if ROOTS.iter().all(|(root, _)| *root != each.iter_var && *root != each.accu_var) => {
            [&each.iter_range, &each.loop_step, &each.result].into_iter().any(within)
        }
        _ => false,
    }
}
