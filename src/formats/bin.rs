//! ND4J's `.bin` files, and the `coefficients.bin` of a model zip, as named tensors.

use std::collections::BTreeMap;
use std::io::{Read, SeekFrom, Write};

use super::zip::{self, Zip};
use super::{Contents, Input, Place, Supply, about_tensor, check_count, check_data_len};
use crate::archive::files;
use crate::error::{Error, Result, ensure, error};
use crate::nd4j::{Array, Container, Era, Header, Style};
use crate::simd::Isa;
use crate::tensor::{Layout, TensorView};

const COEFFICIENTS: &str = "coefficients.bin";

/// A stream starts with a short name in capitals; `BinarySerde` gives its rank twice.
pub(super) fn recognises(start: &[u8]) -> bool {
    match start {
        [0, 1..=32, b'A'..=b'Z', b'A'..=b'Z', ..] => true,
        [rank, 0, 0, 0, _, 0, 0, 0, again, 0, 0, 0, rest @ ..] => {
            rank == again && rest.iter().any(|&byte| byte != 0)
        }
        _ => false,
    }
}

/// An array's header, which has been held to the bytes that follow it.
struct Entry {
    header: Header,
    header_len: u64,
}

impl Entry {
    /// Reads a header from the `available` bytes of `input`, and at most the start of its data.
    fn read(input: impl Read, available: u64) -> Result<Self> {
        let mut input = input.take(available);
        let header = Header::read(&mut input)?;
        let (declared, present) = (header.data_len() as u64, input.limit());
        check_data_len(declared, present.min(declared))?;
        Ok(Self { header: header.settled(input.take(declared))?, header_len: available - present })
    }

    fn len(&self) -> u64 {
        self.header_len + self.header.data_len() as u64
    }

    fn place(&self, member: Option<usize>, start: u64) -> Place {
        let json = serde_json::to_string(&Style::of(&self.header)).expect("a style is plain data");
        Place { member, range: start..start + self.len(), style: files::Style::Nd4j(json), opaque: None }
    }

    fn read_elements(&self, data: impl Read, out: &mut [u8]) -> Result<()> {
        Array::read_data(self.header.clone(), data)?.view()?.gather(Isa::preferred()?, 0, out);
        Ok(())
    }
}

/// The tensors and the metadata of a file.
type Listing = (Vec<(String, Layout)>, Vec<u8>);

/// Lists the arrays. Those that decode to more than they take in the file count against the limit.
fn list<'a>(entries: impl Iterator<Item = (String, &'a Entry)>, max_inflated_bytes: u64) -> Result<Listing> {
    let (mut tensors, mut styles, mut inflated) = (Vec::new(), BTreeMap::new(), 0u64);
    for (name, Entry { header, .. }) in entries {
        if header.decoded_len() > header.data_len() {
            inflated = inflated.saturating_add(header.decoded_len() as u64);
        }
        styles.insert(name.clone(), Style::of(header));
        tensors.push((name, header.layout().clone()));
    }
    ensure!(
        inflated <= max_inflated_bytes,
        Limit,
        "the file inflates to {inflated} bytes, past the max-bytes limit of {max_inflated_bytes}"
    );
    Ok((tensors, serde_json::to_vec(&styles).expect("styles are plain data")))
}

pub(super) fn open<'a>(
    mut input: Box<dyn Input + 'a>,
    file_len: u64,
    max_inflated_bytes: u64,
) -> Result<Contents<'a>> {
    let (mut entries, mut places, mut start) = (Vec::new(), Vec::new(), 0);
    while start < file_len {
        check_count(entries.len() + 1)?;
        input.seek(SeekFrom::Start(start))?;
        let mut entry = Entry::read(&mut input, file_len - start).map_err(|error| match start {
            0 => error,
            _ => error.about(format_args!("more follows the array that ends at byte {start}")),
        })?;
        let data_start = start + entry.header_len;
        entry.header.find_width(&mut input, data_start..file_len)?;
        places.push(entry.place(None, start));
        start += entry.len();
        entries.push((entry, data_start));
    }
    let named = entries.iter().enumerate().map(|(position, (entry, _))| (format!("arr_{position}"), entry));
    let (tensors, metadata) = list(named, max_inflated_bytes)?;
    let read = Box::new(move |position: usize, out: &mut [u8]| {
        let (entry, data_start) = &entries[position];
        input.seek(SeekFrom::Start(*data_start))?;
        entry.read_elements(&mut input, out)
    });
    Ok(Contents { tensors, places, skipped: Vec::new(), metadata, read })
}

pub(super) fn is_model(zip: &Zip<'_>) -> bool {
    zip.members.iter().any(|member| member.name == COEFFICIENTS)
}

pub(super) fn open_model(mut zip: Zip<'_>, max_inflated_bytes: u64) -> Result<Contents<'_>> {
    let mut skipped: Vec<_> = zip.members.iter().map(|member| member.name.clone()).collect();
    let member = skipped.iter().position(|name| name == COEFFICIENTS).expect("the zip is a model");
    skipped.remove(member);
    let (len, about_member) = (zip.members[member].len, |error: Error| error.about(COEFFICIENTS));
    let entry = Entry::read(zip.start(member, 0)?, len).map_err(about_member)?;
    check_data_len(entry.header.data_len() as u64, len - entry.header_len).map_err(about_member)?;
    let (tensors, metadata) = list([("coefficients".to_owned(), &entry)].into_iter(), max_inflated_bytes)?;
    let places = vec![entry.place(Some(member), 0)];
    let read = Box::new(move |_, out: &mut [u8]| {
        let mut input = zip.start(member, entry.header_len)?;
        entry.read_elements(&mut input, out)?;
        zip::finish_member(&mut input)
    });
    Ok(Contents { tensors, places, skipped, metadata, read })
}

/// Writes one array in the style that [`Entry::place`] recorded.
pub(super) fn write_styled(out: &mut dyn Write, values: &TensorView, json: &str) -> Result<()> {
    let style: Style =
        serde_json::from_str(json).map_err(|cause| error!(Corrupt, "bad ND4J style: {cause}"))?;
    style.array(values)?.write(out)
}

pub(super) fn write(out: &mut dyn Write, supply: &mut Supply<'_>, metadata: &[u8]) -> Result<()> {
    let styles: BTreeMap<String, Style> = match metadata {
        [] => BTreeMap::new(),
        json => serde_json::from_slice(json).map_err(|cause| error!(Corrupt, "bad metadata: {cause}"))?,
    };
    let tensors = supply.tensors;
    // Arrays lie end to end only if they came that way: the file has no names, and ND4J reads just the first.
    let came_together = !tensors.is_empty() && tensors.iter().all(|(name, _)| styles.contains_key(name));
    ensure!(
        tensors.len() == 1 || came_together,
        Unsupported,
        "an ND4J file holds one tensor, not {}",
        tensors.len()
    );
    for (position, (name, _)) in tensors.iter().enumerate() {
        let tensor = (supply.load)(position)?;
        let values = tensor.view();
        let array = match styles.get(name) {
            Some(style) => style.array(&values),
            None => Array::new(&values, Container::Stream, Era::MixedDataTypes),
        };
        array.map_err(about_tensor(name))?.write(&mut *out)?;
    }
    Ok(())
}
