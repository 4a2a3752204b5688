//! How an archive's frames make up the files that it came from.

use super::fields::{Quota, check_text, put_list, put_text, read_list, read_text};
use crate::error::{Result, ensure, error};
use crate::wire::{Reader, put_varint};

/// Files and folders, and apart from them the members of all zips.
const MAX_FILES: usize = 1 << 20;
const MAX_PARTS: usize = 1 << 22;
/// The most names in a path.
const MAX_DEPTH: usize = 64;

const BIG_ENDIAN: u8 = 1;
const FORTRAN_ORDER: u8 = 2;
const ND4J: u8 = 4;

/// A file or a folder. An archive of a folder starts with the folder, and one of a file has only the file.
/// Either has the empty path.
#[derive(Clone, Debug)]
pub(crate) struct File {
    /// Names with `/` between them.
    pub path: String,
    /// Unix permission bits.
    pub mode: u16,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Folder,
    Parts(Vec<Part>),
    Zip(Vec<Member>),
}

#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub name: String,
    pub deflated: bool,
    pub parts: Vec<Part>,
}

/// The run of a file's bytes that one frame decodes to.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub frame: usize,
    pub style: Style,
}

/// How a frame's elements lie in a file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Style {
    Packed {
        big_endian: bool,
        fortran_order: bool,
    },
    /// As an ND4J array, under the header that this JSON describes.
    Nd4j(String),
}

impl Style {
    /// As a frame decodes.
    pub const PLAIN: Self = Self::Packed { big_endian: false, fortran_order: false };
}

impl Content {
    pub fn parts(&self) -> Box<dyn Iterator<Item = &Part> + '_> {
        match self {
            Self::Folder => Box::new(std::iter::empty()),
            Self::Parts(parts) => Box::new(parts.iter()),
            Self::Zip(members) => Box::new(members.iter().flat_map(|member| &member.parts)),
        }
    }

    pub fn parts_mut(&mut self) -> Box<dyn Iterator<Item = &mut Part> + '_> {
        match self {
            Self::Folder => Box::new(std::iter::empty()),
            Self::Parts(parts) => Box::new(parts.iter_mut()),
            Self::Zip(members) => Box::new(members.iter_mut().flat_map(|member| &mut member.parts)),
        }
    }
}

pub(crate) fn file_quota() -> Quota {
    Quota::new(MAX_FILES, "files and folders")
}

fn member_quota() -> Quota {
    Quota::new(MAX_FILES, "zip members")
}

pub(crate) fn part_quota() -> Quota {
    Quota::new(MAX_PARTS, "parts of files")
}

/// Refuses a path that is not a plain way down from a folder.
pub(crate) fn check_path(path: &str) -> Result<()> {
    check_text(path)?;
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
    ensure!(path.split('/').all(is_name), Corrupt, "the path {path:?} does not stay within its folder");
    let depth = path.split('/').count();
    ensure!(depth <= MAX_DEPTH, Limit, "the path {path:?} is nested past the limit of {MAX_DEPTH}");
    Ok(())
}

pub(crate) fn check(files: &[File], frame_count: usize) -> Result<()> {
    let Some((root, others)) = files.split_first() else { return Ok(()) };
    let is_rooted = root.path.is_empty() && (others.is_empty() || matches!(root.content, Content::Folder));
    ensure!(is_rooted, Corrupt, "the archive's files are neither one file nor one folder");
    file_quota().take(files.len())?;
    others.iter().try_for_each(|file| check_path(&file.path))?;
    let (mut member_quota, mut part_quota) = (member_quota(), part_quota());
    for file in files {
        if let Content::Zip(members) = &file.content {
            member_quota.take(members.len())?;
            members.iter().try_for_each(|member| check_text(&member.name))?;
        }
        for part in file.content.parts() {
            part_quota.take(1)?;
            ensure!(part.frame < frame_count, Corrupt, "a file names a frame that the archive lacks");
            if let Style::Nd4j(json) = &part.style {
                check_text(json)?;
            }
        }
    }
    Ok(())
}

pub(super) fn encode(out: &mut Vec<u8>, files: &[File]) {
    put_list(out, files, |out, file| {
        put_text(out, &file.path);
        out.extend(file.mode.to_le_bytes());
        match &file.content {
            Content::Folder => out.push(0),
            Content::Parts(parts) => {
                out.push(1);
                put_list(out, parts, encode_part);
            }
            Content::Zip(members) => {
                out.push(2);
                put_list(out, members, |out, member| {
                    put_text(out, &member.name);
                    out.push(member.deflated.into());
                    put_list(out, &member.parts, encode_part);
                });
            }
        }
    });
}

fn encode_part(out: &mut Vec<u8>, part: &Part) {
    put_varint(out, part.frame as u64);
    match &part.style {
        &Style::Packed { big_endian, fortran_order } => {
            out.push(u8::from(big_endian) * BIG_ENDIAN + u8::from(fortran_order) * FORTRAN_ORDER);
        }
        Style::Nd4j(json) => {
            out.push(ND4J);
            put_text(out, json);
        }
    }
}

pub(super) fn decode(fields: &mut Reader<'_>) -> Result<Vec<File>> {
    let (mut member_quota, mut part_quota) = (member_quota(), part_quota());
    read_list(fields, &mut file_quota(), |fields| {
        let (path, mode) = (read_text(fields)?, u16::from_le_bytes(fields.array()?));
        let content = match fields.u8()? {
            0 => Content::Folder,
            1 => Content::Parts(read_list(fields, &mut part_quota, decode_part)?),
            2 => Content::Zip(read_list(fields, &mut member_quota, |fields| {
                let (name, deflated) = (read_text(fields)?, fields.u8()? != 0);
                Ok(Member { name, deflated, parts: read_list(fields, &mut part_quota, decode_part)? })
            })?),
            kind => return Err(error!(Unsupported, "the archive has a file of the unknown kind {kind}")),
        };
        Ok(File { path, mode, content })
    })
}

fn decode_part(fields: &mut Reader<'_>) -> Result<Part> {
    let frame = fields.varint()?;
    let style = match fields.u8()? {
        flags @ ..ND4J => {
            Style::Packed { big_endian: flags & BIG_ENDIAN != 0, fortran_order: flags & FORTRAN_ORDER != 0 }
        }
        ND4J => Style::Nd4j(read_text(fields)?),
        style => return Err(error!(Unsupported, "the archive has a part of the unknown style {style}")),
    };
    Ok(Part { frame, style })
}
