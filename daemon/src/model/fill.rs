//! The fixed texts that the daemon writes out: WSDL, Java and configuration files.

/// Puts each value, already escaped, in place of its `{{name}}`. A value is never searched for holes itself.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split("{{");
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let filled =
            values.iter().find_map(|(name, value)| Some([*value, piece.strip_prefix(name)?.strip_prefix("}}")?]));
        out.extend(filled.unwrap_or(["{{", piece]));
    }
    out
}
