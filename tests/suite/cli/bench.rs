//! bench. Times are checked only against each other.

use std::fs;

use gradpack::{Registry, f16};
use serde_json::Value;

use super::{Sandbox, assert_inert};
use crate::formats::plain_npy;

fn number(value: &Value, key: &str) -> f64 {
    value[key].as_f64().unwrap_or_else(|| panic!("no {key} in {value}"))
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual / expected - 1.0).abs() < 1e-9, "{actual} is not {expected}");
}

#[test]
fn size_and_error_agree_with_an_independent_count() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("bench model.safetensors -c FLOAT16:scale=none -c NOOP -c INT8:scale=none");
    let [half, noop, int8] = &report["results"].as_array().unwrap()[..] else { panic!("{report}") };
    sandbox.said("compress model.safetensors -c FLOAT16:scale=none -o g.gpk");
    let listing = sandbox.json("inspect g.gpk");
    assert_eq!(
        (&half["input_bytes"], &half["encoded_bytes"]),
        (&listing["original_bytes"], &listing["compressed_bytes"])
    );
    assert_close(number(half, "ratio"), 4828.0 / number(half, "encoded_bytes"));
    assert_close(number(half, "bits_per_element"), 8.0 * number(half, "encoded_bytes") / 1204.0);

    let (mut signal, mut noise, mut largest) = (0.0, 0.0, 0f64);
    for (&x, len) in sandbox.tensors("model.safetensors").iter().flat_map(|(_, tensor)| {
        tensor.as_slice::<f32>().unwrap_or(&[]).iter().map(|x| (x, tensor.layout().len()))
    }) {
        // The scalar is spared.
        let error = if len == 1 { 0.0 } else { (f64::from(x) - f16::from_f32(x).to_f64()).abs() };
        (signal, noise, largest) = (signal + f64::from(x).powi(2), noise + error * error, largest.max(error));
    }
    assert_close(number(half, "snr_db"), 10.0 * (signal / noise).log10());
    assert_close(number(half, "max_abs_error"), largest);
    assert!(noop["snr_db"].is_null() && number(noop, "max_abs_error") == 0.0);
    assert!(int8["warnings"][0].as_str().unwrap().starts_with("erased 1 of 3 tensors"), "{int8}");
}

#[test]
fn link_figures_follow_from_the_speeds() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("bench model.safetensors -c FLOAT16 -c INT8:scale=none -c NOOP --link 1kbit");
    let (half, noop) = (&report["results"][0], &report["results"][2]);
    let (input, encoded) = (number(half, "input_bytes"), number(half, "encoded_bytes"));
    let coding = input / 1e9 * (1.0 / number(half, "encode_gbps") + 1.0 / number(half, "decode_gbps"));
    assert_close(number(half, "total_seconds"), coding + 8.0 * encoded / 1e3);
    assert_close(number(half, "break_even_bits_per_second"), 8.0 * (input - encoded) / coding);
    assert!(noop["break_even_bits_per_second"].is_null() && number(half, "memcpy_gbps") > 0.0);

    // The plain INT8 cast is smaller but erases the gradient, so no level of error admits it.
    let choices: Vec<_> =
        report["recommendations"].as_array().unwrap().iter().map(|best| best["codec"].as_str()).collect();
    assert_eq!(choices[0], None);
    assert_eq!(choices[1..], [Some("FLOAT16"); 5]);
    let fast = sandbox.json("bench model.safetensors -c FLOAT16 --link 1Pbit");
    assert!(fast["recommendations"].as_array().unwrap().iter().all(|best| best["codec"].is_null()));
}

#[test]
fn the_defaults_are_few_sorted_and_solved_for_each_level_of_error() {
    let sandbox = Sandbox::new();
    let results = |arguments| sandbox.json(arguments)["results"].as_array().unwrap().clone();
    let (usual, all) = (results("bench model.safetensors"), results("bench model.safetensors --all"));
    let has = |results: &[Value], codec: &str| results.iter().any(|result| result["codec"] == codec);
    assert!(usual.len() <= 16 && usual.is_sorted_by_key(|result| number(result, "ratio")));
    assert!(
        ["EXACT", "RATE:bits=1.5", "RATE:bits=0.5", "RATE:bits=0.3"].iter().all(|codec| has(&usual, codec))
    );
    for db in [60.0, 40.0, 20.0, 10.5, 1.0] {
        let solved = usual.iter().find(|result| result["codec"] == format!("RATE:snr={db}")).unwrap();
        assert!(number(solved, "snr_db") >= db, "{solved}");
    }
    assert!(Registry::new().codecs().all(|info| has(&all, &info.examples()[0])));
    let text = sandbox.run("bench -c BFLOAT16");
    assert!(text.contains("synthetic: 8 tensors") && text.contains("does not predict training"), "{text}");
}

#[test]
fn the_page_is_self_contained_and_names_stay_text() {
    let sandbox = Sandbox::new();
    fs::rename(sandbox.path("model.safetensors"), sandbox.path("<b>&.safetensors")).unwrap();
    fs::write(sandbox.path("empty.npy"), plain_npy("<f4", "(0,)", &[])).unwrap();
    fs::write(sandbox.path("nan.npy"), plain_npy("<f4", "()", &f32::NAN.to_le_bytes())).unwrap();
    let text = sandbox.run(
        "bench <b>&.safetensors empty.npy nan.npy -c FLOAT16 -c INT8:scale=none --link 1G --html page.html",
    );
    assert!(text.contains("break-even") && text.contains("warning: INT8"), "{text}");
    let page = String::from_utf8(sandbox.read("page.html")).unwrap();
    assert_inert(&page);
    assert!(page.contains("&lt;b&gt;&amp;.safetensors") && page.contains("&lt;img src=x"));
    for forbidden in ["<b>", "<img", "src=\"", "href=\"http", "url("] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
    assert_eq!(page.matches("<figure>").count(), 6);
}

#[test]
fn the_labels_of_a_horizontal_axis_do_not_touch() {
    let sandbox = Sandbox::new();
    sandbox.run("bench model.safetensors -c NOOP -c GZIP:level=9 -c RATE:bits=1 --html page.html");
    let (page, mut pairs) = (String::from_utf8(sandbox.read("page.html")).unwrap(), 0);
    for figure in page.split("<figure>").skip(1) {
        let label = |element: &str| {
            let (attributes, rest) = element.split_once('>')?;
            let x: f64 = attributes.split('"').nth(1)?.parse().ok()?;
            let text = rest.split_once('<')?.0.trim();
            let is_tick =
                attributes.contains("middle") && text.starts_with(|first: char| first.is_ascii_digit());
            is_tick.then_some((x, 3.5 * text.len() as f64))
        };
        let labels: Vec<_> = figure.split("<text ").skip(1).filter_map(label).collect();
        for pair in labels.windows(2) {
            assert!(pair[0].0 + pair[0].1 < pair[1].0 - pair[1].1, "{labels:?}");
            pairs += 1;
        }
    }
    assert!(pairs >= 5);
}
