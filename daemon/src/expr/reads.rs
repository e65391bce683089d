//! What an expression reads, found when it is compiled, so that nothing else is worked out for it.

use std::collections::{BTreeMap, BTreeSet};

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};

use crate::model::Name;

/// A tree of the paths read.
#[derive(Debug, Default)]
pub struct Reads {
    /// It is used as it is, with all that is under it.
    pub whole: bool,
    pub fields: BTreeMap<Name, Reads>,
    /// It is looped over, counted or indexed by a number; and if it is a list, this is what is read of its elements.
    pub elements: Option<Box<Reads>>,
}

impl Reads {
    pub const WHOLE: &Self = &Self { whole: true, fields: BTreeMap::new(), elements: None };

    /// Whether more is done with it than to look up its fields by name.
    pub fn needs_a_value(&self) -> bool {
        self.whole || self.elements.is_some()
    }

    /// Whether it, or anything under it, is looped over, counted or indexed by a number.
    pub fn has_elements(&self) -> bool {
        self.elements.is_some() || self.fields.values().any(Self::has_elements)
    }

    pub fn any_name(&self, is_wanted: &impl Fn(&str) -> bool) -> bool {
        self.fields.iter().any(|(name, below)| is_wanted(name) || below.any_name(is_wanted))
            || self.elements.as_ref().is_some_and(|each| each.any_name(is_wanted))
    }

    fn at(&mut self, path: &[Turn<'_>]) -> &mut Self {
        path.iter().fold(self, |reads, turn| match turn {
            Turn::Field(name) => reads.fields.entry((*name).into()).or_default(),
            Turn::Element => reads.elements.get_or_insert_default(),
        })
    }
}

#[derive(Clone, Copy)]
enum Turn<'a> {
    Field(&'a str),
    Element,
}

type Path<'a> = Vec<Turn<'a>>;

#[derive(Default)]
pub struct Usage<'a> {
    pub reads: Reads,
    /// Each function called, with the name before its dot if that could be a namespace, as in `math.abs`.
    pub calls: BTreeSet<(Option<&'a str>, &'a str)>,
    /// How deep its loops are nested.
    pub loop_depth: usize,
    /// The loop variables in scope, innermost last, each with the path that it stands for, if it stands for one.
    variables: Vec<(&'a str, Option<Path<'a>>)>,
}

impl<'a> Usage<'a> {
    pub fn of(expr: &'a IdedExpr) -> Self {
        let mut usage = Self::default();
        usage.visit(expr);
        usage
    }

    fn visit(&mut self, expr: &'a IdedExpr) {
        if let Some(path) = self.path_of(expr) {
            // `has` asks only whether it is there.
            self.reads.at(&path).whole |= !matches!(&expr.expr, Expr::Select(select) if select.test);
            return;
        }
        match &expr.expr {
            Expr::Call(call) => self.visit_call(call),
            Expr::Comprehension(each) => self.visit_loop(each),
            Expr::List(list) => list.elements.iter().for_each(|element| self.visit(element)),
            Expr::Map(map) => map.entries.iter().for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(pair) => [&pair.key, &pair.value].into_iter().for_each(|half| self.visit(half)),
                EntryExpr::StructField(field) => self.visit(&field.value),
            }),
            Expr::Select(select) => self.visit(&select.operand),
            _ => {}
        }
    }

    fn visit_call(&mut self, call: &'a CallExpr) {
        let namespace = match call.target.as_deref().map(|target| &target.expr) {
            Some(Expr::Ident(name)) => Some(name.as_str()),
            _ => None,
        };
        self.calls.insert((namespace, &call.func_name));
        for operand in call.target.as_deref().into_iter().chain(&call.args) {
            match call.func_name.as_str() {
                "size" => drop(self.visit_list(operand)),
                _ => self.visit(operand),
            }
        }
    }

    fn visit_loop(&mut self, each: &'a ComprehensionExpr) {
        let element = self.visit_list(&each.iter_range);
        self.visit(&each.accu_init);
        let outer = self.variables.len();
        // With two variables the first is the index. With one, the second entry hides the first.
        self.variables.extend([
            (each.iter_var.as_str(), None),
            (each.iter_var2.as_ref().unwrap_or(&each.iter_var), element),
            (&each.accu_var, None),
        ]);
        self.loop_depth = self.loop_depth.max(self.variables.len() / 3);
        [&each.loop_cond, &each.loop_step, &each.result].into_iter().for_each(|part| self.visit(part));
        self.variables.truncate(outer);
    }

    /// Gives the path of its elements, if it has one.
    fn visit_list(&mut self, list: &'a IdedExpr) -> Option<Path<'a>> {
        let Some(mut path) = self.path_of(list) else {
            self.visit(list);
            return None;
        };
        path.push(Turn::Element);
        self.reads.at(&path);
        Some(path)
    }

    /// The turns in `a.b['c'][0].?d`, if the expression is nothing more than that.
    fn path_of(&self, expr: &'a IdedExpr) -> Option<Path<'a>> {
        const LOOKUPS: [&str; 3] = [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT];
        let (operand, turn) = match &expr.expr {
            Expr::Ident(name) => {
                let variable = self.variables.iter().rfind(|(variable, _)| variable == name);
                return variable.map_or_else(|| Some(vec![Turn::Field(name)]), |(_, path)| path.clone());
            }
            Expr::Select(select) => (&*select.operand, Turn::Field(&select.field)),
            Expr::Call(call) if LOOKUPS.contains(&call.func_name.as_str()) => match call.args.as_slice() {
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(name)), .. }] => {
                    (operand, Turn::Field(name.inner()))
                }
                [operand, IdedExpr { expr: Expr::Literal(LiteralValue::Int(_)), .. }] => (operand, Turn::Element),
                _ => return None,
            },
            _ => return None,
        };
        let mut path = self.path_of(operand)?;
        path.push(turn);
        Some(path)
    }
}
