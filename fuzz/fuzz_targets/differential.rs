#![no_main]

gradpack_fuzz::target!(differential, gradpack::Registry::new());
