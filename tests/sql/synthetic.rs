//! Tables drawn from the prior.
