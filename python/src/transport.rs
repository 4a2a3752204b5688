//! A Python object with `start` and `finish` as the exchange's transport.

use gradpack::exchange::{Sent, Transport};
use gradpack::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::buffer::{Bytes, Lent};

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

    fn start(&mut self, outgoing: &[(usize, Sent)], incoming: &[(usize, usize)]) -> Result<()> {
        self.call(|object| {
            let lent: Vec<_> =
                outgoing.iter().map(|(peer, message)| (*peer, Lent(message.clone()))).collect();
            object.call_method1("start", (lent, incoming.to_vec())).map(drop)
        })
    }

    fn finish(&mut self) -> Result<Vec<Bytes>> {
        self.call(|object| object.call_method0("finish")?.extract())
    }
}
