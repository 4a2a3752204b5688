//! A tensor file, or a folder of any files, to an archive that restores it.

use std::fmt;
use std::io::{BufReader, Read, Seek, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use super::folder::{self, Listed};
use super::zip::{self, Zip};
use super::{Format, Reader, bytes_layout};
use crate::archive::files::{self, Content, File, Member, Part, Style};
use crate::archive::index::{Entry, check_tensors};
use crate::archive::{ArchiveWriter, OpaqueType, Source};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::exec::{Context, lock};
use crate::model::item::{Elements, Item, ItemSource, Items, Kind};
use crate::model::save::write_frames;
use crate::model::{Options, Report, Rules};
use crate::tensor::{Layout, Tensor};

/// The source format of an archive of a folder.
const FOLDER: &str = "folder";
/// Bytes that are no tensor's go into frames of this length, so that a large file takes little memory.
const PART_LEN: u64 = 1 << 20;
/// Enough for a header's small fields. Every tensor file of a folder keeps one.
const BUFFER_LEN: usize = 512;

/// A tensor file or a folder, whose headers have been read. [`Restorer`](super::Restorer) brings it back.
///
/// Under lossless rules, a safetensors or npy file and every file of a folder come back byte for byte.
/// A zip comes back with all its members.
pub struct Files<'a> {
    rules: &'a Rules<'a>,
    inputs: Vec<Input<'a>>,
    /// What becomes a frame, the tensors first.
    pieces: Vec<Piece>,
    /// Their parts refer to pieces, which have no frames yet.
    files: Vec<File>,
    unread: Vec<Error>,
}

struct Input<'a> {
    listed: Listed<'a>,
    opened: Option<Mutex<Opened<'a>>>,
}

/// A tensor file.
struct Opened<'a> {
    reader: Reader<'a>,
    /// Where each tensor lies in the file, unless the file is a zip that is to be built anew.
    ranges: Option<Vec<Range<u64>>>,
    zip: Option<Zip<'a>>,
}

struct Piece {
    name: Option<String>,
    opaque: Option<OpaqueType>,
    kind: Kind,
    layout: Layout,
    input: usize,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    /// The file's bytes from here on.
    File(u64),
    /// A zip member's bytes from here on.
    Member(usize, u64),
    /// What the file's reader gives for this tensor.
    Tensor(usize),
}

impl<'a> Opened<'a> {
    fn new(source: &Source<'a>, rules: &Rules, max_inflated_bytes: u64) -> Result<Self> {
        let buffered = || BufReader::with_capacity(BUFFER_LEN, source.clone());
        let reader = Reader::new(buffered(), max_inflated_bytes)?;
        let places = &reader.contents.places;
        if reader.format() != Format::Npz && places.iter().all(|place| place.member.is_none()) {
            let ranges = Some(places.iter().map(|place| place.range.clone()).collect());
            return Ok(Self { reader, ranges, zip: None });
        }
        let mut zip = zip::open(Box::new(buffered()), source.size(), max_inflated_bytes)?;
        // Other values would not match the zip's CRCs.
        let mut ranges = (reader.format() == Format::Npz && !rules.is_lossy()).then(Vec::new);
        for place in places {
            let start = zip.stored_at(place.member.expect("a zip's tensors are in members"))?;
            ranges = ranges.zip(start).map(|(mut ranges, start)| {
                ranges.push(start + place.range.start..start + place.range.end);
                ranges
            });
        }
        Ok(Self { reader, ranges, zip: Some(zip) })
    }

    fn restores_the_same_bytes(&self) -> bool {
        self.ranges.is_some() && self.reader.format() != Format::Nd4j
    }
}

impl<'a> Files<'a> {
    /// One tensor file. `max_inflated_bytes` is as for [`Reader::new`].
    pub fn file(mut source: Source<'a>, rules: &'a Rules<'a>, max_inflated_bytes: u64) -> Result<Self> {
        source.rewind()?;
        let mut opened = Opened::new(&source, rules, max_inflated_bytes)?;
        // Java cannot read a zip with late sizes, and a member that is no tensor needs its name in the index.
        let is_odd = |zip: &Zip| zip.has_late_sizes() || !opened.reader.skipped().is_empty();
        opened.ranges.take_if(|_| opened.zip.as_ref().is_some_and(is_odd));
        let listed = Listed { path: String::new(), mode: 0, source: Some(source) };
        Self::new(vec![Input { listed, opened: Some(opened.into()) }], rules, Vec::new())
    }

    /// A folder and all that is below it, through any symbolic links.
    ///
    /// A file that cannot be read as tensors is carried as bytes. Under lossless rules so is one whose bytes
    /// could not be rebuilt from its tensors: a deflated zip, or an ND4J file.
    pub fn folder(path: &Path, rules: &'a Rules<'a>, max_inflated_bytes: u64) -> Result<Self> {
        let (mut inputs, mut unread) = (Vec::new(), Vec::new());
        for listed in folder::list(path)? {
            let opened = match listed.source.as_ref().map(|it| Opened::new(it, rules, max_inflated_bytes)) {
                Some(Ok(opened)) => Some(opened),
                Some(Err(error)) if error.kind() == ErrorKind::Io => return Err(error.about(&listed.path)),
                Some(Err(error)) if has_tensor_extension(&listed.path) => {
                    unread.push(error.about(&listed.path));
                    None
                }
                _ => None,
            };
            let is_useful = |opened: &Opened| {
                !opened.reader.tensors().is_empty() && (rules.is_lossy() || opened.restores_the_same_bytes())
            };
            inputs.push(Input { listed, opened: opened.filter(is_useful).map(Mutex::new) });
        }
        Self::new(inputs, rules, unread)
    }

    fn new(mut inputs: Vec<Input<'a>>, rules: &'a Rules<'a>, unread: Vec<Error>) -> Result<Self> {
        let mut opened: Vec<_> = (inputs.iter_mut().enumerate())
            .map(|(number, it)| (number, &it.listed, it.opened.as_mut().and_then(|it| it.get_mut().ok())))
            .collect();
        let readers =
            opened.iter_mut().filter_map(|(_, listed, it)| Some((&*listed.path, &it.as_ref()?.reader)));
        let mut names = folder::tensor_names(&readers.collect::<Vec<_>>()).into_iter().flatten();
        let (mut pieces, mut firsts) = (Vec::new(), Vec::new());
        for (input, _, opened) in &opened {
            firsts.push(pieces.len());
            let Some(Opened { reader, .. }) = opened else { continue };
            for (position, ((_, layout), place)) in
                reader.tensors().iter().zip(&reader.contents.places).enumerate()
            {
                let is_plain = place.member.is_none() && place.style == Style::PLAIN;
                pieces.push(Piece {
                    name: names.next(),
                    opaque: place.opaque.clone(),
                    kind: if place.opaque.is_some() { Kind::Opaque } else { Kind::Tensor },
                    layout: layout.clone(),
                    input: *input,
                    origin: if is_plain { Origin::File(place.range.start) } else { Origin::Tensor(position) },
                });
            }
        }
        check_tensors(
            pieces.iter().filter_map(|piece| Some((piece.name.as_deref()?, piece.opaque.as_ref()))),
        )?;
        let mut files = Vec::new();
        for ((input, listed, opened), first) in opened.into_iter().zip(firsts) {
            let content =
                Splitter { pieces: &mut pieces, input, first }.content(listed, opened.as_deref())?;
            files.push(File { path: listed.path.clone(), mode: listed.mode, content });
        }
        files::check(&files, pieces.len())?;
        Ok(Self { rules, inputs, pieces, files, unread })
    }

    /// Each tensor's name in the archive, and its layout.
    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Layout)> {
        self.pieces.iter().map_while(|piece| Some((piece.name.as_deref()?, &piece.layout)))
    }

    /// The path within the folder of each file and folder, and its length, which for a folder is 0.
    pub fn paths(&self) -> impl Iterator<Item = (&str, u64)> {
        self.inputs.iter().map(|it| (&*it.listed.path, it.listed.source.as_ref().map_or(0, Source::size)))
    }

    /// The path and length of each file that is carried as bytes, which no codec changes.
    pub fn others(&self) -> impl Iterator<Item = (&str, u64)> {
        let others = self.inputs.iter().filter(|input| input.opened.is_none());
        others.filter_map(|Input { listed, .. }| Some((&*listed.path, listed.source.as_ref()?.size())))
    }

    /// Why files of the folder that are named like tensor files are carried as bytes.
    pub fn unread(&self) -> &[Error] {
        &self.unread
    }

    /// The bytes that [`save`](Self::save) counts as its progress.
    pub fn size(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.layout.byte_len() as u64).fold(0, u64::saturating_add)
    }

    /// Writes the archive without seeking. Memory follows the largest tensor.
    pub fn save(&self, out: impl Write, options: &Options) -> Result<Report> {
        let mut archive = match self.inputs[0].opened.as_ref().map(lock) {
            Some(opened) => ArchiveWriter::new(out, opened.reader.format().name(), opened.reader.metadata()),
            None => ArchiveWriter::new(out, FOLDER, &[]),
        }?;
        let list = self.pieces.iter().map(|it| Item {
            name: it.name.as_deref(),
            kind: it.kind,
            layout: it.layout.clone(),
        });
        let items = Items { list: list.collect(), source: self };
        let mut outcomes = write_frames(&items, self.rules, options, &mut archive)?;

        let mut files = self.files.clone();
        for part in files.iter_mut().flat_map(|file| file.content.parts_mut()) {
            part.frame = outcomes[part.frame].frame;
        }
        let entries = self.pieces.iter().zip(&outcomes).map_while(|(piece, outcome)| {
            Some(Entry { name: piece.name.clone()?, frame: outcome.frame, opaque: piece.opaque.clone() })
        });
        let entries: Vec<_> = entries.collect();
        outcomes.truncate(entries.len());
        let (_, archive_bytes) = archive.finish_with(entries, files)?;
        Ok(Report { archive_bytes, tensors: outcomes })
    }

    fn read_piece(&self, piece: &Piece, cx: &mut Context) -> Result<Tensor> {
        let (input, mut tensor) = (&self.inputs[piece.input], Tensor::zeros(piece.layout.clone())?);
        let (out, opened) =
            (tensor.as_bytes_mut(), || lock(input.opened.as_ref().expect("the file is open")));
        match piece.origin {
            Origin::File(start) => {
                input.listed.source.as_ref().expect("it is a file").read_exact_at(start, out, cx)
            }
            Origin::Tensor(position) => opened().reader.read_into(position, out),
            Origin::Member(member, start) => {
                let mut opened = opened();
                let zip = opened.zip.as_mut().expect("the file is a zip");
                let is_last = start + out.len() as u64 == zip.members[member].len;
                let mut bytes = zip.start(member, start)?;
                bytes.read_exact(out)?;
                if is_last { zip::finish_member(&mut bytes) } else { Ok(()) }
            }
        }?;
        Ok(tensor)
    }
}

impl ItemSource for Files<'_> {
    fn read(&self, position: usize, cx: &mut Context) -> Result<Elements<'_>> {
        let piece = &self.pieces[position];
        self.read_piece(piece, cx).map(Elements::Owned).map_err(|error| {
            match &*self.files[piece.input].path {
                "" => error,
                path => error.about(path),
            }
        })
    }
}

impl fmt::Debug for Files<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.paths()).finish()
    }
}

fn has_tensor_extension(path: &str) -> bool {
    let is_named = |format: &Format| {
        Path::new(path)
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case(format.extension()))
    };
    // Too many other files are named `.bin`.
    [Format::Safetensors, Format::Npy, Format::Npz].iter().any(is_named)
}

/// Describes one input as parts, and adds a piece for the bytes around its tensors.
struct Splitter<'a> {
    pieces: &'a mut Vec<Piece>,
    input: usize,
    /// The piece of the input's first tensor.
    first: usize,
}

impl Splitter<'_> {
    fn content(&mut self, listed: &Listed, opened: Option<&Opened>) -> Result<Content> {
        let Some(len) = listed.source.as_ref().map(Source::size) else { return Ok(Content::Folder) };
        let Some(Opened { reader, ranges, zip }) = opened else {
            return self.file_bytes(0..len, Kind::Other).map(Content::Parts);
        };
        let (places, first) = (&reader.contents.places, self.first);
        let tensor =
            |position: usize| Part { frame: first + position, style: places[position].style.clone() };
        if let Some(ranges) = ranges {
            let mut in_order: Vec<_> = ranges.iter().enumerate().collect();
            in_order.sort_by_key(|(_, range)| (range.start, range.end));
            let (mut parts, mut done) = (Vec::new(), 0);
            for (position, range) in in_order {
                ensure!(
                    done <= range.start && range.end <= len,
                    Corrupt,
                    "tensors overlap or leave the file"
                );
                parts.extend(self.file_bytes(done..range.start, Kind::Framing)?);
                parts.push(tensor(position));
                done = range.end;
            }
            parts.extend(self.file_bytes(done..len, Kind::Framing)?);
            return Ok(Content::Parts(parts));
        }
        let (mut members, mut places) = (Vec::new(), places.iter().enumerate().peekable());
        for (number, member) in zip.iter().flat_map(|zip| &zip.members).enumerate() {
            let held = places.next_if(|(_, place)| place.member == Some(number));
            let (len, kind) =
                held.map_or((member.len, Kind::Other), |(_, place)| (place.range.start, Kind::Framing));
            // A deflated member can be read only from its start, so it is not cut.
            let before = (len > 0).then(|| self.bytes(Origin::Member(number, 0), len, kind)).transpose()?;
            let parts = before.into_iter().chain(held.map(|(position, _)| tensor(position))).collect();
            members.push(Member { name: member.name.clone(), deflated: member.deflated, parts });
        }
        Ok(Content::Zip(members))
    }

    fn file_bytes(&mut self, range: Range<u64>, kind: Kind) -> Result<Vec<Part>> {
        files::part_quota()
            .take(self.pieces.len() + (range.end - range.start).div_ceil(PART_LEN) as usize)?;
        let starts = range.clone().step_by(PART_LEN as usize);
        starts.map(|start| self.bytes(Origin::File(start), PART_LEN.min(range.end - start), kind)).collect()
    }

    fn bytes(&mut self, origin: Origin, len: u64, kind: Kind) -> Result<Part> {
        let layout = bytes_layout(len)?;
        self.pieces.push(Piece { name: None, opaque: None, kind, layout, input: self.input, origin });
        Ok(Part { frame: self.pieces.len() - 1, style: Style::PLAIN })
    }
}
