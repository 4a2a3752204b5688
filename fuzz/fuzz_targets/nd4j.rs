#![no_main]

gradpack_fuzz::target!(nd4j, gradpack::Registry::new());
