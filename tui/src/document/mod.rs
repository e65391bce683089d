//! Text to be read rather than scanned: an item, a trial, a body.

pub mod body;
pub mod item;
mod json;
mod paragraph;
pub mod trial;
mod xml;

pub use self::paragraph::Paragraph;

#[derive(Clone, Debug)]
pub struct Section {
    pub title: &'static str,
    pub paragraphs: Vec<Paragraph>,
}

/// Plain text, with each section indented under its title.
pub fn as_text(sections: &[Section]) -> String {
    let section = |section: &Section| {
        let lines =
            section.paragraphs.iter().map(|paragraph| format!("\n  {paragraph}").trim_end_matches(' ').to_owned());
        format!("{}{}", section.title, lines.collect::<String>())
    };
    sections.iter().map(section).collect::<Vec<_>>().join("\n\n")
}
