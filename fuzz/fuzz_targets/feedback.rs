#![no_main]

gradpack_fuzz::target!(feedback, gradpack::Registry::new());
