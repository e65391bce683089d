//! What an expression reads, found when it is compiled, so that nothing else is worked out for it.

use std::collections::{BTreeMap, BTreeSet};

use cel::common::ast::{EntryExpr, Expr, LiteralValue, operators};

/// A tree of the field paths read. `whole` marks a value that is used as it is, with all that is under it.
#[derive(Debug, Default)]
pub struct Reads {
    pub whole: bool,
    pub fields: BTreeMap<String, Reads>,
}

impl Reads {
    pub fn any_name(&self, is_wanted: &impl Fn(&str) -> bool) -> bool {
        self.fields.iter().any(|(name, below)| is_wanted(name) || below.any_name(is_wanted))
    }
}

#[derive(Debug, Default)]
pub struct Usage {
    pub reads: Reads,
    /// Each function called, with the name before its dot if that could be a namespace, as in `math.abs`.
    pub calls: BTreeSet<(Option<String>, String)>,
}

impl Usage {
    pub fn of(expr: &Expr) -> Self {
        let mut usage = Self::default();
        usage.visit(expr, &mut Vec::new());
        usage
    }

    fn visit<'a>(&mut self, expr: &'a Expr, bound: &mut Vec<&'a str>) {
        if let Some(path) = path_of(expr) {
            if !bound.contains(&path[0]) {
                let leaf = path.iter().fold(&mut self.reads, |at, name| at.fields.entry((*name).into()).or_default());
                leaf.whole = true;
            }
            return;
        }
        let outer = bound.len();
        let children: Vec<_> = match expr {
            Expr::Call(call) => {
                let namespace = match call.target.as_deref().map(|target| &target.expr) {
                    Some(Expr::Ident(name)) => Some(name.clone()),
                    _ => None,
                };
                self.calls.insert((namespace, call.func_name.clone()));
                call.target.as_deref().into_iter().chain(&call.args).collect()
            }
            Expr::Comprehension(each) => {
                self.visit(&each.iter_range.expr, bound);
                self.visit(&each.accu_init.expr, bound);
                bound.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).map(String::as_str));
                vec![&each.loop_cond, &each.loop_step, &each.result]
            }
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => map
                .entries
                .iter()
                .flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(pair) => vec![&pair.key, &pair.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                })
                .collect(),
            Expr::Select(select) => vec![&select.operand],
            _ => Vec::new(),
        };
        for child in children {
            self.visit(&child.expr, bound);
        }
        bound.truncate(outer);
    }
}

/// The names in `a.b['c'].?d`, if the expression is nothing more than that.
fn path_of(expr: &Expr) -> Option<Vec<&str>> {
    let (operand, field) = match expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) => (&select.operand.expr, select.field.as_str()),
        Expr::Call(call)
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&&*call.func_name) =>
        {
            let [operand, index] = call.args.as_slice() else { return None };
            let Expr::Literal(LiteralValue::String(field)) = &index.expr else { return None };
            (&operand.expr, field.inner())
        }
        _ => return None,
    };
    let mut path = path_of(operand)?;
    path.push(field);
    Some(path)
}
