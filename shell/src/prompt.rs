//! The interactive prompt.

use std::error::Error;
use std::path::PathBuf;

use clap::ValueEnum;
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tabpfn_sql::report;

use crate::output::Format;
use crate::shell::{Shell, Source, Stop};

const HELP: &str = r"Statements end with a semicolon and may span lines. Ctrl-C stops a query.

  SELECT * FROM 'customers.csv' LIMIT 5;
  CREATE MODEL churn OPTIONS (target = 'churned') AS SELECT * FROM 'customers.csv';
  SELECT * FROM tabpfn_predict('churn', (SELECT * FROM 'prospects.csv'));
  SHOW MODELS;  SHOW TABLES;  DESCRIBE 'customers.csv';

  \format table|csv|json   how to print results
  \?, help                 this text
  \q, quit, exit           leave";

pub async fn run(shell: &mut Shell) -> Result<(), Box<dyn Error>> {
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(1000)?.build())?;
    // The prompt works without a history, as on the first run or in a read-only home.
    let history = history_file();
    if let Some(file) = &history {
        editor.load_history(file).ok();
    }
    if !shell.quiet {
        report(format_args!(r"tabpfn-sql {}. \? for help, \q to quit.", env!("CARGO_PKG_VERSION")));
    }

    while let Some(text) = read_entry(&mut editor, shell)? {
        editor.add_history_entry(text.trim_end())?;
        if let Some(file) = &history {
            editor.append_history(file).ok();
        }
        match command(&text).as_deref().map(|words| words.split_once(' ').unwrap_or((words, ""))) {
            Some((r"\q" | "quit" | "exit", _)) => break,
            Some((r"\?" | "help", _)) => report(format_args!("{HELP}")),
            Some((r"\format", name)) => match Format::from_str(name.trim(), true) {
                Ok(format) => shell.format = format,
                Err(_) => report(format_args!("error: the formats are table, csv and json")),
            },
            Some((unknown, _)) => report(format_args!(r"error: unknown command {unknown}; \? lists them")),
            None => match shell.run(&[Source { name: None, text }]).await {
                Ok(()) => {}
                Err(Stop::Failed(message)) => report(format_args!("error: {message}")),
                Err(Stop::Interrupted) => report(format_args!("\nInterrupted.")),
                Err(Stop::OutputClosed) => break,
            },
        }
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    let folder = dirs::data_dir()?.join("tabpfn-sql");
    std::fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}

/// A command or whole statements; `None` after Ctrl-D.
fn read_entry(editor: &mut DefaultEditor, shell: &Shell) -> rustyline::Result<Option<String>> {
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { "tabpfn> " } else { "   ...> " }) {
            Ok(line) => text += &(line + "\n"),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(error),
        }
        if !text.is_empty() && (command(&text).is_some() || is_complete(&text, shell)) {
            return Ok(Some(text));
        }
    }
}

fn command(text: &str) -> Option<String> {
    let text = text.trim().trim_end_matches(';').to_lowercase();
    (text.starts_with('\\') || ["quit", "exit", "help"].contains(&text.as_str())).then_some(text)
}

/// Whether the text leaves no statement, string or comment open.
fn is_complete(text: &str, shell: &Shell) -> bool {
    dialect_from_str(shell.ctx.copied_config().options().sql_parser.dialect).is_none_or(|dialect| {
        Tokenizer::new(dialect.as_ref(), text).tokenize().is_ok_and(|tokens| {
            let last = tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_)));
            matches!(last, None | Some(Token::SemiColon))
        })
    })
}
