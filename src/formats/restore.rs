//! An archive to the file or folder that it came from, or some of its tensors to a new file.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder};
use std::io::{BufWriter, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use super::{Format, Supply, bin, npy, zip};
use crate::archive::files::{Content, File, Member, Part, Style};
use crate::error::{Error, Result, ensure, error};
use crate::model::output::sync_folder;
use crate::model::workers::Workers;
use crate::model::{Loader, Options};
use crate::tensor::{Layout, Tensor};

/// What an archive came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Original {
    /// Tensors alone, as in an archive of version 1, from which a file can only be written anew.
    Tensors,
    /// One file.
    File,
    /// One zip, which is built anew from its members.
    Zip,
    /// A folder.
    Folder,
}

impl Original {
    /// What `loader`'s archive came from.
    pub fn of(loader: &Loader) -> Self {
        match loader.index.files.first().map(|root| &root.content) {
            None => Self::Tensors,
            Some(Content::Parts(_)) => Self::File,
            Some(Content::Zip(_)) => Self::Zip,
            Some(Content::Folder) => Self::Folder,
        }
    }

    /// The paths of a folder's files and folders, with `/` between names. Any other original has none.
    pub fn paths<'a>(loader: &'a Loader) -> impl Iterator<Item = &'a str> {
        loader.index.files.iter().skip(1).map(|file| file.path.as_str())
    }

    /// The files and zip members that hold bytes but no tensor, and so are in no file of the tensors.
    pub fn without_tensors<'a>(loader: &'a Loader) -> Vec<&'a str> {
        let tensors: HashSet<_> = loader.index.tensors.iter().map(|entry| entry.frame).collect();
        let is_other =
            |parts: &[Part]| !parts.is_empty() && parts.iter().all(|it| !tensors.contains(&it.frame));
        let mut names = Vec::new();
        for File { path, content, .. } in &loader.index.files {
            match content {
                Content::Parts(parts) if !path.is_empty() && is_other(parts) => names.push(path.as_str()),
                Content::Zip(members) => {
                    names.extend(members.iter().filter(|it| is_other(&it.parts)).map(|it| &*it.name))
                }
                _ => {}
            }
        }
        names
    }
}

/// Writes what an archive holds. Memory follows the largest tensor or zip member, each of which has been
/// held to the size limit.
#[derive(Debug)]
pub struct Restorer<'a> {
    loader: &'a Loader<'a>,
    /// The frames in the order that they are written.
    frames: Vec<usize>,
    layouts: HashMap<usize, Layout>,
    /// For a new file, its format and the positions of its tensors.
    conversion: Option<(Format, &'a [usize])>,
}

/// Gives the next frame, decoded.
type Next<'a> = &'a mut dyn FnMut() -> Result<Tensor>;

impl<'a> Restorer<'a> {
    /// For the [`Original`] file or folder.
    pub fn original(loader: &'a Loader<'a>, options: &Options) -> Result<Self> {
        let files = &loader.index.files;
        ensure!(!files.is_empty(), InvalidInput, "the archive holds tensors and no file");
        let parts = files.iter().flat_map(|file| file.content.parts());
        let restorer = Self::new(loader, parts.map(|part| part.frame).collect(), None, options)?;
        for file in files {
            let Content::Zip(members) = &file.content else { continue };
            for Member { name, parts, .. } in members {
                check_size(restorer.len_of(parts), options)
                    .map_err(|it| it.about(format_args!("zip member {name:?}")))?;
            }
        }
        Ok(restorer)
    }

    /// For a new file of the tensors at `positions`. It has the source's metadata if it has its format.
    pub fn tensors(
        loader: &'a Loader<'a>,
        positions: &'a [usize],
        format: Format,
        options: &Options,
    ) -> Result<Self> {
        let frames = positions.iter().map(|&position| Ok(loader.index.entry(position)?.frame));
        Self::new(loader, frames.collect::<Result<_>>()?, Some((format, positions)), options)
    }

    fn new(
        loader: &'a Loader<'a>,
        frames: Vec<usize>,
        conversion: Option<(Format, &'a [usize])>,
        options: &Options,
    ) -> Result<Self> {
        let with_layout = |frame| {
            let layout = loader.frame_header(frame)?.layout().clone();
            check_size(layout.byte_len() as u64, options).map(|()| (frame, layout))
        };
        let layouts = frames.iter().map(|&frame| with_layout(frame).map_err(|it| blame(loader, frame, it)));
        Ok(Self { loader, layouts: layouts.collect::<Result<_>>()?, frames, conversion })
    }

    /// The bytes that writing counts as its progress.
    pub fn size(&self) -> u64 {
        self.frames.iter().map(|frame| self.layouts[frame].byte_len() as u64).fold(0, u64::saturating_add)
    }

    /// Writes the file without seeking. A folder's files follow each other, which serves to check them.
    pub fn write(&self, mut out: impl Write, options: &Options) -> Result<()> {
        let index = &self.loader.index;
        self.decoding(options, |next| {
            let Some((format, positions)) = self.conversion else {
                index.files.iter().try_for_each(|file| self.write_file(&mut out, &file.content, next))?;
                return Ok(out.flush()?);
            };
            let entries = positions.iter().map(|&position| &index.tensors[position]);
            let tensors =
                entries.clone().map(|entry| (entry.name.clone(), self.layouts[&entry.frame].clone()));
            let (tensors, opaque): (Vec<_>, Vec<_>) =
                (tensors.collect(), entries.map(|it| it.opaque.as_ref()).collect());
            let is_source = index.source_format.parse().is_ok_and(|source: Format| source == format);
            let supply = &mut Supply { tensors: &tensors, opaque: &opaque, load: &mut |_| next() };
            format.write_supply(out, supply, if is_source { &index.metadata } else { &[] })
        })
    }

    /// Makes the folder at `root`, which must not exist, and waits until it is on the disk.
    /// An error leaves a part of it.
    ///
    /// Nothing can land outside `root`: paths only go down, and no link is made or met.
    pub fn write_folder(&self, root: &Path, options: &Options) -> Result<()> {
        let is_folder = self.conversion.is_none() && Original::of(self.loader) == Original::Folder;
        ensure!(is_folder, InvalidInput, "there is no folder to write");
        let mut folders = Vec::new();
        let mut create = |file: &File, next: Next| -> Result<()> {
            let path = below(root, &file.path)?;
            let (mut folder, mut new) = (DirBuilder::new(), fs::File::options());
            #[cfg(unix)]
            let _ =
                (folder.mode(u32::from(file.mode) & 0o777 | 0o700), new.mode(u32::from(file.mode) & 0o777));
            if let Content::Folder = file.content {
                folder.create(&path)?;
                folders.push(path);
                return Ok(());
            }
            let mut out = BufWriter::new(new.write(true).create_new(true).open(path)?);
            self.write_file(&mut out, &file.content, next)?;
            out.flush()?;
            Ok(out.get_ref().sync_data()?)
        };
        self.decoding(options, |next| {
            let mut files = self.loader.index.files.iter();
            files.try_for_each(|file| {
                create(file, next).map_err(|it| it.about(format_args!("{:?}", file.path)))
            })
        })?;
        Ok(folders.iter().try_for_each(|folder| sync_folder(folder))?)
    }

    fn len_of(&self, parts: &[Part]) -> u64 {
        parts.iter().map(|part| self.layouts[&part.frame].byte_len() as u64).fold(0, u64::saturating_add)
    }

    fn write_file(&self, out: &mut dyn Write, content: &Content, next: Next) -> Result<()> {
        match content {
            Content::Folder => Ok(()),
            Content::Parts(parts) => write_parts(out, parts, next),
            Content::Zip(members) => zip::write(out, |zip| {
                members.iter().try_for_each(|Member { name, deflated, parts }| {
                    write_parts(zip.start(name, self.len_of(parts), *deflated)?, parts, next)
                })
            }),
        }
    }

    fn decoding(&self, options: &Options, write: impl FnOnce(Next) -> Result<()>) -> Result<()> {
        let (loader, mut workers) = (self.loader, Workers::new(options)?);
        let jobs = self.frames.iter().map(|frame| (*frame, self.layouts[frame].byte_len())).collect();
        let decode =
            |frame, cx: &mut _| loader.decode_frame(frame, cx).map_err(|it| blame(loader, frame, it));
        workers.map(jobs, decode, |tensors| {
            write(&mut || {
                let tensor = tensors.next().expect("each frame is asked for once")?;
                (options.progress)(tensor.as_bytes().len() as u64).map(|()| tensor)
            })
        })
    }
}

fn check_size(len: u64, options: &Options) -> Result<()> {
    let limit = options.max_bytes;
    ensure!(len <= limit, Limit, "it decodes to {len} bytes, past the limit of {limit}");
    Ok(())
}

fn blame(loader: &Loader, frame: usize, error: Error) -> Error {
    match loader.index.tensors.iter().find(|entry| entry.frame == frame) {
        Some(entry) => error.about(format_args!("tensor {:?}", entry.name)),
        None => error.about(format_args!("frame {frame}")),
    }
}

/// The index has checked the names, but on Windows one can still hold a backslash or a drive.
fn below(root: &Path, path: &str) -> Result<PathBuf> {
    path.split_terminator('/').try_fold(root.to_owned(), |parent, name| {
        let is_plain = Path::new(name).components().eq([Component::Normal(name.as_ref())]);
        is_plain
            .then(|| parent.join(name))
            .ok_or_else(|| error!(Unsupported, "this system has no such names"))
    })
}

fn write_parts(out: &mut dyn Write, parts: &[Part], next: Next) -> Result<()> {
    for part in parts {
        let mut tensor = next()?;
        match &part.style {
            &Style::Packed { big_endian, fortran_order } => {
                let layout = tensor.layout().clone();
                npy::restyle(
                    tensor.as_bytes_mut(),
                    layout.type_ex(),
                    layout.shape(),
                    big_endian,
                    fortran_order,
                )?;
                out.write_all(tensor.as_bytes())?;
            }
            Style::Nd4j(json) => bin::write_styled(out, &tensor.view(), json)?,
        }
    }
    Ok(())
}
