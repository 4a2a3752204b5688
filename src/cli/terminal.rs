//! Text for people and programs on standard output, and progress on standard error.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::cli::escape::{printable, replace_active};
use crate::cli::failure::{About, Result};

/// Prints a report. A reader that stops early, as `head` does, is no failure.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result.about("standard output")?),
    }
}

/// Tells the user of something that does not stop the command.
pub fn warn(text: &str) {
    tell(&format!("warning: {text}"));
}

/// A line on standard error, which stays clear of the data on standard output.
pub fn tell(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text));
}

/// JSON itself escapes only the first 32 controls. The other active characters can occur only in strings.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    let escape = |c: char| if c == '\n' { c.into() } else { format!("\\u{:04x}", u32::from(c)) };
    print(&replace_active(&format!("{value:#}\n"), escape))
}

/// A bar that shows only where standard error is a terminal, and clears itself when dropped.
pub fn progress(total: u64, detail: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{bar:30}} {detail}")).expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Progress through `total` bytes.
pub fn byte_progress(total: u64) -> ProgressBar {
    let bar = progress(total, "{binary_bytes} of {binary_total_bytes} in {elapsed}");
    if !bar.is_hidden() {
        // The bar moves between tensors; the clock shows life within a large one.
        bar.tick();
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
