//! What earlier builds stored must decode to the same values for ever. `tests/golden/README.md` has the rules.

mod cases;
#[cfg(feature = "formats")]
mod sources;
#[cfg(feature = "formats")]
mod writer;

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use gradpack::{
    ArchiveReader, CompressionDescriptor, Context, ErrorFeedback, FeedbackOptions, SimdLevel, TensorView,
};
use twox_hash::XxHash3_64;

use crate::common::*;

/// The tensors of every saved feedback state.
const FEEDBACK_TENSORS: [(&str, &[usize]); 2] = [("bias", &[3]), ("weight", &[14, 12])];

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(file)
}

/// The files of a folder, each as `folder/name`.
fn files(folder: &str) -> Vec<String> {
    let names = fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| format!("{folder}/{}", name.display())).collect()
}

fn archive(file: &str) -> ArchiveReader<Cursor<Vec<u8>>> {
    ArchiveReader::new(Cursor::new(fs::read(path(file)).unwrap())).unwrap()
}

/// The name and descriptor of every golden frame.
fn frames() -> Vec<(String, CompressionDescriptor)> {
    let entries = |file: &String| {
        let mut archive = archive(file);
        let names: Vec<_> = archive.names().map(str::to_owned).collect();
        names.into_iter().enumerate().map(move |(at, name)| (name, archive.descriptor(at).unwrap()))
    };
    files("frames").iter().flat_map(entries).collect()
}

fn feedback_file(codec: &str, version: u8) -> String {
    format!("feedback/{}-v{version}.gps", codec.to_lowercase())
}

fn feedback(codec: &str) -> ErrorFeedback {
    let compressor = compressor(&REGISTRY.info(codec).unwrap().examples()[0]);
    ErrorFeedback::new(compressor, FeedbackOptions::default().momentum(0.5)).unwrap()
}

fn restored(file: &str) -> ErrorFeedback {
    let mut feedback = feedback(file.trim_start_matches("feedback/").rsplit_once("-v").unwrap().0);
    feedback.restore(&fs::read(path(file)).unwrap()).unwrap_or_else(|error| panic!("{file}: {error}"));
    feedback
}

/// The lines of `expected.txt` about one file, from what this build makes of it.
fn describe(file: &str, cx: &mut Context) -> Vec<String> {
    let line = |bytes: &[u8], what: &str| format!("{:016x}\t{file}\t{what}", XxHash3_64::oneshot(bytes));
    let mut lines = vec![line(&fs::read(path(file)).unwrap(), "bytes")];
    if file.starts_with("feedback/") {
        let feedback = restored(file);
        for (key, _) in FEEDBACK_TENSORS {
            let what = format!("{key}\tresidual after {} steps", feedback.steps());
            lines.push(line(bytemuck::cast_slice(feedback.residual(key).unwrap()), &what));
        }
        return lines;
    }
    let mut archive = archive(file);
    for (position, name) in archive.names().map(str::to_owned).enumerate().collect::<Vec<_>>() {
        let is_lossy = archive.descriptor(position).unwrap().is_lossy();
        let decoded = REGISTRY.decompress(archive.frame(position).unwrap(), cx);
        let mut tensor = decoded.unwrap_or_else(|error| panic!("{file}, {name}: {error}"));
        let (type_ex, values) = (tensor.layout().type_ex(), floats(&tensor));
        // CPUs differ in the NaN that arithmetic gives.
        let elements = tensor.as_bytes_mut().chunks_mut(type_ex.width()).zip(values);
        elements.filter(|(_, value)| is_lossy && value.is_nan()).for_each(|(bytes, _)| bytes.fill(0xFF));
        lines.push(line(tensor.as_bytes(), &format!("{name}\t{type_ex} {:?}", tensor.layout().shape())));
    }
    lines
}

#[test]
fn every_file_decodes_as_recorded_at_every_level() {
    let expected = fs::read_to_string(path("expected.txt")).unwrap();
    let mut cx = context();
    for level in SimdLevel::available() {
        cx.set_simd(level).unwrap();
        let files = ["frames", "archives", "feedback"].map(files).concat();
        let actual: Vec<_> = files.iter().flat_map(|file| describe(file, &mut cx)).collect();
        let changed: Vec<_> = expected.lines().filter(|&line| !actual.iter().any(|it| it == line)).collect();
        assert!(changed.is_empty(), "at {level}, these are gone or changed: {changed:#?}");
        assert_eq!(actual.len(), expected.lines().count(), "expected.txt does not list every file");
    }
}

#[test]
fn every_codec_payload_version_and_case_has_a_golden() {
    const ADVICE: &str = "run `cargo test --test suite -- --ignored add_missing_goldens`";
    let frames = frames();
    for info in REGISTRY.codecs() {
        let name = info.name();
        for version in 1..=info.payload_version() {
            let covered = frames.iter().any(|(_, frame)| {
                (frame.codec(), frame.payload_version()) == (name, version)
                    || frame.byte_stage() == Some(name)
            });
            assert!(covered, "{name} version {version} has no golden frame; {ADVICE}");
            let has_state = path(&feedback_file(name, version)).exists();
            assert!(has_state || !info.is_lossy(), "{name} version {version} has no saved state; {ADVICE}");
        }
    }
    for case in cases::all().iter().map(cases::Case::name) {
        assert!(frames.iter().any(|(name, _)| *name == case), "{case:?} has no golden frame; {ADVICE}");
    }
}

#[test]
fn every_saved_state_is_kept_whole_and_goes_on() {
    for file in files("feedback") {
        let mut feedback = restored(&file);
        assert!(feedback.save() == fs::read(path(&file)).unwrap(), "{file} lost something");
        let steps = feedback.steps();
        for (key, shape) in FEEDBACK_TENSORS {
            let gradient = gaussian(9, shape.iter().product(), 1.0);
            feedback.compress(key, &TensorView::new(&gradient, shape).unwrap(), &mut context()).unwrap();
        }
        assert!(feedback.commit() && feedback.steps() == steps + 1, "{file}");
    }
}
