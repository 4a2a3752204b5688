//! `gradpack inspect`.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use crate::formats::Original;
use crate::model::OpaqueType;
use crate::{CompressionDescriptor, Layout};
use serde_json::{Value, json};

use crate::cli::escape::printable;
use crate::cli::failure::{About, Result};
use crate::cli::input::Input;
use crate::cli::table::{self, Cell, Row};
use crate::cli::terminal;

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
    /// The files and folders within a folder.
    paths: Vec<String>,
}

struct Entry {
    name: String,
    layout: Layout,
    opaque: Option<OpaqueType>,
    header: Option<CompressionDescriptor>,
    /// The first tensor that has the same frame.
    same_as: Option<String>,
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
    let archive = input.archive(None)?;
    let (mut entries, mut firsts) = (Vec::new(), HashMap::new());
    for (position, stored) in archive.index.tensors.iter().enumerate() {
        let header = archive.header(position).about(&input.name)?;
        let first = *firsts.entry(stored.frame).or_insert(&stored.name);
        entries.push(Entry {
            name: stored.name.clone(),
            layout: header.layout().clone(),
            opaque: stored.opaque.clone(),
            header: Some(header),
            same_as: (*first != stored.name).then(|| first.clone()),
        });
    }
    let paths = Original::paths(&archive).map(str::to_owned).collect();
    let source_format = Some(archive.source_format().to_owned()).filter(|name| !name.is_empty());
    Ok(Listing { format: "gpk", source_format, metadata: archive.metadata().to_vec(), entries, paths })
}

fn list_tensor_file(input: &Input) -> Result<Listing> {
    let reader = input.tensor_file(u64::MAX)?;
    let entry = |(position, (name, layout))| Entry {
        name,
        layout,
        opaque: reader.opaque_type(position).cloned(),
        header: None,
        same_as: None,
    };
    Ok(Listing {
        format: reader.format().name(),
        source_format: None,
        metadata: reader.metadata().to_vec(),
        entries: reader.tensors().iter().cloned().enumerate().map(entry).collect(),
        paths: Vec::new(),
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
        (original, self.entries.iter().filter_map(Entry::stored_len).reduce(usize::saturating_add))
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
        let tensor = |entry: &Entry| {
            let Entry { name, layout, header, same_as, .. } = entry;
            let mut tensor = json!({
                "name": name,
                "type": entry.type_name(),
                "shape": entry.shape(),
                "original_bytes": layout.byte_len(),
                "compressed_bytes": entry.stored_len(),
            "same_as": same_as,
                "codec": header.as_ref().map(CompressionDescriptor::full_name),
                "lossy": header.as_ref().map(CompressionDescriptor::is_lossy),
            });
            if let Some((base, result)) = header.as_ref().and_then(|it| it.base_hash().zip(it.result_hash()))
            {
                tensor["base_hash"] = format!("{base:016x}").into();
                tensor["result_hash"] = format!("{result:016x}").into();
            }
            tensor
        };
        let (original, compressed) = self.totals();
        json!({
            "file": file,
            "format": self.format,
            "source_format": self.source_format,
            "metadata": self.metadata_json(),
            "original_bytes": original,
            "compressed_bytes": compressed,
            "files": self.paths,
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
        let paths: String = self.paths.iter().map(|path| format!("holds {}\n", printable(path))).collect();
        format!("{}\n{metadata}{paths}\n{}", printable(&summary), table::render(&rows))
    }
}

impl Entry {
    fn type_name(&self) -> &str {
        self.opaque.as_ref().map_or(self.layout.type_ex().name(), |opaque| &opaque.name)
    }

    fn shape(&self) -> &[usize] {
        self.opaque.as_ref().map_or(self.layout.shape(), |opaque| &opaque.shape)
    }

    /// A frame counts for the first tensor that has it.
    fn stored_len(&self) -> Option<usize> {
        self.header.as_ref().map(|header| if self.same_as.is_some() { 0 } else { header.compressed_len() })
    }

    fn to_row(&self) -> Row {
        let original = self.layout.byte_len();
        let mut row = vec![
            ("tensor", Cell::text(&self.name)),
            ("type", Cell::text(self.type_name())),
            ("shape", Cell::text(format_args!("{:?}", self.shape()))),
            ("size", Cell::bytes(original)),
        ];
        if let Some(header) = &self.header {
            let own = Cell::bytes(header.compressed_len());
            let against = if header.base_hash().is_some() { " against a base" } else { "" };
            row.extend([
                ("compressed", if self.same_as.is_some() { Cell::number(0.0, "shared") } else { own }),
                ("ratio", Cell::decimal(original as f64 / header.compressed_len() as f64, 3)),
                ("codec", Cell::text(header.full_name() + against)),
                ("loss", Cell::text(if header.is_lossy() { "lossy" } else { "lossless" })),
            ]);
        }
        row
    }
}
