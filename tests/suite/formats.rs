//! safetensors, npy and npz. `tests/interop` holds them to the files of numpy and safetensors themselves.

use std::io::{Cursor, Write};

use gradpack::formats::{Format, Reader};
use gradpack::{Error, ErrorKind, Layout, Result, TypeEx};
use zip::CompressionMethod::{self, Deflated, Stored};

pub fn npy(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn plain_npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}\n"), data)
}

pub fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn zip(members: &[(&str, &[u8])], method: CompressionMethod) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(name, zip::write::SimpleFileOptions::default().compression_method(method)).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// The first byte of each central directory record of a zip.
fn central_records(zip: &[u8]) -> Vec<usize> {
    (0..zip.len()).filter(|&at| zip[at..].starts_with(b"PK\x01\x02")).collect()
}

fn read_all(file: &[u8]) -> Result<Vec<(String, Layout, Vec<u8>)>> {
    let mut reader = Reader::new(Cursor::new(file), 1 << 20)?;
    let entries = reader.tensors().to_vec().into_iter().enumerate();
    entries
        .map(|(position, (name, layout))| Ok((name, layout, reader.read(position)?.as_bytes().to_vec())))
        .collect()
}

fn pattern(position: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at * 7 + position) as u8).collect()
}

fn write(format: Format, tensors: &[(String, Layout)], metadata: &[u8]) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let written = format.write(&mut file, tensors, metadata, |position, bytes| {
        bytes.copy_from_slice(&pattern(position, bytes.len()));
        Ok(())
    });
    assert_eq!(written.is_err(), file.is_empty(), "a refusal comes before any output");
    written.map(|()| file)
}

fn entry(name: &str, type_ex: TypeEx, shape: &[usize]) -> (String, Layout) {
    (name.to_owned(), Layout::new(type_ex, shape).unwrap())
}

#[track_caller]
fn assert_refused(file: &[u8], kind: ErrorKind, words: &str) {
    let error = read_all(file).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

#[test]
fn every_type_and_shape_comes_back_or_is_refused_by_name() {
    use TypeEx::{Bfloat16, E4m3, E5m2, Float8};
    let shapes: [&[usize]; 5] = [&[2, 3], &[], &[0], &[3, 0], &[5]];
    for format in [Format::Safetensors, Format::Npy, Format::Npz] {
        let missing =
            if format == Format::Safetensors { &[Float8][..] } else { &[Float8, Bfloat16, E4m3, E5m2] };
        for &type_ex in TypeEx::ALL {
            let names = if format == Format::Npy { ["arr_0"; 5] } else { ["z", "a/b.npy", "m", "é \"", ""] };
            let tensors: Vec<_> =
                names.iter().zip(shapes).map(|(name, shape)| entry(name, type_ex, shape)).collect();
            for tensors in tensors.chunks(if format == Format::Npy { 1 } else { 5 }) {
                let file = write(format, tensors, &[]);
                if missing.contains(&type_ex) {
                    assert!(file.unwrap_err().to_string().contains(type_ex.name()));
                    continue;
                }
                let expected = tensors.iter().cloned().enumerate().map(|(position, (name, layout))| {
                    let bytes = pattern(position, layout.byte_len());
                    (name, layout, bytes)
                });
                assert_eq!(read_all(&file.unwrap()).unwrap(), expected.collect::<Vec<_>>());
            }
        }
    }
}

#[test]
fn lists_that_a_format_cannot_hold_are_refused() {
    let named =
        |names: &[&str]| names.iter().map(|name| entry(name, TypeEx::Float, &[1])).collect::<Vec<_>>();
    assert!(write(Format::Npy, &named(&["a", "b"]), &[]).is_err());
    assert!(write(Format::Npz, &named(&["a", "a"]), &[]).is_err());
    assert!(write(Format::Npz, &named(&["a\0b"]), &[]).is_err());
    assert!(write(Format::Safetensors, &named(&["__metadata__"]), &[]).is_err());
    for format in [Format::Safetensors, Format::Npz] {
        assert_eq!(read_all(&write(format, &[], &[]).unwrap()).unwrap(), []);
    }
}

#[test]
fn big_endian_fortran_arrays_read_row_major_and_are_restored() {
    let stored = [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6];
    let file = npy("{'shape': (2L, 3L), \"descr\": '>u2', 'fortran_order': True}  \n", &stored);
    let mut reader = Reader::new(Cursor::new(file), 0).unwrap();
    let tensor = reader.read(0).unwrap();
    assert_eq!(
        (tensor.layout().shape(), tensor.as_slice::<u16>().unwrap()),
        (&[2, 3][..], &[1, 2, 3, 4, 5, 6][..])
    );

    let mut restored = Vec::new();
    let (tensors, metadata) = (reader.tensors().to_vec(), reader.metadata().to_vec());
    Format::Npy
        .write(&mut restored, &tensors, &metadata, |position, out| reader.read_into(position, out))
        .unwrap();
    assert!(restored[10..].starts_with(b"{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3), }"));
    assert_eq!(restored[128..], stored);
}

#[test]
fn an_npy_file_that_is_no_plain_array_is_one_opaque_tensor() {
    let files = [
        plain_npy("<c8", "(1,)", &[1; 8]),
        plain_npy("|O", "(1,)", b"a pickle"),
        plain_npy("<M8[ns]", "(1,)", &[2; 8]),
        plain_npy("<f4", &"(".repeat(5000), &[]),
        plain_npy("<f4", &format!("(1{},)", "+0".repeat(100)), &[0; 4]),
        plain_npy("<f4", &format!("({})", "1,".repeat(33)), &[0; 4]),
        plain_npy("<f4", "(1,)", &[3; 4]).repeat(2),
    ];
    for file in files {
        let mut reader = Reader::new(Cursor::new(&file), 0).unwrap();
        assert_eq!(reader.opaque_type(0).unwrap().name, "npy");
        assert_eq!(reader.read(0).unwrap().as_bytes(), file);
    }
}

#[test]
fn a_written_zip_has_each_size_in_front_of_its_data() {
    let tensors = [entry("a", TypeEx::Float, &[300]), entry("b", TypeEx::Int8, &[7])];
    let file = write(Format::Npz, &tensors, br#"{"b":{"deflated":true}}"#).unwrap();
    // As Java's `ZipInputStream` does, this never sees the central directory.
    let (mut stream, mut sizes) = (&file[..], Vec::new());
    while let Some(mut member) = zip::read::read_zipfile_from_stream(&mut stream).unwrap() {
        sizes.push((member.size(), std::io::copy(&mut member, &mut std::io::sink()).unwrap()));
    }
    assert_eq!(sizes, [(1328, 1328), (135, 135)]);
}

#[test]
fn bad_npy_headers_name_their_fault() {
    use ErrorKind::Corrupt;
    assert_refused(b"", Corrupt, "empty");
    assert_refused(b"name,value\n1,2\n", Corrupt, "not a tensor file");
    assert_refused(&plain_npy("<f4", "(-1,)", &[]), Corrupt, "shape");
    assert_refused(&plain_npy("<f4", "(274877906944,)", &[]), Corrupt, "cut short");
    assert_refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff", Corrupt, "header");
    assert!(read_all(&plain_npy("<f4", "(4294967296, 4294967296, 4294967296)", &[])).is_err());
}

#[test]
fn bad_safetensors_headers_name_their_fault() {
    use ErrorKind::{Corrupt, InvalidInput, Limit};
    let tensor = |name, dtype, len, offsets| {
        format!(r#""{name}":{{"dtype":"{dtype}","shape":[{len}],"data_offsets":{offsets}}}"#)
    };
    let file = |entries: &[String]| safetensors(&format!("{{{}}}", entries.join(",")), &[0; 8]);
    assert_refused(&file(&[tensor("a", "", 1, "[0,8]")]), Corrupt, "dtype");
    assert_refused(&file(&[tensor("a", "F32", 3, "[0,8]")]), Corrupt, "12 bytes");
    assert_refused(&file(&[tensor("a", "F32", 1, "[4,8]")]), Corrupt, "begins at 4");
    assert_refused(&file(&[tensor("a", "F32", 4, "[0,16]")]), Corrupt, "cut short");
    assert_refused(
        &file(&[tensor("a", "F32", 1, "[0,4]"), tensor("a", "F32", 1, "[4,8]")]),
        InvalidInput,
        "two tensors",
    );
    let endless_shape = format!(r#"{{"a":{{"shape":[{}"#, "1,".repeat(33));
    assert_refused(&safetensors(&endless_shape, &[]), Corrupt, "rank 32");
    assert_refused(&safetensors(r#"{"__metadata__":{"step":1}}"#, &[]), Corrupt, "step");
    assert_refused(b"\0\0\0\0\0\x01\0\0{}", Limit, "header");
}

#[test]
fn zip_bombs_are_refused_from_their_directory() {
    use ErrorKind::{Corrupt, Limit};
    let zeros = plain_npy("|u1", "(600000,)", &vec![0; 600_000]);
    assert_eq!(read_all(&zip(&[("a.npy", &zeros)], Deflated)).unwrap().len(), 1);
    let pair = zip(&[("a.npy", &zeros), ("b.npy", &zeros)], Deflated);
    assert_refused(&pair, Limit, "inflates to");

    let small = plain_npy("|u1", "(1,)", &[0]);

    // A central record has the inflated size at 24 and the member's offset at 42.
    let pair = zip(&[("a.npy", &small), ("b.npy", &small)], Deflated);
    let patched = |field: usize, value: u32| {
        let mut file = pair.clone();
        file[central_records(&pair)[1] + field..][..4].copy_from_slice(&value.to_le_bytes());
        file
    };
    assert_refused(&patched(24, 1 << 19), Corrupt, "cannot hold");
    assert_refused(&patched(42, 0), Corrupt, "overlap");
}

#[test]
fn a_damaged_npz_fails_its_crc_and_a_failed_write_is_no_zip() {
    let mut file = zip(&[("a.npy", &plain_npy("|u1", "(4,)", b"data"))], Stored);
    let last_element = central_records(&file)[0] - 1;
    file[last_element] ^= 1;
    assert!(read_all(&file).unwrap_err().to_string().contains("checksum"));
    assert_refused(&zip(&[("model/data.pkl", b"pickled")], Stored), ErrorKind::Unsupported, "torch.save");

    let (tensors, mut partial) = (["a", "b", "c"].map(|name| entry(name, TypeEx::Float, &[1])), Vec::new());
    let fail_last =
        |position, _: &mut [u8]| if position < 2 { Ok(()) } else { Err(Error::new(ErrorKind::Io, "gone")) };
    assert!(Format::Npz.write(&mut partial, &tensors, &[], fail_last).is_err());
    assert_refused(&partial, ErrorKind::Corrupt, "cut short");
}

#[test]
fn truncations_are_errors_and_bit_flips_never_panic() {
    let tensors = [entry("a", TypeEx::Float, &[2, 2])];
    let deflated = br#"{"a":{"deflated":true}}"#;
    for (format, metadata) in
        [(Format::Safetensors, &b""[..]), (Format::Npy, b""), (Format::Npz, b""), (Format::Npz, deflated)]
    {
        let file = write(format, &tensors, metadata).unwrap();
        for len in 0..file.len() {
            assert!(read_all(&file[..len]).is_err(), "{format} cut to {len}");
        }
        for bit in 0..8 * file.len() {
            let mut flipped = file.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            let intact =
                read_all(&flipped).unwrap_or_default().iter().all(|tensor| tensor.2 == pattern(0, 16));
            assert!(intact || format != Format::Npz, "bit {bit} got past the CRC");
        }
    }
}
