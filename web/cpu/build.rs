//! Links the module so that several workers can run it over one memory.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "wasm32") {
        for flag in [
            "--shared-memory",
            "--import-memory",
            // `web/ts/cpu/memory.ts` has the same two sizes.
            "--initial-memory=2097152",
            "--max-memory=4294967296",
            // Stable Rust can't build its library with atomics, so all waiting is in JavaScript.
            "--no-check-features",
            "--export=__stack_pointer",
        ] {
            println!("cargo::rustc-link-arg-cdylib={flag}");
        }
    }
}
