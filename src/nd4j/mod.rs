//! ND4J's arrays and messages, read and written byte for byte.
//!
//! ```
//! use gradpack::TensorView;
//! use gradpack::nd4j::{Array, Container, Era};
//!
//! let matrix = TensorView::new(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let mut file = Vec::new();
//! Array::new(&matrix, Container::Stream, Era::MixedDataTypes)?.write(&mut file)?;
//!
//! let array = Array::read(&file, 1 << 20)?;
//! assert_eq!(array.view()?.to_tensor()?, matrix.to_tensor()?);
//! # Ok::<(), gradpack::Error>(())
//! ```

mod array;
mod binary_serde;
mod container;
mod descriptor;
mod era;
mod fields;
mod header;
mod message;
mod payload;
mod record;
mod stream;
#[cfg(feature = "formats")]
mod style;

pub use array::Array;
pub use descriptor::{Algorithm, CompressionDescriptor};
pub use era::Era;
pub use header::{Container, Header};
pub use message::Message;
#[cfg(feature = "formats")]
pub(crate) use style::Style;
