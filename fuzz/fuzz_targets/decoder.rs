#![no_main]

gradpack_fuzz::target!(decoder, gradpack::Registry::new());
