//! Keeping users' text inert in a terminal or a page.

/// Whether a terminal or browser would act on a character: controls, line breaks and changes of direction.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn replace_active(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut replaced = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) { replaced.push_str(&escape(c)) } else { replaced.push(c) }
    }
    replaced
}

/// Users' text as one inert line.
pub fn printable(text: &str) -> String {
    replace_active(text, |c| c.escape_default().to_string())
}
