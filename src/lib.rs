mod statements;

pub use statements::{Script, sql};
