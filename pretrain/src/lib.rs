//! The synthetic prior that the built-in model is pretrained on.
