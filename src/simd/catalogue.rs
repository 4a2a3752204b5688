//! Every kernel behind one signature, for the test that holds each level to the scalar twin and for
//! `cargo bench --bench kernels`.

use super::random::Random;
use super::{Level, Store};

/// What a probe may read. `bytes` holds four for each float.
pub(crate) struct Input<'a> {
    /// Normal deviates; in tests, mixed with NaN, infinities, subnormals, ties and arbitrary bits.
    pub(crate) floats: &'a [f32],
    /// Normal deviates alone.
    pub(crate) finite: &'a [f32],
    pub(crate) bytes: &'a [u8],
    pub(crate) store: Store,
}

/// What a probe may write, sized as its input. All of it is compared between levels.
pub(crate) struct Output<'a> {
    pub(crate) floats: &'a mut [f32],
    pub(crate) bytes: &'a mut [u8],
    pub(crate) word: u64,
}

type Run = dyn Fn(Level, &Input, &mut Output);

pub(crate) struct Probe {
    pub(crate) name: String,
    /// Whether memory rather than arithmetic sets the pace, so that no level is expected to win in cache.
    pub(crate) memory_bound: bool,
    pub(crate) run: Box<Run>,
}

#[derive(Default)]
pub(crate) struct Probes(pub(crate) Vec<Probe>);

impl Probes {
    pub(crate) fn all() -> Self {
        let mut probes = Self::default();
        super::bitmap::probes(&mut probes);
        super::digits::probes(&mut probes);
        super::exponents::probes(&mut probes);
        super::fields::probes(&mut probes);
        super::cast::probes(&mut probes);
        super::convert::probes(&mut probes);
        super::rans::probes(&mut probes);
        super::graded::probes(&mut probes);
        super::integers::probes(&mut probes);
        super::matrix::probes(&mut probes);
        super::periods::probes(&mut probes);
        super::planes::probes(&mut probes);
        super::reduce::probes(&mut probes);
        super::scaled::probes(&mut probes);
        super::select::probes(&mut probes);
        super::transpose::probes(&mut probes);
        super::threshold::probes(&mut probes);
        super::update::probes(&mut probes);
        probes
    }

    pub(super) fn add(
        &mut self,
        name: impl Into<String>,
        run: impl Fn(Level, &Input, &mut Output) + 'static,
    ) {
        self.0.push(Probe { name: name.into(), memory_bound: false, run: Box::new(run) });
    }

    pub(super) fn add_memory_bound(
        &mut self,
        name: &str,
        run: impl Fn(Level, &Input, &mut Output) + 'static,
    ) {
        self.0.push(Probe { name: name.into(), memory_bound: true, run: Box::new(run) });
    }
}

/// Seeded values of roughly a standard normal distribution.
pub(crate) fn normal_deviates(seed: u64, len: usize) -> Vec<f32> {
    let random = Random::new(seed, 0);
    (0..len).map(|i| (0..12).map(|term| random.unit(12 * i + term)).sum::<f32>() - 6.0).collect()
}

pub(crate) fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let random = Random::new(seed, 0);
    (0..len).map(|i| random.bits(i) as u8).collect()
}

#[test]
fn every_level_gives_the_scalar_bits() {
    const LONGEST: usize = 9001;
    const EDGES: [f32; 12] = [
        0.0,
        f32::NAN,
        f32::INFINITY,
        f32::MAX,
        f32::MIN_POSITIVE,
        1e-42,
        0.5,
        2.5,
        15.75,
        464.0,
        65520.0,
        3e9,
    ];
    let (finite, bytes) = (normal_deviates(1, LONGEST + 16), random_bytes(2, 4 * LONGEST + 16));
    let random = Random::new(3, 0);
    let mixed = finite.iter().enumerate().map(|(i, &x)| match random.bits(i) % 16 {
        0 => EDGES[random.bits(i + LONGEST) as usize % EDGES.len()].copysign(x),
        1 => f32::from_bits(random.bits(i + LONGEST)),
        2 => f32::from_bits(x.to_bits() & 0xFFFF_8000),
        _ => x,
    });
    let mixed: Vec<f32> = mixed.collect();

    for probe in Probes::all().0 {
        for (case, len) in (0..=200).chain([255, 256, 257, 1000, 4096, 4161, 8192, LONGEST]).enumerate() {
            let skew = case % 16;
            let input = Input {
                floats: &[&mixed, &mixed, &finite][case % 3][skew..][..len],
                finite: &finite[skew..][..len],
                bytes: &bytes[skew..][..4 * len],
                store: if case % 5 < 2 && !probe.memory_bound { Store::Cached } else { Store::Streamed },
            };
            let run = |level| {
                let (mut floats, mut bytes) = (vec![0.25f32; skew + len], vec![0xA5; skew + 4 * len]);
                let mut out = Output { floats: &mut floats[skew..], bytes: &mut bytes[skew..], word: 0 };
                (probe.run)(level, &input, &mut out);
                (out.word, bytemuck::cast_vec::<f32, u32>(floats), bytes)
            };
            let expected = run(Level::Scalar);
            for level in Level::available().skip(1) {
                assert!(run(level) == expected, "{} differs at {} on {len} values", probe.name, level.id());
            }
        }
    }
}
