//! Archives of other programs' files, whose stored metadata must go on restoring those files.

use std::io::Cursor;

use gradpack::formats::{Format, Reader};
use gradpack::{ArchiveWriter, Layout, Tensor, TypeEx};

use super::{archive, files, path};
use crate::common::*;

fn write(format: Format, tensors: &[(String, Tensor)], metadata: &[u8]) -> Reader<'static> {
    let layouts: Vec<(String, Layout)> =
        tensors.iter().map(|(name, tensor)| (name.clone(), tensor.layout().clone())).collect();
    let fill = |position: usize, bytes: &mut [u8]| {
        bytes.copy_from_slice(tensors[position].1.as_bytes());
        Ok(())
    };
    let mut file = Vec::new();
    format.write(&mut file, &layouts, metadata, fill).unwrap();
    Reader::new(Cursor::new(file), u64::MAX).unwrap()
}

pub fn file_for(format: Format) -> String {
    format!("archives/{format}.gpk")
}

/// An archive of a small file with unusual metadata.
pub fn pack(format: Format) -> Vec<u8> {
    let named = |name: &str, type_ex| (name.to_owned(), tensor(&gaussian(10, 6, 9.0), type_ex, &[2, 3]));
    let tensors = [named("arr_0", TypeEx::Float), named("étape", TypeEx::Int64)];
    let (count, metadata) = match format {
        Format::Safetensors => (2, r#"{"z":"first","format":"pt"}"#),
        Format::Npy => (1, r#"{"arr_0":{"big_endian":true,"fortran_order":true}}"#),
        Format::Npz => (2, r#"{"étape":{"deflated":true}}"#),
        _ => (1, ""),
    };
    let mut source = write(format, &tensors[..count], metadata.as_bytes());
    let mut writer = ArchiveWriter::new(Vec::new(), format.name(), source.metadata()).unwrap();
    for position in 0..count {
        let frame = compressor("NOOP").compress(&source.read(position).unwrap().view(), &mut context());
        writer.add(&source.tensors()[position].0, &frame.unwrap()).unwrap();
    }
    writer.finish().unwrap()
}

#[test]
fn every_format_has_an_archive_that_restores_its_file() {
    for &format in Format::ALL {
        assert!(path(&file_for(format)).exists(), "{format} has no golden archive");
    }
    for file in files("archives") {
        let mut archive = archive(&file);
        let names: Vec<_> = archive.names().map(str::to_owned).collect();
        let decode = |(position, name)| {
            (name, REGISTRY.decompress(archive.frame(position).unwrap(), &mut context()).unwrap())
        };
        let tensors: Vec<_> = names.into_iter().enumerate().map(decode).collect();
        let mut source = write(archive.source_format().parse().unwrap(), &tensors, archive.metadata());
        assert_eq!(source.metadata(), archive.metadata(), "{file}");
        for (position, (name, tensor)) in tensors.iter().enumerate() {
            assert!(
                source.read(position).unwrap() == *tensor && source.tensors()[position].0 == *name,
                "{file}"
            );
        }
    }
}
