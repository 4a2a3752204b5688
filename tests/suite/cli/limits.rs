//! Little memory, a full disk, a closed pipe and signals.

use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use gradpack::{ArchiveWriter, Layout, Tensor, TypeEx};

use super::{BINARY, Sandbox, succeeded};
use crate::common::{REGISTRY, context};
use crate::exact::forged;
use crate::formats::{plain_npy, safetensors, zip};
use crate::frames::{deflated, stage_bombs, tebibyte_frame};

impl Sandbox {
    /// A command under a shell setting such as `ulimit`.
    pub(super) fn under(&self, setting: &str, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        command.current_dir(self.0.path()).args(["-c", &format!("{setting} && exec \"$0\" \"$@\""), BINARY]);
        command.args(arguments.split(' '));
        command
    }

    /// A command whose heap and other private memory are capped.
    pub(super) fn with_heap(&self, mebibytes: usize, arguments: &str) -> Command {
        // Each thread's stack counts too.
        let threads = if arguments.starts_with("inspect") { "" } else { " --threads 2" };
        self.under(&format!("ulimit -d {}", mebibytes << 10), &format!("{arguments}{threads}"))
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
fn factors_that_outgrow_the_heap_are_refused() {
    let zeros = Tensor::zeros(Layout::new(TypeEx::E4m3, &[16 << 20]).unwrap()).unwrap();
    let frame = REGISTRY.compress(&zeros.view(), "RATE", &mut context()).unwrap();
    // Two columns and one component, all in empty blocks: 32 MiB of factors from 18 bytes.
    let coding = |mode: u8| [&[mode][..], &1f32.to_le_bytes(), &[0]].concat();
    let side_info = [coding(0xC0), vec![2, 1, 0, 0, 7], coding(0x80), vec![1]].concat();
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("g.gpk"), forged(&frame, 0, |old| old.clone_from(&side_info))).unwrap();
    for heap in [32, 64] {
        sandbox.refuse_command(&mut sandbox.with_heap(heap, "decompress g.gpk"), 1, "memory");
    }
}

#[test]
fn metadata_does_not_grow_into_a_huge_tree() {
    let (sandbox, metadata) = (Sandbox::new(), format!(r#"{{"a":[{}0]}}"#, "0,".repeat(1 << 20)));
    let header = format!(r#"{{"__metadata__":{metadata}}}"#);
    fs::write(sandbox.path("tree.safetensors"), safetensors(&header, &[])).unwrap();
    let archive = ArchiveWriter::new(Vec::new(), "safetensors", metadata.as_bytes()).unwrap();
    fs::write(sandbox.path("g.gpk"), archive.finish().unwrap()).unwrap();
    for command in ["compress tree.safetensors", "decompress g.gpk"] {
        sandbox.refuse_command(&mut sandbox.with_heap(24, command), 1, "expected a string");
    }
    succeeded(sandbox.with_heap(24, "inspect g.gpk").output().unwrap());

    let nested = format!("{}0{}", "[".repeat(9), "]".repeat(9));
    let archive = ArchiveWriter::new(Vec::new(), "", nested.as_bytes()).unwrap();
    fs::write(sandbox.path("g.gpk"), archive.finish().unwrap()).unwrap();
    assert!(sandbox.json("inspect g.gpk")["metadata"].is_null());
}

#[test]
#[ignore = "limits CPU time, so scripts/check-limits runs it alone"]
fn bombs_are_refused_within_a_second_and_256_mebibytes() {
    let sandbox = Sandbox::new();
    let refuse = |command: &str, name: &str, bomb: &[u8], cause: &str| {
        fs::write(sandbox.path(name), bomb).unwrap();
        let mut capped = sandbox.under("ulimit -t 1 && ulimit -v 262144", &format!("{command} {name}"));
        sandbox.refuse_command(&mut capped, 1, cause);
    };
    refuse("decompress", "tebibyte.gpk", &tebibyte_frame(), "1099511627776 bytes, past the limit");
    refuse("decompress --max-bytes 2TiB", "tebibyte.gpk", &tebibyte_frame(), "cut short");
    stage_bombs().iter().for_each(|(bomb, cause)| refuse("decompress", "stage.gpk", bomb, cause));

    for (gibibytes, cause) in [(3, "memory"), (5, "inflates to")] {
        let len = gibibytes << 30;
        let npy = plain_npy("|u1", &format!("({len},)"), &[]);
        refuse("compress", "bomb.npz", &zip_bomb("a.npy", &npy, len), cause);
    }
}

/// A zip of one member: `start`, then `zeros` zeros. Its CRC is wrong, which shows only at the very end.
fn zip_bomb(name: &str, start: &[u8], zeros: u64) -> Vec<u8> {
    const LAST_BLOCK: [u8; 2] = [3, 0];
    let stream =
        [deflated(start), deflated(&vec![0; 1 << 20]).repeat((zeros >> 20) as usize), LAST_BLOCK.into()];
    let (stream, len) = (stream.concat(), start.len() as u64 + zeros);
    let mut writer = ::zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options =
        ::zip::write::SimpleFileOptions::default().compression_method(::zip::CompressionMethod::Stored);
    writer.start_file(name, options.large_file(true)).unwrap();
    writer.write_all(&stream).unwrap();
    let mut file = writer.finish().unwrap().into_inner();
    // Both records of the stored member get method 8, and the inflated length in their zip64 field.
    let central = file.windows(4).rposition(|word| word == b"PK\x01\x02").unwrap();
    for (method, extra) in [(8, 30 + name.len()), (central + 10, central + 46 + name.len())] {
        file[method] = 8;
        file[extra + 4..][..8].copy_from_slice(&len.to_le_bytes());
    }
    file
}

#[test]
fn choosing_a_tensor_reads_only_that_tensor() {
    let sandbox = Sandbox::new();
    sandbox.write_large(16, 1);
    sandbox.run("compress large.safetensors -c NOOP -o g.gpk");
    // A shell's count of bytes read takes in those of its children.
    let mebibytes_read = |arguments: &str| {
        let mut shell = Command::new("sh");
        let script = format!("\"$0\" {arguments} && grep rchar /proc/$$/io");
        let printed =
            succeeded(shell.current_dir(sandbox.0.path()).args(["-c", &script, BINARY]).output().unwrap());
        String::from_utf8(printed).unwrap().trim_start_matches("rchar:").trim().parse::<u64>().unwrap() >> 20
    };
    assert_eq!(mebibytes_read("decompress g.gpk --tensor layer9 -o one.npy"), 1);
    assert!(mebibytes_read("decompress g.gpk -o all.npz") >= 16);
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

    fs::set_permissions(sandbox.path("model.safetensors"), fs::Permissions::from_mode(0o400)).unwrap();
    succeeded(sandbox.under("umask 022", "compress model.safetensors -o private").output().unwrap());
    assert_eq!(fs::metadata(sandbox.path("private")).unwrap().permissions().mode() & 0o777, 0o600);

    symlink("nothing", sandbox.path("dangling")).unwrap();
    sandbox.refuse("compress model.safetensors -o dangling --force", 1, "leads nowhere");
    fs::write(sandbox.path("log"), "old").unwrap();
    let log = File::options().append(true).open(sandbox.path("log")).unwrap();
    succeeded(sandbox.command("compress model.safetensors -o /dev/stdout").stdout(log).output().unwrap());
    assert_eq!(sandbox.read("log"), [&b"old"[..], &sandbox.read("private")].concat());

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
