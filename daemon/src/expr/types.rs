//! What can be told of an expression's type without running it.

use cel::common::ast::{Expr, LiteralValue, operators};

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
