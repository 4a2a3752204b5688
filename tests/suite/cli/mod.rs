//! The `gradpack` binary, run as a user runs it.

mod base;
mod bench;
mod commands;
mod files;
#[cfg(unix)]
mod folders;
#[cfg(target_os = "linux")]
mod limits;
mod lossy;
mod nd4j;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};

use gradpack::formats::{Format, Reader};
use gradpack::{Layout, Tensor, TypeEx};

const BINARY: &str = env!("CARGO_BIN_EXE_gradpack");
/// Markup, a terminal escape in its 7-bit and 8-bit forms, a line break and a change of direction.
const HOSTILE: &str = "<img src=x onerror=alert(1)>\"\u{1b}[2J\u{9b}31m\n\u{202e}{{7*7}}";

/// A scratch directory that commands run in.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    /// Starts with `model.safetensors`: a float matrix, integers and a tensor with a hostile name.
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let tensors = [
            ("weight", TypeEx::Float, &[30, 40][..]),
            ("steps", TypeEx::Int64, &[3]),
            (HOSTILE, TypeEx::Float, &[]),
        ];
        let tensors =
            tensors.map(|(name, type_ex, shape)| (name.to_owned(), Layout::new(type_ex, shape).unwrap()));
        sandbox.write_model("model.safetensors", &tensors);
        sandbox
    }

    fn write_model(&self, name: &str, tensors: &[(String, Layout)]) {
        let metadata = serde_json::json!({"z": HOSTILE, "format": "pt"}).to_string();
        let file = File::create(self.path(name)).unwrap();
        let fill = |position: usize, bytes: &mut [u8]| {
            for (at, word) in bytes.chunks_exact_mut(4).enumerate() {
                let noise = ((at + position + 1) as u32).wrapping_mul(0x9e37_79b9) as i32;
                word.copy_from_slice(&(noise as f32 * 1e-12).to_le_bytes());
            }
            Ok(())
        };
        Format::Safetensors.write(file, tensors, metadata.as_bytes(), fill).unwrap();
    }

    /// Writes a file and any folders above it.
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn tensors(&self, name: &str) -> Vec<(String, Tensor)> {
        let mut reader = Reader::new(File::open(self.path(name)).unwrap(), u64::MAX).unwrap();
        (0..reader.tensors().len())
            .map(|at| (reader.tensors()[at].0.clone(), reader.read(at).unwrap()))
            .collect()
    }

    fn listing(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `arguments` are split at spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(self.0.path()).args(arguments.split(' '));
        command
    }

    /// Runs a command that must succeed with nothing on standard error, and returns what it printed.
    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        String::from_utf8(succeeded(self.command(arguments).output().unwrap())).unwrap()
    }

    /// Runs a command that must succeed, and returns what it said on standard error.
    #[track_caller]
    fn said(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{message}");
        assert_inert(&message);
        message
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Runs a command that must fail with `status`, say `words` and leave no file behind.
    #[track_caller]
    fn refuse(&self, arguments: &str, status: i32, words: &str) {
        self.refuse_command(&mut self.command(arguments), status, words);
    }

    #[track_caller]
    fn refuse_command(&self, command: &mut Command, status: i32, words: &str) {
        let before = self.listing();
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(status) && message.contains(words),
            "{}: {message}",
            output.status
        );
        assert_inert(&message);
        assert_eq!(self.listing(), before);
    }
}

fn file_of(format: Format, tensors: &[(&str, &Tensor)]) -> Vec<u8> {
    let layouts: Vec<_> = tensors.iter().map(|(name, it)| (name.to_string(), it.layout().clone())).collect();
    let (mut file, fill) = (Vec::new(), |position: usize, out: &mut [u8]| {
        out.copy_from_slice(tensors[position].1.as_bytes());
        Ok(())
    });
    format.write(&mut file, &layouts, &[], fill).unwrap();
    file
}

/// Gaussian weights.
fn matrix(seed: u64, rows: usize, columns: usize) -> Tensor {
    crate::common::tensor(
        &crate::common::gaussian(seed, rows * columns, 0.02),
        TypeEx::Float,
        &[rows, columns],
    )
}

#[track_caller]
fn succeeded(output: Output) -> Vec<u8> {
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

#[track_caller]
fn assert_inert(text: &str) {
    assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
}
