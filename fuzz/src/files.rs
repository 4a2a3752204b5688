//! Any bytes as a tensor file of any format, as an archive of files, or as the metadata kept for a file.

use std::io::{Cursor, Write};

use gradpack::formats::{Files, Format, Original, Reader, Restorer};
use gradpack::model::{Loader, Options, Rules};
use gradpack::{Layout, Registry, Result, Tensor, TypeEx};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::input::{Input, put_shape};
use crate::{MAX_BYTES, nd4j, samples};

type Named = Vec<(String, Tensor)>;

/// A first byte of 0 says that a file or an archive follows. Any other picks a format, and a layout and metadata follow.
fn contents(mut input: Input) -> Option<(Format, Named, Vec<u8>)> {
    let Some(choice) = usize::from(input.byte()).checked_sub(1) else { return read(input.0).ok() };
    let layout =
        Layout::new(input.pick(TypeEx::ALL), &input.shape()).ok().filter(|layout| layout.len() < 256)?;
    let tensors = vec![("arr_0".into(), samples::tensor(layout, 0, 1))];
    Some((Format::ALL[choice % Format::ALL.len()], tensors, input.0.to_vec()))
}

pub fn run(registry: &Registry, input: &[u8]) {
    if let [0, file @ ..] = input {
        let _ = restore(registry, file);
        let _ = check_round_trip(registry, file);
    }
    let Some((format, tensors, metadata)) = contents(Input(input)) else { return };
    if let Ok(file) = write(format, &tensors, &metadata) {
        let (_, copy, _) = read(&file).expect("what was written can be read");
        assert!(values(copy) == values(tensors), "the values changed");
    }
}

fn options() -> Options<'static> {
    let mut options = Options::default();
    (options.threads, options.max_bytes) = (1, MAX_BYTES as u64);
    options
}

fn pack(registry: &Registry, file: &[u8], codec: &str) -> Result<Vec<u8>> {
    let (rules, mut archive) = (Rules::new(registry, [("*", registry.compressor(codec)?)])?, Vec::new());
    Files::file(file.into(), &rules, MAX_BYTES as u64)?.save(&mut archive, &options())?;
    Ok(archive)
}

/// Takes an archive every way that it can be taken, and gives its original unless that is too large.
fn restore(registry: &Registry, archive: &[u8]) -> Result<Option<Vec<u8>>> {
    let (loader, options) = (Loader::new(archive.into(), registry)?, options());
    let is_inside = |path: &str| !path.starts_with('/') && path.split('/').all(|name| name != "..");
    assert!(Original::paths(&loader).all(is_inside), "a path leaves its folder");
    let written = |restorer: Restorer| {
        let mut out = Vec::new();
        (restorer.size() <= options.max_bytes)
            .then(|| restorer.write(&mut out, &options).map(|()| out))
            .transpose()
    };
    let positions: Vec<_> = (0..loader.names().len()).collect();
    if loader.load(&positions, &options).is_ok() {
        loader.verify(&positions, &options).expect("what loads is intact");
        let _ = Restorer::tensors(&loader, &positions, Format::Safetensors, &options).and_then(written);
    }
    Restorer::original(&loader, &options).and_then(written)
}

/// A safetensors or npy file must come back with the same bytes, and any other with the same values.
fn check_round_trip(registry: &Registry, file: &[u8]) -> Result<()> {
    let ((format, tensors, _), archive) = (read(file)?, pack(registry, file, "NOOP")?);
    let restored = restore(registry, &archive);
    if matches!(format, Format::Safetensors | Format::Npy) {
        assert!(restored.expect("the archive restores").is_none_or(|it| it == file), "the bytes changed");
    } else if let Some(restored) = restored? {
        assert!(values(read(&restored)?.1) == values(tensors), "the values changed");
    }
    Ok(())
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

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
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

    let golden = |file: &[u8]| [&[0], file].concat();
    let mut seeds = vec![
        golden(include_bytes!("../../tests/golden/archives-v2/folder.gpk")),
        golden(include_bytes!("../../tests/golden/archives-v2/members.npz")),
        golden(include_bytes!("../../tests/golden/archives-v2/members.npz.gpk")),
        golden(include_bytes!("../../tests/golden/archives-v2/odd.safetensors")),
        golden(include_bytes!("../../tests/golden/archives-v2/odd.safetensors.gpk")),
    ];
    for file in files {
        let Ok((format, tensors, metadata)) = read(&file) else { continue };
        seeds.push([&[0], &file[..]].concat());
        seeds.extend(pack(registry, &file, "NOOP").map(|archive| [vec![0], archive].concat()));
        if let [(_, tensor)] = &tensors[..] {
            let choice = 1 + Format::ALL.iter().position(|&known| known == format).unwrap();
            let mut seed = vec![choice as u8, tensor.layout().type_ex() as u8];
            put_shape(&mut seed, tensor.layout().shape());
            seeds.push([seed, metadata].concat());
        }
    }
    seeds
}
