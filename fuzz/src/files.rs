//! Any bytes as a tensor file of any format, and any bytes as the metadata that an archive keeps for one.

use std::io::Cursor;

use gradpack::formats::{Format, Reader};
use gradpack::{Layout, Registry, Result, Tensor, TypeEx};

use crate::input::Input;
use crate::{MAX_BYTES, nd4j, samples};

type Named = Vec<(String, Tensor)>;

/// A first byte of 0 says that a file follows. Any other picks the format whose metadata follows.
pub fn run(_: &Registry, input: &[u8]) {
    let mut input = Input(input);
    let (format, tensors, metadata) = match usize::from(input.byte()) {
        0 => match read(input.0) {
            Ok(contents) => contents,
            Err(_) => return,
        },
        choice => (Format::ALL[(choice - 1) % Format::ALL.len()], matrix(), input.0.to_vec()),
    };
    if let Ok(file) = write(format, &tensors, &metadata) {
        let (_, copy, _) = read(&file).expect("what was written can be read");
        // Some formats store no names.
        assert!(
            copy.iter().map(|named| &named.1).eq(tensors.iter().map(|named| &named.1)),
            "the values changed"
        );
    }
}

fn read(file: &[u8]) -> Result<(Format, Named, Vec<u8>)> {
    let mut reader = Reader::new(Cursor::new(file), MAX_BYTES as u64)?;
    let tensors = (0..reader.tensors().len())
        .map(|position| Ok((reader.tensors()[position].0.clone(), reader.read(position)?)))
        .collect::<Result<_>>()?;
    Ok((reader.format(), tensors, reader.metadata().to_vec()))
}

fn write(format: Format, tensors: &Named, metadata: &[u8]) -> Result<Vec<u8>> {
    let layouts: Vec<(String, Layout)> =
        tensors.iter().map(|(name, tensor)| (name.clone(), tensor.layout().clone())).collect();
    let mut file = Vec::new();
    format.write(&mut file, &layouts, metadata, |position, bytes| {
        bytes.copy_from_slice(tensors[position].1.as_bytes());
        Ok(())
    })?;
    Ok(file)
}

fn matrix() -> Named {
    vec![("arr_0".into(), samples::small(TypeEx::Float, &[3, 4]))]
}

pub fn seeds(_: &Registry) -> Vec<Vec<u8>> {
    let one = |type_ex, shape| vec![("arr_0".to_owned(), samples::small(type_ex, shape))];
    let mut contents: Vec<Named> = TypeEx::ALL.iter().map(|&type_ex| one(type_ex, &[2, 3])).collect();
    contents.extend([Vec::new(), one(TypeEx::Float, &[]), one(TypeEx::Int16, &[2, 0, 3])]);
    contents
        .push([matrix(), vec![("layer/bïas \"0\"".into(), samples::small(TypeEx::Double, &[5]))]].concat());
    let metadata = [
        "",
        r#"{"format":"pt"}"#,
        r#"{"arr_0":{"big_endian":true,"fortran_order":true}}"#,
        r#"{"arr_0":{"deflated":true}}"#,
    ];
    let mut files = Vec::new();
    for &format in Format::ALL {
        for tensors in &contents {
            files.extend(metadata.iter().flat_map(|metadata| write(format, tensors, metadata.as_bytes())));
        }
    }
    for array in nd4j::arrays() {
        files.push(Vec::new());
        array.write(files.last_mut().unwrap()).unwrap();
    }

    let mut seeds = Vec::new();
    for file in files {
        if let Ok((format, _, metadata)) = read(&file) {
            let choice = 1 + Format::ALL.iter().position(|&known| known == format).unwrap() as u8;
            seeds.extend([[&[0], &file[..]].concat(), [&[choice], &metadata[..]].concat()]);
        }
    }
    seeds
}
