//! Many named tensors at once: what a lossy codec spares, how bits are shared, and whole archives.
//!
//! ```
//! use gradpack::model::{Loader, Model, Options, Rules, Source};
//! use gradpack::{Registry, TensorView};
//!
//! let (weight, bias): (Vec<f32>, _) = ((0..4096).map(|i| (i as f32).sin()).collect(), [0.5f32; 64]);
//! let mut model = Model::default();
//! model.add("fc.weight", TensorView::new(&weight, &[64, 64])?);
//! model.add("fc.bias", TensorView::from_slice(&bias));
//!
//! let (registry, options, mut archive) = (Registry::new(), Options::default(), Vec::new());
//! let rules = Rules::new(&registry, [("*", registry.compressor("RATE:bits=4")?)])?;
//! let report = model.save(&mut archive, &rules, &options)?;
//! assert!(report.tensors[0].spared.is_none() && report.tensors[1].spared.is_some());
//!
//! let loader = Loader::new(Source::from(&archive[..]), &registry)?;
//! assert_eq!(loader.load(&[1], &options)?[0].as_slice::<f32>()?, bias);
//! # Ok::<(), gradpack::Error>(())
//! ```

mod base;
pub(crate) mod bit_allocation;
pub(crate) mod item;
mod load;
mod options;
pub(crate) mod output;
mod plan;
mod report;
mod rules;
pub(crate) mod save;
mod sparing;
pub(crate) mod workers;

pub use base::Base;
pub use load::Loader;
pub use options::Options;
pub use output::OutputFile;
pub use report::{Outcome, Report, SquaredError};
pub use rules::Rules;
pub use save::Model;
pub use sparing::{Spared, Sparing};

pub use crate::archive::{OpaqueType, Source};
