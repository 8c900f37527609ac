//! `SET tabpfn.*`: the defaults of a session's fits.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_err};
use tabpfn_engine::{Device, MAX_ESTIMATORS, Precision, check_text_encoder};

const PRECISIONS: [(&str, Precision); 4] =
    [("auto", Precision::Auto), ("f32", Precision::F32), ("bf16", Precision::Bf16), ("i16", Precision::I16)];

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub weights: String,
    pub precision: Precision,
    pub estimators: Option<usize>,
    pub device: Device,
    pub text_encoder: Option<String>,
    /// Once set, it holds itself and all other settings fixed.
    pub read_only: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            weights: "builtin".into(),
            precision: Precision::Auto,
            estimators: None,
            device: Device::Auto,
            text_encoder: None,
            read_only: false,
        }
    }
}

impl Settings {
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "tabpfn";
}

// By hand, because the keys that `extensions_options!` lists lack their prefix, and SHOW then fails.
impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let word = value.to_lowercase();
        match (key, word.as_str()) {
            ("read_only", "true") => self.read_only = true,
            _ if self.read_only => {
                return config_err!("tabpfn.{key} cannot change, since tabpfn.read_only is set");
            }
            ("read_only", "false") => {}
            ("read_only", _) => {
                return config_err!("tabpfn.read_only cannot be '{value}'; use true or false");
            }
            ("weights", _) => self.weights = value.to_owned(),
            ("device", _) => match value.parse().and_then(|device: Device| device.check().map(|()| device)) {
                Ok(device) => self.device = device,
                Err(cause) => return config_err!("tabpfn.device cannot be '{value}': {cause}"),
            },
            ("precision", _) => match PRECISIONS.iter().find(|(name, _)| *name == word) {
                Some(&(_, precision)) => self.precision = precision,
                None => {
                    return config_err!(
                        "tabpfn.precision cannot be '{value}'; use 'auto', 'f32', 'bf16' or 'i16'"
                    );
                }
            },
            ("text_encoder", "none") => self.text_encoder = None,
            ("text_encoder", _) => match check_text_encoder(value) {
                Ok(()) => self.text_encoder = Some(value.to_owned()),
                Err(cause) => return config_err!("tabpfn.text_encoder: {cause}; 'none' turns it off"),
            },
            ("estimators", "auto") => self.estimators = None,
            ("estimators", _) => match value.parse() {
                Ok(count @ 1..=MAX_ESTIMATORS) => self.estimators = Some(count),
                _ => {
                    return config_err!(
                        "tabpfn.estimators cannot be '{value}'; use 'auto' or 1 to {MAX_ESTIMATORS}"
                    );
                }
            },
            _ => {
                return config_err!(
                    "there is no setting tabpfn.{key}; there are weights, device, precision, estimators, text_encoder and read_only"
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let precision =
            PRECISIONS.iter().find(|(_, precision)| *precision == self.precision).map(|(name, _)| *name);
        let estimators = self.estimators.map_or("auto".into(), |count| count.to_string());
        let entry = |key, value: &str, description| ConfigEntry {
            key: format!("{}.{key}", Self::PREFIX),
            value: Some(value.to_owned()),
            description,
        };
        vec![
            entry("weights", &self.weights, "'builtin', 'tabpfn-3', 'tabpfn-3.5', or a file, folder or URL"),
            entry("device", &self.device.to_string(), "'auto', 'cpu', 'cuda:N' or 'metal'"),
            entry("precision", precision.unwrap_or_default(), "'auto', 'f32', 'bf16' or 'i16'"),
            entry("estimators", &estimators, "Ensemble members, or 'auto' for the weights' own count"),
            entry(
                "text_encoder",
                self.text_encoder.as_deref().unwrap_or("none"),
                "A sentence encoder for prose: 'none', a folder, or a name on Hugging Face",
            ),
            entry(
                "read_only",
                &self.read_only.to_string(),
                "Forbids what changes models or touches files, for good",
            ),
        ]
    }
}
