//! Spreads predictions, explanations and forecasts over worker processes.
//!
//! A worker is datafusion-distributed's gRPC service (`server`), and each task is a plan of one node (`task`) that
//! the coordinator runs on it (`client`).

#![warn(missing_docs)]

mod access;
mod client;
mod server;
mod task;

pub use client::{Cluster, ClusterOptions};
pub use server::Server;
