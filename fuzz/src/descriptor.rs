//! Any text as a descriptor.

use gradpack::{ErrorKind, Layout, Registry, TypeEx};

use crate::{chosen_codecs, samples};

pub fn run(registry: &Registry, input: &[u8]) {
    let compressor = match registry.compressor(&String::from_utf8_lossy(input)) {
        Ok(compressor) => compressor,
        Err(error) => {
            assert!(matches!(error.kind(), ErrorKind::Descriptor | ErrorKind::Limit), "{error:?}");
            assert!(!error.to_string().contains(char::is_control), "{error:?} could steer a terminal");
            return;
        }
    };
    let canonical = compressor.to_string();
    assert_eq!(registry.compressor(&canonical).unwrap().to_string(), canonical);
    // No setting may overflow the bound's arithmetic, whatever the size.
    for shape in [&[][..], &[0, 5], &[300, 700], &[1 << 30, 1 << 30], &[1, (1 << 61) - 1]] {
        let _ = compressor.max_compressed_len(&Layout::new(TypeEx::Float, shape).unwrap());
    }
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let descriptors = chosen_codecs(registry).flat_map(|info| samples::descriptors(registry, info));
    let variants = |text: String| [format!(" {} + zstd : level = 1e+1,", text.to_lowercase()), text];
    descriptors.flat_map(variants).map(String::into_bytes).collect()
}
