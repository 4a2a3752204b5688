#![no_main]

gradpack_fuzz::target!(exchange, gradpack::Registry::new());
