//! The operation that every endpoint has, for looking up an item.

use super::{Field, Fields, Kind, Occurs, Simple};

pub const OPERATION: &str = "GetExecutionRequest";
pub const ITEM_ID: &str = "ItemID";

pub fn input() -> Fields {
    Fields(vec![Field::string(ITEM_ID, Occurs::Once)])
}

/// The element of `Result` that holds this operation's output.
pub fn result_name(operation: &str) -> String {
    format!("{operation}Result")
}

/// `outputs` are those of the operations whose items may be asked about. A result that fits none of them is `Text`.
pub fn output<'a>(outputs: impl IntoIterator<Item = (&'a str, &'a Fields)>) -> Fields {
    let int = |name| Field::new(name, Kind::Simple(Simple::INT), Occurs::Once);
    let typed = outputs
        .into_iter()
        .map(|(operation, fields)| Field::new(result_name(operation), Kind::Table(fields.clone()), Occurs::Optional));
    let result = [int("Status")].into_iter().chain(typed).chain([Field::string("Text", Occurs::Optional)]);
    Fields(vec![
        Field::string("ExecutionStatus", Occurs::Once),
        int("Attempts"),
        Field::string("Error", Occurs::Optional),
        Field::new("Result", Kind::Table(Fields(result.collect())), Occurs::Optional),
    ])
}
