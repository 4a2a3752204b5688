//! ND4J files on the command line.

use std::io::{Cursor, Write};

use gradpack::nd4j::{Algorithm, Array, Container, Era, Message};
use gradpack::{Order, ShapeInfo, TensorView};
use zip::write::SimpleFileOptions;

use super::files::members;
use super::*;
use crate::nd4j::{big_endian, little_endian, serde_header, shared_files, stream_header, written};

const STORED: [f32; 6] = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0];
const LOGICAL: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const COLUMN_MAJOR: [i64; 8] = [2, 2, 3, 1, 2, 0, 1, 102];

fn old_stream() -> Vec<u8> {
    [stream_header("HEAP", &COLUMN_MAJOR, 6, "FLOAT"), big_endian(&STORED)].concat()
}

/// As Java writes one: deflated, with the sizes after each member.
fn model_zip(coefficients: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new_stream(Cursor::new(Vec::new()));
    for (name, bytes) in
        [("configuration.json", &b"{}"[..]), ("coefficients.bin", coefficients), (HOSTILE, b"")]
    {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner().into_inner()
}

impl Sandbox {
    /// What comes back from compressing `file` with `codec`, and decompressing it to the default name.
    #[track_caller]
    fn through(&self, file: &[u8], codec: &str) -> Vec<u8> {
        fs::write(self.path("a.bin"), file).unwrap();
        self.said(&format!("compress a.bin --force{codec}"));
        fs::remove_file(self.path("a.bin")).unwrap();
        self.run("decompress a.bin.gpk");
        self.read("a.bin")
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_files_come_back_byte_for_byte_and_convert_in_logical_order() {
    let sandbox = Sandbox::new();
    for (path, facts) in shared_files() {
        let file = fs::read(&path).unwrap();
        assert!(sandbox.through(&file, "") == file, "{}", path.display());
        assert_eq!(sandbox.json("inspect a.bin")["tensors"][0]["shape"], facts["shape"]);
        let expected = Array::read(&file, u64::MAX).unwrap().view().unwrap().to_tensor().unwrap();
        for output in ["b.bin", "b.npy", "b.safetensors"] {
            sandbox.run(&format!("decompress a.bin.gpk --force -o {output}"));
            assert_eq!(sandbox.tensors(output), [("arr_0".to_owned(), expected.clone())]);
        }
    }
}

#[test]
fn every_kind_of_array_comes_back_as_it_was() {
    let sandbox = Sandbox::new();
    let serde = |word_len| [serde_header(1, &COLUMN_MAJOR, word_len), little_endian(&STORED)].concat();
    let compressed =
        |file: &[u8], algorithm| written(&Array::read(file, 99).unwrap().compress(algorithm).unwrap());
    let integers = Array::new(&TensorView::from_slice(&[7, -8]), Container::Stream, Era::LongShape).unwrap();
    let original = ShapeInfo::packed(Layout::new(TypeEx::Float, &[4, 5]).unwrap(), Order::RowMajor);
    let message = Message::from_words(&[1, 20, 0x3F80_0000, 0, -20]).unwrap();
    let files = [
        old_stream(),
        serde(4),
        serde(8),
        serde_header(1, &[0, 8200, 1, 99], 8),
        [serde(8), serde(4)].concat(),
        compressed(&old_stream(), Algorithm::Float16),
        compressed(&serde(8), Algorithm::Gzip),
        compressed(&written(&integers), Algorithm::Gzip),
        written(&Array::from_message(&message, &original, Era::JavaCpp).unwrap()),
    ];
    for file in files {
        assert_eq!(sandbox.through(&file, ""), file);
    }
}

#[test]
fn values_outrank_the_style_that_they_came_in() {
    let sandbox = Sandbox::new();
    let read = |file: &[u8]| Array::read(file, 99).unwrap();
    let gaps = [stream_header("JAVACPP", &[1, 3, 2, 0, 2, 99], 6, "FLOAT"), big_endian(&STORED)].concat();
    let packed =
        [stream_header("JAVACPP", &[1, 3, 1, 0, 1, 99], 3, "FLOAT"), big_endian(&LOGICAL[..3])].concat();
    assert_eq!(sandbox.through(&gaps, ""), packed);

    // BFLOAT16 turns 32767 into 32768, which INT16 cannot hold.
    let plain = Array::new(&TensorView::from_slice(&[32767.0f32]), Container::Stream, Era::JavaCpp).unwrap();
    let back =
        read(&sandbox.through(&written(&plain.compress(Algorithm::Int16).unwrap()), " -c arr_0=BFLOAT16"));
    assert_eq!((back.payload(), back.buffer().as_slice().unwrap()), (None, &[32768.0f32][..]));
}

#[test]
fn longs_that_the_first_release_wrote_in_eight_bytes_keep_their_values() {
    let (sandbox, longs) = (Sandbox::new(), [0, -2, (1i64 << 40) + 1]);
    let header = stream_header("JAVACPP", &[1, 3, 1, 0, 1, 99], 3, "LONG");
    let wide = [header, longs.map(i64::to_be_bytes).concat()].concat();
    let file = sandbox.through(&[&wide[..], &old_stream(), &wide].concat(), "");
    let mut rest = &file[..];
    let [first, _, last] = [(); 3].map(|()| Array::read_next(&mut rest, 99).unwrap());
    assert_eq!([&first, &last].map(|array| array.buffer().as_slice::<i64>().unwrap()), [longs; 2]);
}

#[test]
fn a_model_zip_comes_back_whole_or_gives_its_coefficients() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("net.zip"), model_zip(&old_stream())).unwrap();
    sandbox.run("compress net.zip");
    fs::remove_file(sandbox.path("net.zip")).unwrap();
    sandbox.run("decompress net.zip.gpk");
    assert_eq!(members(&sandbox.read("net.zip")), members(&model_zip(&old_stream())));
    let note = sandbox.said("decompress net.zip.gpk -o net.bin");
    assert!(note.contains("leaves out \"configuration.json\""), "{note}");
    assert_eq!(sandbox.read("net.bin"), old_stream());
    sandbox.said("decompress net.zip.gpk -o net.npy");
    assert_eq!(sandbox.tensors("net.npy")[0].1.as_slice::<f32>().unwrap(), LOGICAL);
    let listing = sandbox.json("inspect net.zip");
    assert_eq!(
        (&listing["format"], &listing["tensors"][0]["name"]),
        (&"nd4j".into(), &"coefficients".into())
    );
    for input in ["net.zip", "net.bin"] {
        assert_eq!(sandbox.json(&format!("bench {input} -c FLOAT16"))["results"][0]["input_bytes"], 24);
    }
}

#[test]
fn other_formats_become_a_stream_of_the_latest_era() {
    let sandbox = Sandbox::new();
    sandbox.run("compress model.safetensors -o g.gpk");
    sandbox.refuse("decompress g.gpk -o all.bin", 1, "one tensor, not 3");
    sandbox.run("decompress g.gpk -o weight.bin --tensor weight");
    let weight = &sandbox.tensors("model.safetensors")[0].1;
    let header = stream_header("MIXED_DATA_TYPES", &[2, 30, 40, 40, 1, 8192, 1, 99], 1200, "FLOAT");
    assert!(sandbox.read("weight.bin") == [header, big_endian(weight.as_slice().unwrap())].concat());
}

#[test]
fn bad_files_are_refused_by_name_and_leave_nothing() {
    let sandbox = Sandbox::new();
    let zeros =
        Array::new(&TensorView::from_slice(&[0.0f32; 1 << 14]), Container::Stream, Era::JavaCpp).unwrap();
    let bomb = written(&zeros.compress(Algorithm::Gzip).unwrap());
    let one =
        |words: &[i64], count| [stream_header("LONG_SHAPE", words, count, "FLOAT"), vec![0; 4]].concat();
    let cases = [
        (serde_header(1, &[33; 70], 8), "rank 33"),
        (one(&[1, -1, 1, 0, 1, 99], 1), "negative size"),
        (one(&[1, 2, 1, 0, 1, 99], 1), "leaves a buffer"),
        (one(&[1, 1 << 40, 1, 0, 1, 99], 1 << 40), "cut short"),
        (one(&[1, 1 << 40, 0, 0, 1, 99], 1), "max-bytes"),
        ([old_stream(), b"tail".to_vec()].concat(), "more follows"),
        (bomb, "max-bytes"),
    ];
    for (file, words) in cases {
        for (name, bytes) in [("bad.zip", model_zip(&file)), ("bad.bin", file)] {
            fs::write(sandbox.path(name), bytes).unwrap();
            sandbox.refuse(&format!("compress {name} --max-bytes 16KiB"), 1, words);
        }
    }
}

#[test]
fn metadata_that_does_not_fit_the_tensor_is_refused() {
    let file = old_stream();
    let metadata = Reader::new(Cursor::new(&file), 0).unwrap().metadata().to_vec();
    let tensors = [("arr_0".to_owned(), Layout::new(TypeEx::Float, &[3, 2]).unwrap())];
    let mut out = Vec::new();
    crate::common::assert_fails(
        Format::Nd4j.write(&mut out, &tensors, &metadata, |_, _| Ok(())),
        "another tensor",
    );
    assert!(out.is_empty());
}
