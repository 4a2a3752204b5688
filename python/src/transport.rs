//! A Python object with `start` and `finish` as the exchange's transport.

use gradpack::exchange::Transport;
use gradpack::{Error, ErrorKind, Result};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::buffer::Bytes;

pub struct PythonTransport {
    object: Py<PyAny>,
    /// What the object raised, which reaches the caller as it is.
    pub exception: Option<PyErr>,
}

impl PythonTransport {
    pub fn new(object: Py<PyAny>) -> Self {
        Self { object, exception: None }
    }

    fn call<T>(&mut self, work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| work(self.object.bind(py))).map_err(|exception| {
            self.exception = Some(exception);
            Error::new(ErrorKind::Io, "the transport failed")
        })
    }
}

impl Transport for PythonTransport {
    type Message = Bytes;

    fn start(&mut self, outgoing: &[(usize, &[u8])], incoming: &[(usize, usize)]) -> Result<()> {
        self.call(|object| {
            // A message that goes to several ranks is copied once.
            let runs = outgoing.chunk_by(|a, b| std::ptr::eq(a.1, b.1));
            let copies = runs.flat_map(|run| {
                let copy = PyByteArray::new(object.py(), run[0].1);
                run.iter().map(move |(peer, _)| (*peer, copy.clone()))
            });
            object.call_method1("start", (copies.collect::<Vec<_>>(), incoming.to_vec())).map(drop)
        })
    }

    fn finish(&mut self) -> Result<Vec<Bytes>> {
        self.call(|object| object.call_method0("finish")?.extract())
    }
}
