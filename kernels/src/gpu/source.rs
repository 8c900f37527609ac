//! The kernels' text. `TABPFN_KERNELS` names a copy of `kernels/cuda` to use in place of the built-in
//! one, so that they can be edited and tuned where there is no cargo.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Context, Error, Result};

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../cuda/", $name)))),*] };
}

const FILES: [(&str, &str); 6] =
    files!("ptx.h", "emulator.h", "common.h", "tuning.h", "elementwise.cu", "attention.cu");

/// What is compiled at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Program {
    Elementwise,
    Attention { key_width: usize, value_width: usize, warps: usize, ragged: bool },
}

pub(super) struct Source {
    files: HashMap<&'static str, String>,
    pub tuning: Tuning,
}

/// As `tuning.h` explains them.
pub(super) struct Tuning {
    pub block_rows: usize,
    pub block_tokens: usize,
    pub query_tiles: usize,
    pub most_warps: usize,
    pub key_tile: usize,
    pub blocks_per_processor: usize,
    pub most_splits: usize,
    pub fewest_keys_per_split: usize,
    pub row_warps: usize,
}

impl Source {
    pub fn read() -> Result<Self> {
        let read = |(name, built_in): (&'static str, &str)| match std::env::var_os("TABPFN_KERNELS") {
            Some(folder) => std::fs::read_to_string(Path::new(&folder).join(name))
                .map(|text| (name, text))
                .map_err(|cause| Error::msg(format!("cannot read {name} in TABPFN_KERNELS: {cause}"))),
            None => Ok((name, built_in.to_owned())),
        };
        let files: HashMap<_, _> = FILES.into_iter().map(read).collect::<Result<_>>()?;
        let number = |name: &str| {
            let definition = format!("#define {name} ");
            let text = files["tuning.h"].lines().find_map(|line| line.strip_prefix(&definition));
            let number = text.and_then(|text| text.trim().parse().ok()).filter(|&number| number > 0);
            number.context(format!("tuning.h must define {name} as a positive number"))
        };
        let tuning = Tuning {
            block_rows: number("BLOCK_ROWS")?,
            block_tokens: number("BLOCK_TOKENS")?,
            query_tiles: number("QUERY_TILES")?,
            most_warps: number("MOST_WARPS")?,
            key_tile: number("KEY_TILE")?,
            blocks_per_processor: number("BLOCKS_PER_PROCESSOR")?,
            most_splits: number("MOST_SPLITS")?,
            fewest_keys_per_split: number("FEWEST_KEYS_PER_SPLIT")?,
            row_warps: number("ROW_WARPS")?,
        };
        Ok(Self { files, tuning })
    }

    /// The whole text of a program, for the `machine` `ptx.h` or `emulator.h`.
    pub fn text(&self, program: Program, machine: &str) -> String {
        let (sizes, main) = match program {
            Program::Elementwise => (String::new(), "elementwise.cu"),
            Program::Attention { key_width, value_width, warps, ragged } => {
                let sizes = [
                    ("KEY_WIDTH", key_width),
                    ("VALUE_WIDTH", value_width),
                    ("WARPS", warps),
                    ("RAGGED", ragged.into()),
                ];
                (sizes.map(|(name, size)| format!("#define {name} {size}\n")).concat(), "attention.cu")
            }
        };
        let file = |name: &str| format!("\n#line 1 \"{name}\"\n{}", self.files[name]);
        [sizes, file(machine), file("common.h"), file("tuning.h"), file(main)].concat()
    }
}
