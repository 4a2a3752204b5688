//! The `.gpk` archive.

use std::io::{Cursor, Read, Seek, SeekFrom};

use gradpack::{ArchiveReader, ArchiveWriter, Context, ErrorKind, Registry, Result, TensorView};

fn frame(values: &[f32]) -> Vec<u8> {
    let compressor = Registry::new().compressor("NOOP").unwrap();
    compressor.compress(&TensorView::from_slice(values), &mut Context::new().unwrap()).unwrap()
}

fn archive(tensors: &[(&str, &[f32])]) -> Vec<u8> {
    let mut writer = ArchiveWriter::new(Vec::new(), "npz", b"\x00meta").unwrap();
    tensors.iter().for_each(|(name, values)| writer.add(name, &frame(values)).unwrap());
    writer.finish().unwrap()
}

fn decode_all(bytes: &[u8]) -> Result<Vec<(String, Vec<f32>)>> {
    let (registry, mut cx) = (Registry::new(), Context::new()?);
    let mut reader = ArchiveReader::new(Cursor::new(bytes))?;
    let names: Vec<_> = reader.names().map(str::to_owned).collect();
    let decode = |(position, name)| {
        Ok((name, registry.decompress(reader.frame(position)?, &mut cx)?.as_slice()?.to_vec()))
    };
    names.into_iter().enumerate().map(decode).collect()
}

#[test]
fn names_order_and_metadata_come_back() {
    let bytes = archive(&[("z", &[1.0, 2.0]), ("", &[]), ("é\n/a", &[3.0])]);
    let expected = [("z".into(), vec![1.0, 2.0]), (String::new(), vec![]), ("é\n/a".into(), vec![3.0])];
    assert_eq!(decode_all(&bytes).unwrap(), expected);
    let mut reader = ArchiveReader::new(Cursor::new(bytes)).unwrap();
    assert_eq!((reader.source_format(), reader.metadata()), ("npz", &b"\x00meta"[..]));
    assert_eq!(reader.descriptor(0).unwrap().layout().shape(), [2]);
    assert_eq!(reader.frame(3).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(decode_all(&archive(&[])).unwrap(), []);
}

/// An archive of this version around frames and an index.
pub fn sealed(version: u8, frames: &[u8], index: &[u8]) -> Vec<u8> {
    let (len, checksum) = (index.len() as u32, twox_hash::XxHash3_64::oneshot(index));
    [b"\x89GPKA\r\n", &[version][..], frames, index, &len.to_le_bytes(), &checksum.to_le_bytes(), b"AKPG"]
        .concat()
}

#[test]
fn the_layouts_are_the_documented_ones() {
    let (frame, start) = (frame(&[1.0]), &b"\x03\0npz\x05\0\0\0\0meta"[..]);
    let index = [start, &[1, frame.len() as u8], b"\x01\x01\0w\0\0\0", &[0]].concat();
    assert_eq!(archive(&[("w", &[1.0])]), sealed(2, &frame, &index));

    let index = [start, b"\x01\0\0\0\x01\0w", &(frame.len() as u64).to_le_bytes()].concat();
    assert_eq!(decode_all(&sealed(1, &frame, &index)).unwrap(), [("w".into(), vec![1.0])]);
    assert_eq!(decode_all(&sealed(3, &frame, &index)).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn an_index_that_names_what_is_not_there_is_refused() {
    let frame = frame(&[1.0]);
    let refuse = |lists: &[u8], cause| {
        let index = [&[0; 6][..], &[1, frame.len() as u8], lists].concat();
        crate::common::assert_fails(decode_all(&sealed(2, &frame, &index)), cause);
    };
    refuse(b"\x01\x01\0w\x01\0\0\0", "a tensor names a frame");
    refuse(b"\0\x01\0\0\0\0\x01\x01\x01\0", "a file names a frame");
    refuse(b"\0\x01\x01\0a\0\0\x01\0", "neither one file nor one folder");
    refuse(b"\0\x01\0\0\0\0\x03", "unknown kind");
    refuse(b"\xff\xff\x7f", "more tensors than the limit");
    refuse(b"\0\x01\0\0\0\0\x01\xff\xff\xff\x7f", "more parts of files than the limit");
}

#[test]
fn a_bare_frame_is_an_archive_of_one_tensor() {
    let bytes = frame(&[4.0]);
    assert_eq!(decode_all(&bytes).unwrap(), [("arr_0".into(), vec![4.0])]);
    assert!(decode_all(&bytes.repeat(2)).is_err());
}

#[test]
fn every_bit_flip_truncation_and_addition_is_an_error() {
    let bytes = archive(&[("weight", &[1.0, -2.0, 3.0]), ("bias", &[0.5])]);
    for bit in 0..8 * bytes.len() {
        let mut flipped = bytes.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(decode_all(&flipped).is_err(), "bit {bit}");
    }
    for len in 0..bytes.len() {
        assert!(decode_all(&bytes[..len]).is_err(), "length {len}");
    }
    assert!(decode_all(&[&bytes[..], &[0]].concat()).is_err());
    assert!(decode_all(&bytes.repeat(2)).is_err());
}

#[test]
fn a_refused_frame_leaves_the_writer_usable() {
    let frame = frame(&[1.0]);
    let mut writer = ArchiveWriter::new(Vec::new(), "", &[]).unwrap();
    let longest = "n".repeat(4096);
    writer.add(&longest, &frame).unwrap();
    assert_eq!(writer.add(&longest, &frame).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(writer.add(&"n".repeat(4097), &frame).unwrap_err().kind(), ErrorKind::Limit);
    assert!(writer.add("cut", &frame[..frame.len() - 1]).is_err());
    assert_eq!(decode_all(&writer.finish().unwrap()).unwrap(), [(longest, vec![1.0])]);
    assert_eq!(ArchiveWriter::new(Vec::new(), "", &vec![0; 128 << 20]).unwrap_err().kind(), ErrorKind::Limit);
}

struct Counted<'a>(Cursor<&'a [u8]>, &'a mut usize);

impl Read for Counted<'_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(out).inspect(|len| *self.1 += len)
    }
}

impl Seek for Counted<'_> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn one_frame_is_read_without_the_others() {
    let large = vec![1.0; 100_000];
    let bytes = archive(&[("before", &large), ("wanted", &[2.0]), ("after", &large)]);
    let mut read = 0;
    let mut reader = ArchiveReader::new(Counted(Cursor::new(&bytes), &mut read)).unwrap();
    assert_eq!(reader.frame(1).unwrap(), frame(&[2.0]));
    assert!(read < 200, "{read} bytes were read");
}
