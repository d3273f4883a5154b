//! `machine_code FOLDER ARCHITECTURE PREFIX...` compiles the modules whose names start so, as the
//! back end would. It leaves each one's machine code and log in the folder, for `cargo xtask bench`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use tokenrail_cuda::{Compiled, compile};

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = env::args().skip(1).collect();
    let [folder, architecture, prefixes @ ..] = &words[..] else {
        return Err("give a folder, an architecture such as 86, and the modules' names".into());
    };
    let wanted = |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix));
    for Compiled { name, image, log } in compile(architecture.parse()?, wanted)? {
        let path = Path::new(folder).join(name);
        fs::write(path.with_extension("cubin"), image)?;
        fs::write(path.with_extension("log"), log)?;
    }
    Ok(())
}
