//! Named tensors to an archive and back. `gradpack._trees` turns trees into those.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use gradpack::model::{Loader, Model, OpaqueType, Options, OutputFile, Rules, Source};
use gradpack::{ErrorKind, Result};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::buffer::{Bytes, Elements, OwnedLoader, any_overlap, separate, write_all};
use crate::error::{Raise, count, invalid};
use crate::runtime::REGISTRY;

/// Taking the GIL to look for Ctrl-C can wait milliseconds for another thread, so it is not done for each tensor.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// The name and shape of an [`OpaqueType`].
type Opaque = (String, Vec<usize>);

/// Tensors by name.
type Named = Vec<(String, Elements, Option<Opaque>)>;

fn add_all<'a>(mut model: Model<'a>, tensors: &'a Named) -> Result<Model<'a>> {
    for (name, elements, opaque) in tensors {
        let view = elements.view()?;
        match opaque.clone() {
            None => model.add(name, view),
            Some((type_name, shape)) => {
                let bytes = view.as_bytes().ok_or_else(|| invalid("opaque elements must be packed"))?;
                model.add_opaque(name, OpaqueType { name: type_name, shape }, bytes);
            }
        }
    }
    Ok(model)
}

/// The keyword arguments of a call. What is `None` has the library's default.
#[derive(Clone, Copy)]
struct Settings {
    threads: Option<i128>,
    seed: Option<i128>,
    max_bytes: Option<i128>,
}

impl Settings {
    /// Runs `work` without the GIL, until a signal's handler raises an exception.
    fn run<T: Send>(self, py: Python<'_>, work: impl FnOnce(&Options) -> Result<T> + Send) -> PyResult<T> {
        py.detach(|| {
            let (checked, raised) = (Cell::new(Instant::now()), Cell::new(None));
            let check_signals = |_| {
                if checked.get().elapsed() < SIGNAL_INTERVAL {
                    return Ok(());
                }
                let handled = Python::attach(|py| py.check_signals());
                checked.set(Instant::now());
                handled.map_err(|exception| {
                    raised.set(Some(exception));
                    invalid("interrupted")
                })
            };
            let mut options = self.options().raise()?;
            options.progress = &check_signals;
            let result = work(&options);
            raised.take().map_or_else(|| result.raise(), Err)
        })
    }

    fn options<'a>(self) -> Result<Options<'a>> {
        let mut options = Options::default();
        options.threads = self.threads.map_or(Ok(options.threads), |it| count("threads", it))?;
        options.max_bytes = self.max_bytes.map_or(Ok(options.max_bytes), |it| count("max_bytes", it))?;
        options.seed = self.seed.map(|it| count("seed", it)).transpose()?;
        Ok(options)
    }
}

/// Writes an archive to `path`, whole or not at all. Without a path it returns the archive.
#[pyfunction]
#[pyo3(signature = (path, source, tensors, rules, threads, seed, base=None))]
#[allow(clippy::too_many_arguments)]
pub fn save<'py>(
    py: Python<'py>,
    path: Option<PathBuf>,
    source: (String, Bytes),
    tensors: Named,
    rules: Vec<(String, String)>,
    threads: Option<i128>,
    seed: Option<i128>,
    base: Option<Named>,
) -> PyResult<Bound<'py, PyBytes>> {
    let archive = Settings { threads, seed, max_bytes: None }.run(py, |options| {
        let rules = rules.iter().map(|(pattern, codec)| Ok((pattern, REGISTRY.compressor(codec)?)));
        let rules = Rules::new(&REGISTRY, rules.collect::<Result<Vec<_>>>()?)?;
        let (model, mut archive) = (add_all(Model::new(&source.0, source.1.read()), &tensors)?, Vec::new());
        let old = base.as_ref().map(|base| add_all(Model::default(), base)).transpose()?;
        let (base, mut options) = (old.as_ref().map(Model::as_base), *options);
        options.base = base.as_ref();
        let options = &options;
        let write = |path: &Path| {
            let mut file = OutputFile::create(path, true)?;
            model.save(&mut file, &rules, options)?;
            file.commit()
        };
        match &path {
            Some(path) => write(path).map_err(|error| error.about(path.display()))?,
            None => _ = model.save(&mut archive, &rules, options)?,
        }
        Ok(archive)
    })?;
    Ok(PyBytes::new(py, &archive))
}

/// Adds to the `message` of an update that did not open the tensor at which it is cut, if it is.
#[pyfunction]
pub fn locate_cut(
    py: Python<'_>,
    message: String,
    path: Option<PathBuf>,
    data: Bytes,
    base: Named,
) -> PyResult<String> {
    py.detach(|| {
        let update = path.map_or(Ok(data.read().into()), |path| Source::file(File::open(path)?))?;
        Ok(add_all(Model::default(), &base)?.as_base().locate_cut(update, invalid(message)).to_string())
    })
    .raise()
}

/// An open archive. Its calls take positions in the list of names.
#[pyclass(frozen, module = "gradpack._native")]
pub struct Archive {
    loader: OwnedLoader,
    settings: Settings,
}

#[pymethods]
impl Archive {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, max_bytes: Option<i128>, threads: Option<i128>) -> PyResult<Self> {
        let file = py.detach(|| File::open(&path)).map_err(|cause| {
            PyOSError::new_err((
                cause.raw_os_error(),
                cause.kind().to_string(),
                path.clone().into_os_string(),
            ))
        })?;
        let loader = py.detach(|| OwnedLoader::of_file(Source::file(file)?, &REGISTRY));
        let loader = loader.map_err(|error| error.about(path.display())).raise()?;
        Ok(Self { loader, settings: Settings { threads, seed: None, max_bytes } })
    }

    #[staticmethod]
    fn of_bytes(data: Bytes, max_bytes: Option<i128>, threads: Option<i128>) -> PyResult<Self> {
        let loader = OwnedLoader::of_bytes(data, &REGISTRY).raise()?;
        Ok(Self { loader, settings: Settings { threads, seed: None, max_bytes } })
    }

    /// The source format and its metadata.
    fn source(&self) -> (&str, &[u8]) {
        (self.loader.get().source_format(), self.loader.get().metadata())
    }

    fn names(&self) -> Vec<&str> {
        self.loader.get().names().collect()
    }

    fn is_lossy(&self, position: usize) -> PyResult<bool> {
        Ok(self.loader.get().header(position).raise()?.is_lossy())
    }

    fn has_base(&self, position: usize) -> PyResult<bool> {
        Ok(self.loader.get().header(position).raise()?.base_hash().is_some())
    }

    /// The element type, shape and opaque type of tensors, if all together are within the size limit.
    #[allow(clippy::type_complexity)]
    fn layouts(
        &self,
        py: Python<'_>,
        positions: Vec<usize>,
    ) -> PyResult<Vec<(&'static str, Vec<usize>, Option<Opaque>)>> {
        let loader = self.loader.get();
        self.settings.run(py, |options| {
            let layouts = loader.layouts(&positions, options).map_err(|error| match error.kind() {
                ErrorKind::Limit => invalid(format!("{error}; raise it with max_bytes")),
                _ => error,
            })?;
            let spelled = positions.iter().zip(layouts).map(|(&position, layout)| {
                let opaque = loader.opaque_type(position).map(|it| (it.name.clone(), it.shape.clone()));
                (layout.type_ex().name(), layout.shape().to_vec(), opaque)
            });
            Ok(spelled.collect())
        })
    }

    fn verify(&self, py: Python<'_>, positions: Vec<usize>, base: Option<Named>) -> PyResult<()> {
        self.settings
            .run(py, |options| self.against(base.as_ref(), |loader| loader.verify(&positions, options)))
    }

    /// Decodes each tensor into packed elements of its length. Those may be views of one another.
    /// Before that, each of `in_place` is turned from its own base into its tensor.
    fn load_into(
        &self,
        py: Python<'_>,
        mut targets: Vec<(usize, Elements)>,
        mut in_place: Vec<(usize, Elements)>,
        base: Option<Named>,
    ) -> PyResult<()> {
        self.settings.run(py, |options| {
            let outs = || targets.iter().chain(&in_place).map(|(_, out)| out.span());
            if outs().any(|out| self.loader.overlaps(&out)) {
                return Err(invalid("the output shares memory with the archive"));
            }
            if any_overlap(outs(), base.iter().flatten().map(|tensor| tensor.1.span())) {
                return Err(invalid("a tensor of out shares memory with the base, and is not its own base"));
            }
            if !in_place.is_empty() {
                self.loader.get().apply(writable(&mut in_place)?, options)?;
            }
            let apart = separate(&mut targets, |(_, out)| out.span());
            let (together, alone) = targets.split_at_mut(apart);
            self.against(base.as_ref(), |loader| {
                let mut batches = std::iter::once(together).chain(alone.chunks_mut(1));
                batches.try_for_each(|targets| loader.load_into(writable(targets)?, options))
            })
        })
    }
}

impl Archive {
    fn against(&self, base: Option<&Named>, work: impl FnOnce(&Loader) -> Result<()>) -> Result<()> {
        match base {
            Some(base) => work(&self.loader.get().against(&add_all(Model::default(), base)?.as_base())),
            None => work(self.loader.get()),
        }
    }
}

fn writable(targets: &mut [(usize, Elements)]) -> Result<impl Iterator<Item = (usize, &mut [u8])>> {
    let positions: Vec<_> = targets.iter().map(|target| target.0).collect();
    Ok(positions.into_iter().zip(write_all(targets.iter_mut().map(|target| &mut target.1))?))
}
