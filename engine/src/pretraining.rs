//! The engine's preprocessing, for the pretraining generator.
