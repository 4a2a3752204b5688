#![no_main]

gradpack_fuzz::target!(round_trip, gradpack::Registry::new());
