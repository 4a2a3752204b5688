//! Folders on the command line.

use std::os::unix::fs::{PermissionsExt, symlink};

use zip::CompressionMethod::Deflated;

use super::*;
use crate::archive::sealed;
use crate::formats::zip;

impl Sandbox {
    /// Has `m/`: two shards with a tensor in common, a second model, and other files.
    fn with_folder() -> Self {
        let (sandbox, tied, other) = (Self::new(), matrix(1, 200, 100), matrix(2, 40, 40));
        let array = file_of(Format::Npy, &[("", &other)]);
        sandbox.write("m/1.safetensors", file_of(Format::Safetensors, &[("embed", &tied), ("fc", &other)]));
        sandbox.write("m/2.safetensors", file_of(Format::Safetensors, &[("head", &tied)]));
        sandbox.write("m/vae/a.safetensors", file_of(Format::Safetensors, &[("fc", &other)]));
        sandbox.write("m/vae/b.safetensors", file_of(Format::Safetensors, &[("fc", &other)]));
        sandbox.write("m/stats.npy", &array);
        sandbox.write("m/packed.npz", zip(&[("mean.npy", &array)], Deflated));
        sandbox.write("m/config.json", "{}".repeat(600_000));
        sandbox.write("m/.hidden é\n", "");
        fs::create_dir(sandbox.path("m/empty")).unwrap();
        sandbox
    }

    #[track_caller]
    fn assert_same(&self, a: &str, b: &str) {
        succeeded(Command::new("diff").arg("-r").args([a, b].map(|name| self.path(name))).output().unwrap());
    }

    fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777
    }
}

#[test]
fn a_folder_comes_back_with_equal_tensors_stored_once() {
    let sandbox = Sandbox::with_folder();
    sandbox.write("m/run.sh", "true");
    fs::set_permissions(sandbox.path("m/run.sh"), fs::Permissions::from_mode(0o700)).unwrap();
    sandbox.run("compress m/");
    assert!(sandbox.read("m.gpk").len() < 90_000);
    sandbox.run("decompress m.gpk -o back-1.7B");
    sandbox.assert_same("m", "back-1.7B");
    assert_eq!(["m.gpk", "back-1.7B", "back-1.7B/run.sh"].map(|it| sandbox.mode(it)), [0o600, 0o700, 0o700]);
    sandbox.run("decompress m.gpk -o /dev/null");

    assert!(sandbox.said("decompress m.gpk -o all.safetensors").contains("leaves out \"config.json\""));
    let names: Vec<_> = sandbox.tensors("all.safetensors").into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["embed", "fc", "head", "stats", "vae/a.safetensors/fc", "vae/b.safetensors/fc"]);
    let listing = sandbox.json("inspect m.gpk");
    assert_eq!([&listing["tensors"][2]["same_as"], &listing["files"][1]], ["embed", "1.safetensors"]);
}

#[test]
fn a_lossy_codec_changes_only_tensors() {
    let sandbox = Sandbox::with_folder();
    sandbox.write("m/pointer.safetensors", "version https://git-lfs.github.com/spec/v1\n");
    let said = sandbox.said("compress m -c BFLOAT16");
    assert!(said.contains("warning: pointer.safetensors: this is not a tensor file"), "{said}");
    assert!(said.contains("3 of the files, with 1.14 MiB: config.json, pointer.safetensors"), "{said}");
    sandbox.run("decompress m.gpk -o back");
    let is_same = |name| sandbox.read(&format!("m/{name}")) == sandbox.read(&format!("back/{name}"));
    assert!(is_same("config.json") && is_same("pointer.safetensors") && !is_same("2.safetensors"));
    assert!(sandbox.tensors("back/packed.npz")[0].1 == sandbox.tensors("back/stats.npy")[0].1);
}

#[test]
fn links_are_followed_and_what_is_no_file_is_refused() {
    let sandbox = Sandbox::with_folder();
    fs::create_dir(sandbox.path("snapshot")).unwrap();
    symlink("../model.safetensors", sandbox.path("snapshot/weights.safetensors")).unwrap();
    symlink("../m/vae", sandbox.path("snapshot/vae")).unwrap();
    sandbox.run("compress snapshot -o g.gpk");
    sandbox.run("decompress g.gpk");
    sandbox.assert_same("snapshot", "g");
    assert!(!sandbox.path("g/weights.safetensors").is_symlink());
    sandbox.refuse("compress snapshot -o model.safetensors --force", 1, "is an input");

    for (target, cause) in [("nothing", "snapshot/odd"), (".", "loop"), ("/dev/null", "\"odd\" is no file")] {
        symlink(target, sandbox.path("snapshot/odd")).unwrap();
        sandbox.refuse("compress snapshot", 1, cause);
        fs::remove_file(sandbox.path("snapshot/odd")).unwrap();
    }
    sandbox.write(&format!("snapshot/{}file", "d/".repeat(64)), "");
    sandbox.refuse("compress snapshot", 1, "nested past the limit of 64");
}

#[test]
fn a_folder_is_replaced_only_by_force_only_whole_and_only_if_nothing_is_lost() {
    let sandbox = Sandbox::with_folder();
    sandbox.run("compress m");
    let mut archive = sandbox.read("m.gpk");
    archive[70_000] ^= 1;
    sandbox.write("bad.gpk", archive);
    sandbox.refuse("decompress bad.gpk", 1, "checksum");
    sandbox.refuse("decompress m.gpk", 1, "--force");
    sandbox.refuse("decompress m.gpk -o -", 2, "holds a folder");
    sandbox.refuse("decompress m.gpk -o . --force", 1, "current folder");

    sandbox.write("old/config.json", "old");
    sandbox.write("old/vae/notes", "mine");
    sandbox.refuse("decompress m.gpk -o old --force", 1, "\"vae/notes\", which replacing it would lose");
    fs::remove_dir_all(sandbox.path("old/vae")).unwrap();
    sandbox.refuse("decompress bad.gpk -o old --force", 1, "checksum");
    assert_eq!(sandbox.read("old/config.json"), b"old");
    // A link in the old folder leads nothing out of the new one.
    sandbox.write("outside/kept", "");
    symlink("../outside", sandbox.path("old/vae")).unwrap();
    sandbox.run("decompress m.gpk -o old --force");
    sandbox.assert_same("m", "old");
    assert_eq!(fs::read_dir(sandbox.path("outside")).unwrap().count(), 1);
}

#[test]
fn no_path_leaves_the_output_folder() {
    let sandbox = Sandbox::new();
    let write_archive = |paths: &[&str]| {
        let file =
            |path: &&str| [&(path.len() as u16).to_le_bytes(), path.as_bytes(), b"\xA4\x01\x01\0"].concat();
        let start = [&[0; 8][..], &[paths.len() as u8 + 1], b"\0\0\xED\x01\0"].concat();
        sandbox.write("g.gpk", sealed(2, &[], &[start, paths.iter().flat_map(file).collect()].concat()));
    };
    let absolute = sandbox.path("escaped").display().to_string();
    for path in ["../escaped", "../../escaped", "a/../../escaped", &absolute, "", "a//b", "./a", "a\0"] {
        write_archive(&[path]);
        sandbox.refuse("decompress g.gpk", 1, "does not stay within");
    }
    write_archive(&["a", "a"]);
    sandbox.refuse("decompress g.gpk", 1, "exists");
    write_archive(&["..a"]);
    sandbox.run("decompress g.gpk");
    assert!(sandbox.path("g/..a").is_file());
}

#[test]
#[cfg(target_os = "linux")]
fn a_folder_needs_neither_its_size_in_memory_nor_its_files_open() {
    let sandbox = Sandbox::new();
    let array = file_of(Format::Npy, &[("", &matrix(1, 4, 4))]);
    (0..100).for_each(|number| sandbox.write(&format!("m/{number}.npy"), &array));
    sandbox.write("m/large", vec![7; 48 << 20]);
    for arguments in ["compress m --threads 2", "decompress m.gpk -o back --threads 2"] {
        succeeded(sandbox.under("ulimit -n 20 && ulimit -d 32768", arguments).output().unwrap());
    }
    sandbox.assert_same("m", "back");
    sandbox.refuse_command(&mut sandbox.under("ulimit -f 1", "decompress m.gpk -o full"), 1, "too large");
}
