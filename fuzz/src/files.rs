//! Any bytes as a tensor file of any format, and any bytes as the metadata that an archive keeps for one.

use std::io::{Cursor, Write};

use gradpack::formats::{Format, Reader};
use gradpack::{Layout, Registry, Result, Tensor, TypeEx};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::input::{Input, put_shape};
use crate::{MAX_BYTES, nd4j, samples};

type Named = Vec<(String, Tensor)>;

/// A first byte of 0 says that a file follows. Any other picks a format, and a layout and metadata follow.
fn contents(mut input: Input) -> Option<(Format, Named, Vec<u8>)> {
    let Some(choice) = usize::from(input.byte()).checked_sub(1) else { return read(input.0).ok() };
    let layout =
        Layout::new(input.pick(TypeEx::ALL), &input.shape()).ok().filter(|layout| layout.len() < 256)?;
    let tensors = vec![("arr_0".into(), samples::tensor(layout, 0, 1))];
    Some((Format::ALL[choice % Format::ALL.len()], tensors, input.0.to_vec()))
}

pub fn run(_: &Registry, input: &[u8]) {
    let Some((format, tensors, metadata)) = contents(Input(input)) else { return };
    if let Ok(file) = write(format, &tensors, &metadata) {
        let (_, copy, _) = read(&file).expect("what was written can be read");
        assert!(values(copy) == values(tensors), "the values changed");
    }
}

/// Some formats store no names, and ND4J has only one byte for true.
fn values(tensors: Named) -> Vec<Tensor> {
    let mut tensors: Vec<_> = tensors.into_iter().map(|(_, tensor)| tensor).collect();
    for flags in tensors.iter_mut().filter(|tensor| tensor.layout().type_ex() == TypeEx::Bool) {
        flags.as_bytes_mut().iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
    }
    tensors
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

fn model_zip(coefficients: &[u8]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in [("configuration.json", &b"{}"[..]), ("coefficients.bin", coefficients)] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))
            .unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn seeds(_: &Registry) -> Vec<Vec<u8>> {
    let one = |type_ex, shape| vec![("arr_0".to_owned(), samples::small(type_ex, shape))];
    let mut contents: Vec<Named> = TypeEx::ALL.iter().map(|&type_ex| one(type_ex, &[2, 3])).collect();
    contents.extend([Vec::new(), one(TypeEx::Float, &[]), one(TypeEx::Int16, &[2, 0, 3])]);
    contents.push(
        [
            one(TypeEx::Float, &[3, 4]),
            vec![("layer/bïas \"0\"".into(), samples::small(TypeEx::Double, &[5]))],
        ]
        .concat(),
    );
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
        let file = nd4j::written(&array);
        files.extend([model_zip(&file), file.repeat(2), file]);
    }

    let mut seeds = Vec::new();
    for file in files {
        let Ok((format, tensors, metadata)) = read(&file) else { continue };
        seeds.push([&[0], &file[..]].concat());
        if let [(_, tensor)] = &tensors[..] {
            let choice = 1 + Format::ALL.iter().position(|&known| known == format).unwrap();
            let mut seed = vec![choice as u8, tensor.layout().type_ex() as u8];
            put_shape(&mut seed, tensor.layout().shape());
            seeds.push([seed, metadata].concat());
        }
    }
    seeds
}
