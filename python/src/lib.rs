//! The extension module behind the `gradpack` Python package, which adapts arrays and moves the bytes.

mod archive;
mod buffer;
mod codecs;
mod command;
mod error;
mod feedback;
mod frames;
mod reducer;
mod runtime;
mod transport;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::archive::{Archive, locate_cut, save};
    #[pymodule_export]
    use crate::codecs::codecs;
    #[pymodule_export]
    use crate::command::run_command;
    #[pymodule_export]
    use crate::error::Error;
    #[pymodule_export]
    use crate::feedback::Feedback;
    #[pymodule_export]
    use crate::frames::{
        checked_layout, compress, compress_into, decompress_into, inspect, max_compressed_size, mean,
    };
    #[pymodule_export]
    use crate::reducer::Reducer;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
