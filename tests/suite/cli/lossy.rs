//! What `compress` does and says under a lossy codec.

use super::*;
use crate::common::{floats, snr_db, tensor};

fn sandbox() -> Sandbox {
    let (sandbox, variance) = (Sandbox::new(), (0..64).map(|at| 1e-3 * 1.2f32.powi(at)).collect::<Vec<_>>());
    let mask: Vec<_> = (0..4096).map(|at| if at % 64 > at / 64 { f32::NEG_INFINITY } else { 0.0 }).collect();
    let tensors = [
        ("conv.weight", &matrix(1, 64, 2000)),
        ("bn.running_var", &tensor(&variance, TypeEx::Float, &[64])),
        (HOSTILE, &tensor(&mask, TypeEx::Float, &[64, 64])),
        ("head/kernel:0", &matrix(2, 64, 64)),
    ];
    sandbox.write("m.safetensors", file_of(Format::Safetensors, &tensors));
    sandbox
}

#[test]
fn compress_says_what_it_spared_and_the_size_and_error_that_it_reached() {
    let sandbox = sandbox();
    let said = sandbox.said("compress m.safetensors -c RATE:bits=4 -o g.gpk");
    sandbox.run("decompress g.gpk");
    let (before, after) = (sandbox.tensors("m.safetensors"), sandbox.tensors("g.safetensors"));
    assert!(before[1..3] == after[1..3]);
    let error = 100.0 * 10f64.powf(-snr_db(&floats(&before[0].1), &floats(&after[0].1)) / 20.0);
    let ratio = sandbox.read("m.safetensors").len() as f64 / sandbox.read("g.gpk").len() as f64;
    assert!(8 * sandbox.read("g.gpk").len() <= 4 * (128_000 + 64 + 2 * 4096));
    let facts = [
        &*format!("ratio {ratio:.2}"),
        "lossy: 2 tensors",
        &format!("the most is {error:.1}%, in conv.weight"),
        "channel): 1 tensor",
        "bn.running_var",
        "(Inf or NaN): 1 tensor",
    ];
    assert!(facts.iter().all(|fact| said.contains(fact)), "{facts:?} in {said}");

    let measured = sandbox.json("bench m.safetensors -c RATE:bits=4")["results"][0]["encoded_bytes"].as_f64();
    let stored = sandbox.json("inspect g.gpk")["compressed_bytes"].as_f64();
    assert!((measured.unwrap() / stored.unwrap() - 1.0).abs() < 0.01);
}

#[test]
fn patterns_choose_codecs() {
    let sandbox = sandbox();
    sandbox
        .said("compress m.safetensors -c rate:bits=4 -c */kernel:0=QUANT:bits=8 -c *_var=bfloat16 -o g.gpk");
    let listing = sandbox.json("inspect g.gpk");
    let codecs: Vec<_> = listing["tensors"].as_array().unwrap().iter().map(|it| &it["codec"]).collect();
    assert_eq!(codecs, ["RATE", "BFLOAT16", "EXACT", "QUANT"]);
    sandbox.refuse("compress m.safetensors -c SIGN -c haed*=EXACT", 1, "\"haed*\" matches no");
    sandbox.refuse("compress m.safetensors -c head*=RATE:bit=4", 2, "bits");
    sandbox.refuse("compress m.safetensors -c head*=EXCAT", 2, "unknown codec \"EXCAT\"");
    sandbox.refuse("compress m.safetensors -c SIGN -c EXACT", 2, "two codecs");
}

#[test]
fn only_a_given_seed_repeats() {
    let sandbox = sandbox();
    let archive = |more: &str| {
        sandbox.said(&format!("compress m.safetensors -c RANDK:ratio=0.1 -o g.gpk -f{more}"));
        sandbox.read("g.gpk")
    };
    assert!(archive("") != archive(""));
    assert!(archive(" --seed 0 --threads 1") == archive(" --seed 0 --threads 3"));
}
