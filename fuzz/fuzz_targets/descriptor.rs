#![no_main]

gradpack_fuzz::target!(descriptor, gradpack::Registry::new());
