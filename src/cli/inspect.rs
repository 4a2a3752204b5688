//! `gradpack inspect`.

use std::fmt::Write;
use std::path::PathBuf;

use gradpack::{CompressionDescriptor, Layout};
use serde_json::{Value, json};

use crate::escape::printable;
use crate::failure::{About, Result};
use crate::input::Input;
use crate::table::{self, Cell, Row};
use crate::terminal;

#[derive(clap::Args)]
pub struct Options {
    /// A .gpk archive, a bare frame or a tensor file
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What a file's headers say. No payload is read.
struct Listing {
    format: &'static str,
    source_format: Option<String>,
    metadata: Vec<u8>,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    layout: Layout,
    header: Option<CompressionDescriptor>,
}

pub fn run(options: &Options) -> Result<()> {
    let input = Input::open(&options.file)?;
    let listing = if input.is_packed()? { list_archive(&input)? } else { list_tensor_file(&input)? };
    if options.json {
        terminal::print_json(&listing.to_json(&input.name))
    } else {
        terminal::print(&listing.to_text(&input.name))
    }
}

fn list_archive(input: &Input) -> Result<Listing> {
    let mut archive = input.archive()?;
    let names: Vec<_> = archive.names().map(str::to_owned).collect();
    let mut entries = Vec::new();
    for (position, name) in names.into_iter().enumerate() {
        let header = archive.descriptor(position).about_tensor(&name).about(&input.name)?;
        entries.push(Entry { name, layout: header.layout().clone(), header: Some(header) });
    }
    let source_format = Some(archive.source_format().to_owned()).filter(|name| !name.is_empty());
    Ok(Listing { format: "gpk", source_format, metadata: archive.metadata().to_vec(), entries })
}

fn list_tensor_file(input: &Input) -> Result<Listing> {
    let reader = input.tensor_file(u64::MAX)?;
    let entries =
        reader.tensors().iter().cloned().map(|(name, layout)| Entry { name, layout, header: None }).collect();
    Ok(Listing {
        format: reader.format().name(),
        source_format: None,
        metadata: reader.metadata().to_vec(),
        entries,
    })
}

fn depth(json: &Value) -> usize {
    match json {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl Listing {
    /// The tensors' bytes, and their frames' bytes if there are frames.
    fn totals(&self) -> (usize, Option<usize>) {
        let original =
            self.entries.iter().map(|entry| entry.layout.byte_len()).fold(0, usize::saturating_add);
        let headers = self.entries.iter().filter_map(|entry| entry.header.as_ref());
        (original, headers.map(CompressionDescriptor::compressed_len).reduce(usize::saturating_add))
    }

    /// The metadata, where its format keeps it as JSON.
    fn metadata_json(&self) -> Option<Value> {
        // A value takes 2 bytes in the text and about 100 in a tree.
        const MAX_VALUES: usize = 1 << 20;
        let values = self.metadata.iter().filter(|byte| b",[{".contains(byte)).count();
        // Printing indents every value by its depth.
        const MAX_DEPTH: usize = 8;
        let json = (values <= MAX_VALUES).then(|| serde_json::from_slice(&self.metadata).ok())?;
        json.filter(|json| depth(json) <= MAX_DEPTH)
    }

    fn to_json(&self, file: &str) -> Value {
        let tensor = |Entry { name, layout, header }: &Entry| {
            json!({
                "name": name,
                "type": layout.type_ex().name(),
                "shape": layout.shape(),
                "original_bytes": layout.byte_len(),
                "compressed_bytes": header.as_ref().map(CompressionDescriptor::compressed_len),
                "codec": header.as_ref().map(CompressionDescriptor::full_name),
                "lossy": header.as_ref().map(CompressionDescriptor::is_lossy),
            })
        };
        let (original, compressed) = self.totals();
        json!({
            "file": file,
            "format": self.format,
            "source_format": self.source_format,
            "metadata": self.metadata_json(),
            "original_bytes": original,
            "compressed_bytes": compressed,
            "tensors": self.entries.iter().map(tensor).collect::<Vec<_>>(),
        })
    }

    fn to_text(&self, file: &str) -> String {
        let (original, compressed) = self.totals();
        let source = self.source_format.as_ref().map_or(String::new(), |source| format!(" from {source}"));
        let count = table::count_tensors(self.entries.len());
        let mut summary = format!("{file}: {}{source}, {count}, {}", self.format, Cell::bytes(original).text);
        if let Some(compressed) = compressed {
            let _ = write!(
                summary,
                " in {}, ratio {:.3}",
                Cell::bytes(compressed).text,
                original as f64 / compressed as f64
            );
        }
        let metadata = match (self.metadata_json(), self.metadata.len()) {
            (Some(json), _) => format!("metadata: {}\n", printable(&json.to_string())),
            (None, 0) => String::new(),
            (None, len) => format!("metadata: {len} bytes\n"),
        };
        let rows: Vec<_> = self.entries.iter().map(Entry::to_row).collect();
        format!("{}\n{metadata}\n{}", printable(&summary), table::render(&rows))
    }
}

impl Entry {
    fn to_row(&self) -> Row {
        let original = self.layout.byte_len();
        let mut row = vec![
            ("tensor", Cell::text(&self.name)),
            ("type", Cell::text(self.layout.type_ex())),
            ("shape", Cell::shape(&self.layout)),
            ("size", Cell::bytes(original)),
        ];
        if let Some(header) = &self.header {
            row.extend([
                ("compressed", Cell::bytes(header.compressed_len())),
                ("ratio", Cell::decimal(original as f64 / header.compressed_len() as f64, 3)),
                ("codec", Cell::text(header.full_name())),
                ("loss", Cell::text(if header.is_lossy() { "lossy" } else { "lossless" })),
            ]);
        }
        row
    }
}
