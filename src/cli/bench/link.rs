//! What a codec gains or costs on a link. The steps are added up, with no overlap between them.

use super::measure::Measurement;

/// The levels of error to recommend for: root-mean-square error as a share of the root-mean-square value.
pub const ERROR_LEVELS: [f64; 6] = [0.0, 0.001, 0.01, 0.1, 0.3, 0.9];

pub fn transfer_seconds(bytes: usize, link: f64) -> f64 {
    8.0 * bytes as f64 / link
}

impl Measurement {
    /// Encoding, transfer at `link` bits a second, and decoding.
    pub fn total_seconds(&self, link: f64) -> f64 {
        self.encode_seconds + transfer_seconds(self.total.encoded_bytes, link) + self.decode_seconds
    }

    /// The link speed above which the uncompressed bytes arrive sooner; `None` if they always do.
    pub fn break_even(&self) -> Option<f64> {
        let saved =
            self.total.input_bytes.checked_sub(self.total.encoded_bytes).filter(|&saved| saved > 0)?;
        Some(8.0 * saved as f64 / (self.encode_seconds + self.decode_seconds))
    }

    fn meets(&self, max_error: f64) -> bool {
        let distortion = &self.total.distortion;
        distortion.broken_values == 0
            && distortion.snr_db().is_none_or(|snr_db| snr_db >= -20.0 * max_error.log10())
    }
}

pub fn quickest(measurements: &[Measurement], link: f64, max_error: f64) -> Option<&Measurement> {
    let admitted = measurements.iter().filter(|measurement| measurement.meets(max_error));
    admitted.min_by(|a, b| a.total_seconds(link).total_cmp(&b.total_seconds(link)))
}

/// The quickest way across a link within one level of error.
pub struct Recommendation<'a> {
    pub max_error: f64,
    /// `None` is to send the bytes uncompressed.
    pub choice: Option<&'a Measurement>,
    pub seconds: f64,
    /// How many times sooner than the uncompressed bytes.
    pub speedup: f64,
}

pub fn recommend(measurements: &[Measurement], link: f64) -> Vec<Recommendation<'_>> {
    let Some(any) = measurements.first() else { return Vec::new() };
    let uncompressed = transfer_seconds(any.total.input_bytes, link);
    let at_level = |max_error| {
        let choice =
            quickest(measurements, link, max_error).filter(|best| best.total_seconds(link) < uncompressed);
        let seconds = choice.map_or(uncompressed, |choice| choice.total_seconds(link));
        let speedup = if choice.is_some() { uncompressed / seconds } else { 1.0 };
        Recommendation { max_error, choice, seconds, speedup }
    };
    ERROR_LEVELS.map(at_level).into()
}
