//! Point-in-time flattening of related tables, on Arrow batches.
