//! What one sender keeps from step to step: residuals and threshold control.

pub(crate) mod checkpoint;
mod error_feedback;
mod lead;
mod options;
mod pass;
mod scale_guard;
mod state;
mod stats;
mod threshold;
mod tracker;

pub use error_feedback::ErrorFeedback;
pub use options::FeedbackOptions;
pub(crate) use options::Settings;
pub(crate) use state::State;
pub use stats::StepStats;
pub use threshold::ThresholdControl;
pub(crate) use tracker::{Clock, Settlement, Step, Tracker};
