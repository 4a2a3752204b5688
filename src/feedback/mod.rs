//! What one sender keeps from step to step: residuals and threshold control.

mod checkpoint;
mod error_feedback;
mod options;
mod pass;
mod stats;
mod threshold;

pub use error_feedback::ErrorFeedback;
pub use options::FeedbackOptions;
pub use stats::StepStats;
pub use threshold::ThresholdControl;
