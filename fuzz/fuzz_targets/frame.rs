#![no_main]

gradpack_fuzz::target!(frame, gradpack::Registry::new());
