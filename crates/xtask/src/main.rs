//! Set-up, build, test and benchmark tasks.

fn main() {}
