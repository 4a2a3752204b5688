//! What spans steps and senders: error feedback, threshold control and summing frames.

mod checkpoint;
mod feedback;
mod options;
mod pass;
mod stats;
mod sum;
mod threshold;

pub use feedback::ErrorFeedback;
pub use options::FeedbackOptions;
pub use stats::StepStats;
pub use threshold::ThresholdControl;
