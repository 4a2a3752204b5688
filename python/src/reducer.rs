//! One rank's side of the exchange. Python moves the messages.

use gradpack::exchange::{self, Options, StateV1};
use gradpack::{Context, Result};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict};

use crate::buffer::{Bytes, Elements, layout, write_all};
use crate::error::{Raise, count, invalid};
use crate::runtime::{Call, REGISTRY};
use crate::transport::PythonTransport;

/// Packed arrays, each with the number and first element of the tensors in it, in order.
type Arrays = Vec<(Elements, Vec<(usize, usize)>)>;

type Collective =
    fn(&mut exchange::Reducer, &mut [(usize, &mut [u8])], &mut PythonTransport, &mut Context) -> Result<()>;

#[pyclass(module = "gradpack._native")]
pub struct Reducer {
    reducer: exchange::Reducer,
    call: Call,
}

impl Reducer {
    fn run(
        &mut self,
        py: Python<'_>,
        collective: Collective,
        transport: Py<PyAny>,
        arrays: Arrays,
    ) -> PyResult<()> {
        let (mut arrays, places): (Vec<_>, Vec<_>) = arrays.into_iter().unzip();
        let mut transport = PythonTransport::new(transport);
        let result = py.detach(|| {
            let types: Vec<_> = arrays.iter().map(|array| array.layout().type_ex()).collect();
            let mut tensors = Vec::new();
            for ((mut rest, places), type_ex) in write_all(&mut arrays)?.into_iter().zip(places).zip(types) {
                let mut end = 0;
                for (number, start) in places {
                    let misplaced = || {
                        invalid(format!("tensor {number} does not lie at {start} in an array of {type_ex}"))
                    };
                    let layout =
                        self.reducer.layouts().get(number).filter(|layout| layout.type_ex() == type_ex);
                    let (layout, gap) = layout.zip(start.checked_sub(end)).ok_or_else(misplaced)?;
                    rest.split_off_mut(..gap.saturating_mul(type_ex.width())).ok_or_else(misplaced)?;
                    tensors.push((number, rest.split_off_mut(..layout.byte_len()).ok_or_else(misplaced)?));
                    end = start + layout.len();
                }
            }
            self.call.run(|cx| collective(&mut self.reducer, &mut tensors, &mut transport, cx))
        });
        transport.exception.map_or_else(|| result.raise(), Err)
    }
}

#[pymethods]
impl Reducer {
    #[new]
    #[pyo3(signature = (
        codec, tensors, rank, ranks, *, owners = None, gradients = false,
        decay = None, lead = None, balance = None, target_density = None,
        exact_below = None, exchange = "auto", threads = 1, seed = None
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        codec: &str,
        tensors: Vec<(String, Vec<usize>)>,
        rank: usize,
        ranks: usize,
        owners: Option<Vec<usize>>,
        gradients: bool,
        decay: Option<f32>,
        lead: Option<f32>,
        balance: Option<bool>,
        target_density: Option<f64>,
        exact_below: Option<i128>,
        exchange: &str,
        threads: i128,
        seed: Option<i128>,
    ) -> PyResult<Self> {
        let build = || {
            let mut options = Options::default();
            (options.owners, options.decay, options.lead, options.balance) = (owners, decay, lead, balance);
            (options.gradients, options.target_density, options.route) =
                (gradients, target_density, exchange.parse()?);
            options.exact_below = exact_below.map(|len| count("exact_below", len)).transpose()?;
            options.seed = seed.map(|seed| count("seed", seed)).transpose()?;
            let layouts =
                tensors.iter().map(|(type_name, shape)| layout(type_name, shape)).collect::<Result<_>>()?;
            let reducer =
                exchange::Reducer::new(&REGISTRY.compressor(codec)?, layouts, rank, ranks, &options)?;
            Ok(Self { reducer, call: Call::encoding(threads, None).checked()? })
        };
        build().raise()
    }

    fn settings(&self) -> &str {
        self.reducer.settings()
    }

    fn all_reduce(&mut self, py: Python<'_>, transport: Py<PyAny>, arrays: Arrays) -> PyResult<()> {
        self.run(py, exchange::Reducer::all_reduce, transport, arrays)
    }

    fn reduce_scatter(&mut self, py: Python<'_>, transport: Py<PyAny>, arrays: Arrays) -> PyResult<()> {
        self.run(py, exchange::Reducer::reduce_scatter, transport, arrays)
    }

    fn all_gather(&mut self, py: Python<'_>, transport: Py<PyAny>, arrays: Arrays) -> PyResult<()> {
        self.run(py, exchange::Reducer::all_gather, transport, arrays)
    }

    fn set_loss_scale(&mut self, py: Python<'_>, scale: f32) {
        py.detach(|| self.reducer.set_loss_scale(scale));
    }

    fn void_step(&mut self) {
        self.reducer.void_step();
    }

    fn end_step(&mut self, py: Python<'_>) -> bool {
        py.detach(|| self.reducer.end_step())
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stats, dict) = (self.reducer.stats(), PyDict::new(py));
        dict.set_item("exchange", self.reducer.route().to_string())?;
        dict.set_item("steps", stats.steps)?;
        dict.set_item("skipped_steps", stats.skipped_steps)?;
        dict.set_item("gradient_bytes", stats.gradient_bytes)?;
        dict.set_item("sent_bytes", stats.sent_bytes)?;
        dict.set_item("density", stats.density)?;
        dict.set_item("residual_norm", stats.residual_norm)?;
        dict.set_item("coding_seconds", stats.coding_seconds)?;
        dict.set_item("waiting_seconds", stats.waiting_seconds)?;
        Ok(dict)
    }

    fn save<'py>(&self, py: Python<'py>) -> Bound<'py, PyByteArray> {
        PyByteArray::new(py, &py.detach(|| self.reducer.save()))
    }

    fn restore(&mut self, py: Python<'_>, saved: Bytes) -> PyResult<()> {
        py.detach(|| self.reducer.restore(saved.read())).map_err(about_loading).raise()
    }

    fn restore_v1(
        &mut self,
        settings: &str,
        rank: usize,
        steps: u64,
        loss_scale: Option<f32>,
        parts: Vec<Bytes>,
    ) -> PyResult<()> {
        let state =
            StateV1 { settings, rank, steps, loss_scale, parts: parts.iter().map(Bytes::read).collect() };
        self.reducer.restore_v1(&state).map_err(about_loading).raise()
    }
}

fn about_loading(error: gradpack::Error) -> gradpack::Error {
    error.about("cannot load the state")
}
