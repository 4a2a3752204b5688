#![no_main]

gradpack_fuzz::target!(update, gradpack::Registry::new());
