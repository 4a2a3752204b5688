//! The `gradpack` command.

fn main() {}
