//! Adding to `tests/golden`. Nothing here changes a file or a line that exists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use gradpack::formats::Format;
use gradpack::{ArchiveWriter, Seed, TensorView};

use super::{FEEDBACK_TENSORS, cases, describe, feedback, feedback_file, frames, path, sources};
use crate::common::*;

fn add(file: &str, bytes: impl FnOnce() -> Vec<u8>) {
    if !path(file).exists() {
        std::fs::write(path(file), bytes()).unwrap();
        let mut expected = File::options().append(true).open(path("expected.txt")).unwrap();
        describe(file, &mut context()).iter().for_each(|line| writeln!(expected, "{line}").unwrap());
    }
}

fn add_frames() {
    let (known, mut cx, mut archives) = (frames(), context(), BTreeMap::new());
    cx.set_seed(Seed::new(11));
    for case in cases::all().iter().filter(|case| known.iter().all(|(name, _)| *name != case.name())) {
        let compressor = compressor(&case.descriptor);
        let new = || ArchiveWriter::new(Vec::new(), "", &[]).unwrap();
        let writer = archives.entry(compressor.info().name().to_lowercase()).or_insert_with(new);
        writer.add(&case.name(), &compressor.compress(&case.input().view(), &mut cx).unwrap()).unwrap();
    }
    for (codec, writer) in archives {
        let mut names = (1..).map(|batch| format!("frames/{codec}-{batch}.gpk"));
        add(&names.find(|file| !path(file).exists()).unwrap(), || writer.finish().unwrap());
    }
}

fn saved_state(codec: &str) -> Vec<u8> {
    let mut feedback = feedback(codec);
    for step in 0..2 {
        for (key, shape) in FEEDBACK_TENSORS {
            let gradient = gaussian(step, shape.iter().product(), 1.0);
            feedback.compress(key, &TensorView::new(&gradient, shape).unwrap(), &mut context()).unwrap();
        }
        assert!(feedback.commit());
    }
    feedback.rescale(0.5).unwrap();
    feedback.save()
}

#[test]
#[ignore = "writes to tests/golden"]
fn add_missing_goldens() {
    add_frames();
    for info in REGISTRY.codecs().filter(|info| info.is_lossy()) {
        add(&feedback_file(info.name(), info.payload_version()), || saved_state(info.name()));
    }
    Format::ALL.iter().for_each(|&format| add(&sources::file_for(format), || sources::pack(format)));
}
