//! Little memory, a full disk, a closed pipe and signals.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use gradpack::{Layout, TypeEx};

use super::{BINARY, Sandbox, succeeded};
use crate::formats::{plain_npy, zip};

impl Sandbox {
    /// A command under a shell setting such as `ulimit`.
    fn under(&self, setting: &str, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        command.current_dir(self.0.path()).args(["-c", &format!("{setting} && exec \"$0\" \"$@\""), BINARY]);
        command.args(arguments.split(' '));
        command
    }

    /// A command whose heap and other private memory are capped.
    fn with_heap(&self, mebibytes: usize, arguments: &str) -> Command {
        self.under(&format!("ulimit -d {}", mebibytes << 10), arguments)
    }

    fn write_large(&self, count: usize, mebibytes_each: usize) {
        let layout = Layout::new(TypeEx::Float, &[mebibytes_each << 8, 1024]).unwrap();
        let tensors: Vec<_> = (0..count).map(|layer| (format!("layer{layer}"), layout.clone())).collect();
        self.write_model("large.safetensors", &tensors);
    }
}

fn streams_within(heap: usize, count: usize, mebibytes_each: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_large(count, mebibytes_each);
    for arguments in ["compress large.safetensors -o g.gpk", "decompress g.gpk"] {
        succeeded(sandbox.with_heap(heap, arguments).output().unwrap());
    }
    let compared = Command::new("cmp")
        .args(["large.safetensors", "g.safetensors"].map(|name| sandbox.path(name)))
        .output();
    succeeded(compared.unwrap());
    sandbox
}

#[test]
fn a_file_larger_than_the_heap_streams() {
    let sandbox = streams_within(24, 48, 1);
    // The cap does bite: bench holds the whole file.
    sandbox.refuse_command(&mut sandbox.with_heap(24, "bench large.safetensors -c NOOP"), 1, "memory");
}

#[test]
#[ignore = "writes 6 GiB"]
fn two_gibibytes_stream_within_256_mebibytes() {
    streams_within(256, 82, 25);
}

#[test]
fn a_zip_bomb_is_refused_within_the_heap() {
    let sandbox = Sandbox::new();
    let zeros = plain_npy("|u1", &format!("({},)", 32 << 20), &vec![0; 32 << 20]);
    fs::write(sandbox.path("bomb.npz"), zip(&[("a.npy", &zeros)], ::zip::CompressionMethod::Deflated))
        .unwrap();
    sandbox.refuse_command(&mut sandbox.with_heap(24, "compress bomb.npz"), 1, "memory");
    sandbox.refuse("compress bomb.npz --max-bytes 16MiB", 1, "inflates to");
}

#[test]
fn a_full_disk_leaves_the_old_output() {
    let sandbox = Sandbox::new();
    sandbox.run("compress model.safetensors -o g.gpk");
    fs::write(sandbox.path("old.npz"), "old").unwrap();
    for command in ["compress model.safetensors", "decompress g.gpk"] {
        for output in ["old.npz", "new.npz"] {
            sandbox.refuse_command(
                &mut sandbox.under("ulimit -f 1", &format!("{command} -o {output} --force")),
                1,
                output,
            );
        }
        let full = File::options().write(true).open("/dev/full").unwrap();
        sandbox.refuse_command(sandbox.command(&format!("{command} -o -")).stdout(full), 1, "No space left");
    }
    assert_eq!(sandbox.read("old.npz"), b"old");
}

#[test]
fn a_closed_pipe_fails_data_and_ends_a_report_quietly() {
    let sandbox = Sandbox::new();
    let closed = || std::io::pipe().unwrap().1;
    sandbox.refuse_command(
        sandbox.command("compress model.safetensors -o -").stdout(closed()),
        1,
        "Broken pipe",
    );
    succeeded(sandbox.command("inspect model.safetensors").stdout(closed()).output().unwrap());
    assert_eq!(sandbox.command("inspect missing").stderr(closed()).status().unwrap().code(), Some(1));
}

#[test]
fn a_kill_in_mid_write_leaves_the_old_output() {
    let sandbox = Sandbox::new();
    sandbox.write_large(32, 1);
    fs::write(sandbox.path("g.gpk"), "old").unwrap();
    let before = sandbox.listing();
    let is_partial = |name: &String| {
        name.ends_with(".tmp") && fs::metadata(sandbox.path(name)).is_ok_and(|file| file.len() > 0)
    };
    for signal in [2, 15, 9] {
        let mut child =
            sandbox.command("compress large.safetensors -c ZSTD:level=19 -o g.gpk --force").spawn().unwrap();
        while !sandbox.listing().iter().any(is_partial) {
            assert!(child.try_wait().unwrap().is_none(), "the command ended before the signal");
            std::thread::sleep(Duration::from_millis(1));
        }
        succeeded(
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).output().unwrap(),
        );
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(sandbox.read("g.gpk"), b"old");
        // No process can clean up after SIGKILL.
        assert!(signal == 9 || sandbox.listing() == before);
    }
}

#[test]
fn outputs_get_ordinary_permissions_and_special_files_stay() {
    let sandbox = Sandbox::new();
    let mode = || fs::metadata(sandbox.path("g.gpk")).unwrap().permissions().mode() & 0o777;
    succeeded(sandbox.under("umask 027", "compress model.safetensors -o g.gpk").output().unwrap());
    assert_eq!(mode(), 0o640);

    symlink("g.gpk", sandbox.path("link")).unwrap();
    succeeded(
        sandbox.under("umask 022", "compress model.safetensors -c NOOP -o link --force").output().unwrap(),
    );
    assert!(sandbox.path("link").is_symlink() && mode() == 0o640);

    succeeded(Command::new("mkfifo").arg(sandbox.path("fifo")).output().unwrap());
    let child =
        sandbox.command("compress model.safetensors -c NOOP -o fifo").stderr(Stdio::piped()).spawn().unwrap();
    let mut piped = Vec::new();
    File::open(sandbox.path("fifo")).unwrap().read_to_end(&mut piped).unwrap();
    succeeded(child.wait_with_output().unwrap());
    assert_eq!(piped, sandbox.read("g.gpk"));
}
