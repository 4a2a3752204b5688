#![no_main]

gradpack_fuzz::target!(files, gradpack::Registry::new());
