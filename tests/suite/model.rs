//! Many named tensors to and from an archive.

use std::cell::Cell;
use std::fs;
use std::io::Write;

use gradpack::model::{Loader, Model, OpaqueType, Options, OutputFile, Report, Rules, Source, Spared};
use gradpack::{Error, ErrorKind, Result, Tensor, TensorView, TypeEx};

use crate::common::*;

fn matrix(seed: u64, rows: usize, columns: usize, scale: f32) -> Tensor {
    tensor(&gaussian(seed, rows * columns, scale), TypeEx::Float, &[rows, columns])
}

fn mapped(source: &Tensor, change: impl Fn(f32) -> f32) -> Tensor {
    tensor(
        &floats(source).into_iter().map(change).collect::<Vec<_>>(),
        TypeEx::Float,
        source.layout().shape(),
    )
}

fn options(change: impl FnOnce(&mut Options)) -> Options<'static> {
    let mut options = Options::default();
    change(&mut options);
    options
}

fn save(tensors: &[(&str, &Tensor)], rules: &[(&str, &str)], options: &Options) -> Result<(Vec<u8>, Report)> {
    let (mut model, mut archive) = (Model::default(), Vec::new());
    tensors.iter().for_each(|(name, tensor)| model.add(*name, tensor.view()));
    let rules = Rules::new(&REGISTRY, rules.iter().map(|(pattern, codec)| (pattern, compressor(codec))))?;
    model.save(&mut archive, &rules, options).map(|report| (archive, report))
}

fn load(archive: &[u8], options: &Options) -> Result<Vec<Tensor>> {
    let loader = Loader::new(archive.into(), &REGISTRY)?;
    loader.load(&(0..loader.names().len()).collect::<Vec<_>>(), options)
}

/// Why each tensor was spared. Those that were must come back exact, and the others changed.
#[track_caller]
fn spared(tensors: &[(&str, &Tensor)], rules: &[(&str, &str)]) -> Vec<Option<Spared>> {
    let (archive, report) = save(tensors, rules, &Options::default()).unwrap();
    let loaded = load(&archive, &Options::default()).unwrap();
    for (((name, before), after), outcome) in tensors.iter().zip(&loaded).zip(&report.tensors) {
        assert_eq!(*before == after, !outcome.compressor.is_lossy(), "{name}");
    }
    report.tensors.iter().map(|outcome| outcome.spared).collect()
}

#[test]
fn views_and_opaque_bytes_come_back_from_a_file_into_given_buffers() {
    let (folder, weight) = (tempfile::tempdir().unwrap(), matrix(1, 700, 900, 1.0));
    let (path, transposed) = (folder.path().join("m.gpk"), weight.view().permute(&[1, 0]).unwrap());
    let fp4 = OpaqueType { name: "F4".into(), shape: vec![2, 3] };
    let mut model = Model::new("tree", b"{}");
    model.add("transposed", transposed.clone());
    model.add_opaque("fp4", fp4.clone(), &[1, 2, 3]);
    let mut file = OutputFile::create(&path, false).unwrap();
    let rules = Rules::new(&REGISTRY, [("*", compressor("EXACT"))]).unwrap();
    let report = model.save(&mut file, &rules, &Options::default()).unwrap();
    file.commit().unwrap();
    assert_eq!(report.archive_bytes, fs::metadata(&path).unwrap().len());

    let loader = Loader::new(Source::file(fs::File::open(&path).unwrap()).unwrap(), &REGISTRY).unwrap();
    assert_eq!((loader.source_format(), loader.metadata()), ("tree", &b"{}"[..]));
    assert_eq!((loader.opaque_type(0), loader.opaque_type(1)), (None, Some(&fp4)));
    let (mut floats, mut bytes) = (vec![0; weight.as_bytes().len() + 1], [0; 3]);
    loader.load_into([(1, &mut bytes[..]), (0, &mut floats[1..])], &options(|it| it.threads = 3)).unwrap();
    assert!(floats[1..] == *transposed.to_tensor().unwrap().as_bytes() && bytes == [1, 2, 3]);
    assert_fails(loader.load_into([(1, &mut floats[..])], &Options::default()), "tensor \"fp4\"");
}

#[test]
fn a_lossy_codec_spares_what_cannot_bear_its_error() {
    let weight = matrix(1, 2000, 8, 1.0);
    let mask = mapped(&weight, |x| if x > 0.0 { f32::NEG_INFINITY } else { 0.0 });
    let doubles = |scale: f64| {
        let values: Vec<_> = floats(&weight).into_iter().map(|x| f64::from(x) * scale).collect();
        TensorView::from_slice(&values).to_tensor().unwrap()
    };
    let tensors = [
        ("weight", &weight),
        ("bucket", &tensor(&gaussian(2, 5000, 1.0), TypeEx::Float, &[5000])),
        ("bias", &tensor(&gaussian(3, 2000, 1.0), TypeEx::Float, &[2000])),
        ("second moment", &mapped(&weight, |x| x.powi(4))),
        ("mask", &mask),
        ("half mask", &tensor(&floats(&mask), TypeEx::Bfloat16, &[2000, 8])),
        ("huge", &doubles(1e200)),
        ("tiny", &doubles(1e-200)),
        ("doubles", &doubles(0.1)),
        ("steps", &tensor(&floats(&weight), TypeEx::Int64, &[2000, 8])),
    ];
    use Spared::*;
    let reasons = [Small, NoNegatives, NotFinite, NotFinite, OutOfRange, OutOfRange].map(Some);
    let expected = [&[None, None][..], &reasons, &[None, Some(NotFloat)]].concat();
    for codec in ["RATE:bits=8", "QUANT:bits=8,block=256", "TOPK:ratio=0.1", "BFLOAT16"] {
        assert_eq!(spared(&tensors, &[("*", codec)]), expected, "{codec}");
    }
}

#[test]
fn a_pattern_overrides_sparing_only_if_it_can_mean_nothing_else() {
    let (weight, bias) = (matrix(1, 64, 64, 1.0), matrix(2, 1, 64, 1.0));
    let (variance, mask) = (mapped(&bias, f32::abs), mapped(&bias, |_| f32::NAN));
    let tensors = [("a.weight", &weight), ("a.bias", &bias), ("b.var", &variance), ("b.mask", &mask)];
    let (small, not_finite) = (Some(Spared::Small), Some(Spared::NotFinite));
    assert_eq!(spared(&tensors, &[("a.*", "BFLOAT16")]), [None, small, None, None]);
    assert_eq!(spared(&tensors, &[("*", "BFLOAT16"), ("*.bias", "SIGN")]), [None, None, small, not_finite]);
    assert_eq!(spared(&tensors, &[("b.*", "BFLOAT16")]), [None, None, None, not_finite]);
    assert_eq!(spared(&tensors[1..], &[("*", "BFLOAT16")]), [small, small, not_finite]);

    let rules = [("*", "SIGN"), ("?.weight", "BFLOAT16"), ("a.*", "ZSTD")];
    let (_, report) = save(&tensors, &rules, &Options::default()).unwrap();
    let codecs: Vec<_> = report.tensors.iter().map(|outcome| outcome.compressor.to_string()).collect();
    assert_eq!(codecs, ["BFLOAT16", "ZSTD", "EXACT", "EXACT"]);
    assert_fails(save(&tensors, &[("weight", "EXACT")], &Options::default()), "\"weight\" matches no");
    assert_fails(save(&tensors, &[("*", "EXACT"), ("*", "SIGN")], &Options::default()), "two codecs");
}

#[test]
fn bits_are_the_mean_over_the_archive_and_a_quiet_tensor_gets_its_share() {
    let (loud, quiet, norm) = (matrix(1, 256, 256, 1.0), matrix(2, 256, 256, 1e-6), matrix(3, 64, 64, 1.0));
    let (norm, second_moment) = (mapped(&norm, f32::abs), mapped(&loud, f32::abs));
    let measured = options(|it| it.measure_error = true);
    let tensors = [("loud", &loud), ("quiet", &quiet), ("norm", &norm)];
    let (archive, report) = save(&tensors, &[("*", "RATE:bits=4")], &measured).unwrap();
    let bits = 8.0 * archive.len() as f64 / f64::from(2 * 256 * 256 + 64 * 64);
    assert!((3.9..=4.0).contains(&bits), "{bits}");
    let loaded = load(&archive, &measured).unwrap();
    let snrs = [0, 1].map(|at| snr_db(&floats(tensors[at].1), &floats(&loaded[at])));
    assert!(snrs[0] > 17.0 && (snrs[0] - snrs[1]).abs() < 0.5, "{snrs:?}");
    assert!((-20.0 * report.tensors[1].error.unwrap().relative().log10() - snrs[1]).abs() < 0.01);

    // With no room for the exact tensor, the other keeps its bits.
    let (_, report) =
        save(&[("m", &loud), ("v", &second_moment)], &[("*", "RATE:bits=4")], &measured).unwrap();
    assert!((report.tensors[0].compressor.bit_budget().unwrap() - 4.0).abs() < 0.01);
}

#[test]
fn equal_tensors_are_stored_once() {
    let (weight, other) = (matrix(1, 100, 100, 1.0), matrix(2, 100, 100, 1.0));
    let reshaped = tensor(&floats(&weight), TypeEx::Float, &[50, 200]);
    let tensors = [("a", &weight), ("b", &other), ("c", &weight.clone()), ("d", &reshaped)];
    for codec in ["EXACT", "RATE:bits=2", "RANDK:ratio=0.1"] {
        let (archive, report) = save(&tensors, &[("*", codec)], &Options::default()).unwrap();
        let same: Vec<_> = report.tensors.iter().map(|outcome| outcome.same_as).collect();
        assert_eq!(same, [None, None, Some(0), None]);
        assert!(archive.len() < 3 * report.tensors[0].frame_bytes * 11 / 10, "{codec}");
        let loaded = load(&archive, &Options::default()).unwrap();
        assert!(loaded[0] == loaded[2] && loaded[0] != loaded[1] && loaded[3].layout() == reshaped.layout());
    }
    let (archive, _) = save(&tensors, &[("*", "SIGN"), ("c", "EXACT")], &Options::default()).unwrap();
    assert!(load(&archive, &Options::default()).unwrap()[2] == weight);
}

#[test]
fn the_bytes_follow_the_seed_and_never_the_threads() {
    let tensors: Vec<_> =
        (0..40).map(|at| matrix(at % 30, if at == 7 { 3000 } else { 20 }, 100, 1.0)).collect();
    let names: Vec<_> = (0..tensors.len()).map(|at| at.to_string()).collect();
    let tensors: Vec<_> = names.iter().map(String::as_str).zip(&tensors).collect();
    let rules = [("*", "QUANT:bits=4,rounding=stochastic"), ("1*", "EXACT"), ("2*", "RATE:bits=3")];
    let archive = |threads, seed| {
        save(&tensors, &rules, &options(|it| (it.threads, it.seed) = (threads, seed))).unwrap().0
    };
    let first = archive(1, Some(5));
    assert!(first == archive(2, Some(5)) && first == archive(7, Some(5)) && first != archive(1, Some(6)));
    assert!(archive(2, None) != archive(2, None));
}

#[test]
fn the_size_limit_holds_for_the_total_and_counts_every_copy() {
    let zeros = tensor(&[0.0; 1000], TypeEx::Float, &[1000]);
    let (archive, _) =
        save(&[("a", &zeros), ("b", &zeros), ("c", &zeros)], &[], &Options::default()).unwrap();
    assert_fails(load(&archive, &options(|it| it.max_bytes = 11_999)), "12000 bytes in all");
    assert_eq!(load(&archive, &options(|it| it.max_bytes = 12_000)).unwrap().len(), 3);
}

#[test]
fn damage_is_found_by_name_before_anything_is_decoded() {
    let tensors = [("a", &matrix(1, 30, 30, 1.0)), ("b", &matrix(2, 30, 30, 1.0))];
    let (mut archive, report) = save(&tensors, &[], &Options::default()).unwrap();
    archive[report.tensors[0].frame_bytes + 1000] ^= 1;
    let loader = Loader::new(archive[..].into(), &REGISTRY).unwrap();
    loader.verify(&[0], &Options::default()).unwrap();
    assert_fails(loader.verify(&[0, 1], &Options::default()), "tensor \"b\"");
}

#[test]
fn bad_names_are_refused_before_any_output_and_progress_can_stop_the_work() {
    let (one, rules) = (matrix(1, 2, 2, 1.0), Rules::new(&REGISTRY, [("*", compressor("EXACT"))]).unwrap());
    for (second, cause) in [("a".to_owned(), "two tensors are named \"a\""), ("b".repeat(5000), "\"bbbb")] {
        let (mut model, mut out) = (Model::default(), Vec::new());
        ["a".to_owned(), second].into_iter().for_each(|name| model.add(name, one.view()));
        assert_fails(model.save(&mut out, &rules, &Options::default()), cause);
        assert!(out.is_empty());
    }
    let calls = Cell::new(0);
    let stop = |_| {
        calls.set(calls.get() + 1);
        Err(Error::new(ErrorKind::Io, "interrupted"))
    };
    let mut options = Options::default();
    options.progress = &stop;
    assert_fails(save(&[("a", &one), ("b", &matrix(2, 2, 2, 1.0))], &[], &options), "interrupted");
    assert_eq!(calls.get(), 1);
}

#[test]
fn an_output_file_is_whole_or_absent() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    let start = |overwrite, content: &[u8]| {
        let mut file = OutputFile::create(&path, overwrite).unwrap();
        file.write_all(content).and_then(|()| file.flush()).map(|()| file).unwrap()
    };
    start(false, b"old").commit().unwrap();
    drop(start(true, b"dropped"));
    assert!(start(false, b"late").commit().is_err());
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count()), (b"old".into(), 1));
    start(true, b"new").commit().unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"new");
}
