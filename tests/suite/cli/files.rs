//! Files of any writer come back, and so do the golden archives of files.

use std::io::{Cursor, Read};

use serde_json::json;
use zip::CompressionMethod::{Deflated, Stored};

use super::*;
use crate::formats::{npy, plain_npy, safetensors, zip};

/// The name, method and content of each member of a zip.
pub fn members(file: &[u8]) -> Vec<(String, zip::CompressionMethod, Vec<u8>)> {
    let mut archive = zip::ZipArchive::new(Cursor::new(file)).unwrap();
    let member = |position| {
        let (mut member, mut content) = (archive.by_index(position).unwrap(), Vec::new());
        member.read_to_end(&mut content).unwrap();
        (member.name().unwrap().into_owned(), member.compression(), content)
    };
    (0..zip::ZipArchive::new(Cursor::new(file)).unwrap().len()).map(member).collect()
}

impl Sandbox {
    #[track_caller]
    fn restored(&self, file: &[u8], codec: &str) -> Vec<u8> {
        self.write("in", file);
        self.said(&format!("compress in -c {codec} -o a.gpk -f"));
        self.run("decompress a.gpk -o out -f");
        self.read("out")
    }
}

#[test]
fn any_writers_header_comes_back_byte_for_byte() {
    let (sandbox, data) = (Sandbox::new(), (0..20).collect::<Vec<u8>>());
    let a = r#""a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}"#;
    let b = r#""\u0062": { "shape": [3], "extra": 1, "data_offsets": [8, 20], "dtype": "F32" }"#;
    let empty = r#""e":{"dtype":"F16","shape":[0],"data_offsets":[8,8]}"#;
    let files = [
        safetensors(&format!("{{{a},{b}}}"), &data),
        safetensors(&format!("{{{b},\n{empty},{a},\"__metadata__\":null}}   \n"), &data),
        safetensors("{}", &[]),
        safetensors(r#"{"m":{"dtype":"BOOL","shape":[20],"data_offsets":[0,20]}}"#, &data),
        npy("{'shape': (2L, 5L), \"descr\": '>u2', 'fortran_order': True}  \n", &data),
        plain_npy("=f4", "(5,)", &data),
        plain_npy("<U5", "(1,)", &data),
        plain_npy("<f4", "(5,)", &data).repeat(2),
        zip(&[("a.npy", &plain_npy("<f4", "(5,)", &data))], Stored),
    ];
    for file in files {
        assert_eq!(sandbox.restored(&file, "EXACT"), file);
    }
}

#[test]
fn types_that_gradpack_cannot_compute_with_pass_under_any_codec() {
    let (sandbox, data) = (Sandbox::new(), matrix(1, 30, 40));
    for (dtype, len) in
        [("F4", 9600), ("F6_E2M3", 6400), ("F8_E8M0", 4800), ("F8_E5M2FNUZ", 4800), ("C64", 600)]
    {
        let header = json!({"w": {"dtype": dtype, "shape": [1, len], "data_offsets": [0, 4800]}});
        let file = safetensors(&header.to_string(), data.as_bytes());
        assert!(sandbox.restored(&file, "SIGN") == file && sandbox.restored(&file, "w=SIGN") == file);
        sandbox.run("decompress a.gpk --tensor w -o w.safetensors -f");
        let listed = &sandbox.json("inspect w.safetensors")["tensors"][0];
        assert_eq!((&listed["type"], &listed["shape"]), (&json!(dtype), &json!([1, len])));
        sandbox.refuse("decompress a.gpk -o w.npz", 1, &format!("\"w\": npz cannot hold {dtype}"));
    }
}

#[test]
fn every_member_of_a_zip_comes_back() {
    let (sandbox, weight) = (Sandbox::new(), file_of(Format::Npy, &[("", &matrix(1, 40, 40))]));
    let text = plain_npy("|S3", "()", b"csr");
    let listed = [("notes.txt", &b"text"[..]), ("w.npy", &weight), ("format.npy", &text), ("empty", b"")];
    for file in [zip(&listed, Stored), zip(&listed, Deflated)] {
        let before = members(&file);
        assert_eq!(members(&sandbox.restored(&file, "EXACT")), before);
        let after = members(&sandbox.restored(&file, "SIGN"));
        let same: Vec<_> = before.iter().zip(&after).map(|(before, after)| before == after).collect();
        assert_eq!(same, [true, false, true, true]);
    }
    sandbox.refuse("decompress a.gpk -o all.safetensors", 1, "\"format\": safetensors cannot hold");
    sandbox.run("decompress a.gpk --tensor format -o format.npy");
    assert_eq!(sandbox.read("format.npy"), text);
}

#[test]
fn golden_archives_restore_their_originals() {
    let golden = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/archives-v2");
    let files = |root: &std::path::Path| {
        let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
        let read = |it: walkdir::DirEntry| {
            (it.path().strip_prefix(root).unwrap().to_owned(), fs::read(it.path()).ok())
        };
        entries.map(read).collect::<Vec<_>>()
    };
    let sandbox = Sandbox::new();
    for name in ["folder", "odd.safetensors", "array.bin", "members.npz", "model.zip"] {
        let archive = golden.join(format!("{name}.gpk"));
        succeeded(sandbox.command(&format!("decompress -o {name}")).arg(archive).output().unwrap());
        if name.ends_with(".npz") || name.ends_with(".zip") {
            assert_eq!(members(&sandbox.read(name)), members(&fs::read(golden.join(name)).unwrap()));
        } else {
            assert_eq!(files(&sandbox.path(name)), files(&golden.join(name)));
        }
    }
}

#[test]
fn archives_of_version_1_give_their_files() {
    let sandbox = Sandbox::new();
    for format in Format::ALL {
        let archive = format!("{}/tests/golden/archives/{format}.gpk", env!("CARGO_MANIFEST_DIR"));
        fs::copy(archive, sandbox.path("old.gpk")).unwrap();
        sandbox.run("decompress old.gpk");
        let file = sandbox.json(&format!("inspect old.{}", format.extension()));
        let listed = sandbox.json("inspect old.gpk");
        assert_eq!(
            (&file["metadata"], &file["original_bytes"]),
            (&listed["metadata"], &listed["original_bytes"])
        );
    }
}
