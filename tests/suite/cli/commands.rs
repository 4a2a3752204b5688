//! compress, decompress, inspect and codecs.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use gradpack::{Registry, bf16};
use serde_json::json;

use super::{HOSTILE, Sandbox, assert_inert, succeeded};

#[test]
fn the_default_names_and_codec_restore_the_file_byte_for_byte() {
    let sandbox = Sandbox::new();
    let original = sandbox.read("model.safetensors");
    assert_eq!(sandbox.run("compress model.safetensors"), "");
    fs::remove_file(sandbox.path("model.safetensors")).unwrap();
    sandbox.run("decompress model.safetensors.gpk");
    assert_eq!(sandbox.read("model.safetensors"), original);

    sandbox.run("compress model.safetensors -o G.GPK --threads 2");
    assert_eq!(sandbox.read("G.GPK"), sandbox.read("model.safetensors.gpk"));
    sandbox.run("decompress G.GPK");
    assert_eq!(sandbox.read("G.safetensors"), original);
}

#[test]
fn a_lossy_codec_rounds_floats_and_keeps_integers() {
    let sandbox = Sandbox::new();
    sandbox.said("compress model.safetensors -c bfloat16 -o g.gpk");
    sandbox.run("decompress g.gpk -o back.NPZ");
    assert!(sandbox.read("back.NPZ").starts_with(b"PK"));
    let (before, after) = (sandbox.tensors("model.safetensors"), sandbox.tensors("back.NPZ"));
    let rounded: Vec<_> =
        before[0].1.as_slice::<f32>().unwrap().iter().map(|&x| bf16::from_f32(x).to_f32()).collect();
    assert_eq!(after[0].1.as_slice::<f32>().unwrap(), rounded);
    assert_eq!(after[1].1.as_bytes(), before[1].1.as_bytes());
    assert_eq!(after[2].0, HOSTILE);

    let listing = sandbox.json("inspect g.gpk");
    assert_eq!(
        (&listing["source_format"], &listing["metadata"]["format"]),
        (&json!("safetensors"), &json!("pt"))
    );
    let [weight, steps, hostile] = &listing["tensors"].as_array().unwrap()[..] else { panic!("{listing}") };
    assert_eq!(
        (&weight["codec"], &weight["shape"], &weight["lossy"]),
        (&json!("BFLOAT16"), &json!([30, 40]), &json!(true))
    );
    assert_eq!(
        (&steps["type"], &steps["lossy"], &hostile["name"]),
        (&json!("INT64"), &json!(false), &json!(HOSTILE))
    );
}

#[test]
fn pipes_carry_both_commands() {
    let sandbox = Sandbox::new();
    let pipe = |arguments, input: &[u8]| {
        let mut child =
            sandbox.command(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        succeeded(child.wait_with_output().unwrap())
    };
    let original = sandbox.read("model.safetensors");
    assert_eq!(pipe("decompress -", &pipe("compress -", &original)), original);
    assert_eq!(sandbox.listing(), ["model.safetensors"]);
}

#[test]
fn one_tensor_decodes_although_another_is_damaged() {
    let sandbox = Sandbox::new();
    sandbox.run("compress model.safetensors -c NOOP -o g.gpk");
    let mut archive = sandbox.read("g.gpk");
    archive[8..1000].fill(0xff);
    fs::write(sandbox.path("g.gpk"), archive).unwrap();
    sandbox.refuse("decompress g.gpk", 1, "tensor \"weight\"");
    sandbox.run("decompress g.gpk --tensor steps -o steps.npy");
    assert_eq!(
        sandbox.tensors("steps.npy")[0].1.as_bytes(),
        sandbox.tensors("model.safetensors")[1].1.as_bytes()
    );
}

#[test]
fn force_does_not_replace_the_original_by_less() {
    let sandbox = Sandbox::new();
    let original = sandbox.read("model.safetensors");
    sandbox.run("compress model.safetensors");
    sandbox.refuse("compress model.safetensors -c SIGN -o ./model.safetensors --force", 1, "is an input");
    sandbox.refuse("bench model.safetensors --html model.safetensors --force", 1, "is an input");
    sandbox.refuse("decompress model.safetensors.gpk --tensor steps --force", 1, "name the output");
    assert_eq!(sandbox.read("model.safetensors"), original);
}

#[test]
fn an_existing_file_is_replaced_only_by_force_and_only_by_a_whole_one() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("old.npz"), "old").unwrap();
    sandbox.run("compress model.safetensors -c NOOP -o g.gpk");
    let mut archive = sandbox.read("g.gpk");
    archive[2000] ^= 1;
    fs::write(sandbox.path("bad.gpk"), archive).unwrap();
    sandbox.refuse("compress model.safetensors -o old.npz", 1, "--force");
    sandbox.refuse("decompress g.gpk -o old.npz", 1, "--force");
    sandbox.refuse("bench model.safetensors --html old.npz", 1, "--force");
    sandbox.refuse("decompress bad.gpk -o old.npz --force", 1, "checksum");
    assert_eq!(sandbox.read("old.npz"), b"old");
    sandbox.run("decompress g.gpk -o old.npz --force");
    assert_eq!(sandbox.tensors("old.npz").len(), 3);
}

#[test]
fn failures_name_their_cause() {
    let sandbox = Sandbox::new();
    sandbox.run("compress model.safetensors -o g.gpk");
    sandbox.refuse("compress", 2, "<IN>");
    sandbox.refuse("compress model.safetensors -c FLOAT17", 2, "FLOAT16");
    sandbox.refuse("compress model.safetensors -c ZSTD:lvl=1", 2, "level");
    sandbox.refuse("compress model.safetensors --threads 0", 2, "--threads");
    sandbox.refuse("decompress g.gpk -o back.pt", 2, ".safetensors");
    sandbox.refuse("bench --link fast", 2, "1Gbit");
    sandbox.refuse("compress missing.npy", 1, "missing.npy");
    sandbox.refuse("compress model.safetensors -o missing/g.gpk", 1, "missing/g.gpk");
    sandbox.refuse("compress g.gpk", 1, "compressed already");
    sandbox.refuse("decompress model.safetensors", 1, "not a gradpack archive");
    sandbox.refuse("decompress g.gpk --tensor bias", 1, "\"bias\"");
    sandbox.refuse("decompress g.gpk -o all.npy", 1, "one tensor");
    sandbox.refuse("decompress g.gpk --max-bytes 4KiB", 1, "--max-bytes");
    sandbox.refuse_command(sandbox.command("decompress g.gpk").env("GRADPACK_SIMD", "mmx"), 1, "mmx");
    sandbox.run("decompress g.gpk --max-bytes 4.8kB");
}

#[test]
fn hostile_names_stay_text_in_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox.run("compress model.safetensors -o g.gpk");
    for arguments in ["inspect g.gpk", "inspect model.safetensors", "inspect g.gpk --json"] {
        let text = sandbox.run(arguments);
        assert!(text.contains("<img src=x"), "{text}");
        assert_inert(&text);
    }
    sandbox.refuse_command(sandbox.command("inspect").arg(HOSTILE), 1, "<img");
    sandbox.refuse_command(sandbox.command("inspect g.gpk").arg(HOSTILE), 2, "<img");
}

#[test]
fn codecs_lists_the_registry_with_its_warnings() {
    let sandbox = Sandbox::new();
    let (text, listing) = (sandbox.run("codecs"), sandbox.json("codecs"));
    let registry = Registry::new();
    for (info, listed) in registry.codecs().zip(listing["codecs"].as_array().unwrap()) {
        assert_eq!(
            (&listed["name"], &listed["warnings"]),
            (&json!(info.name()), &json!(info.warning().as_slice()))
        );
        assert!(text.contains(info.summary()) && text.contains(info.warning().unwrap_or("")));
    }
    assert_eq!(listing["codecs"].as_array().unwrap().len(), registry.codecs().count());
}

#[test]
#[ignore = "needs ../shared"]
fn shared_gradients_come_back_byte_for_byte() {
    let sandbox = Sandbox::new();
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/gradients")).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    assert!(!paths.is_empty());
    for path in paths {
        succeeded(sandbox.command("compress -o g.gpk --force").arg(&path).output().unwrap());
        sandbox.run("decompress g.gpk --force");
        assert!(sandbox.read("g.safetensors") == fs::read(&path).unwrap(), "{}", path.display());
    }
}
