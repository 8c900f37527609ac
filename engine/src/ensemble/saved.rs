//! A member as a saved model holds it.

use serde::{Deserialize, Serialize};

use super::member::{Member, Readout};
use super::region::Region;
use crate::Result;
use crate::network::{Network, SavedCache};
use crate::preprocess::Pipeline;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedMember {
    rows: Vec<usize>,
    #[serde(default)]
    region: Region,
    pipeline: Pipeline,
    readout: Readout,
    pub cache: SavedCache,
}

impl SavedMember {
    pub fn new(member: &Member, network: &Network) -> Result<Self> {
        let Member { rows, region, pipeline, readout, cache } = member;
        let cache = network.export(cache)?;
        Ok(Self {
            rows: rows.clone(),
            region: region.clone(),
            pipeline: pipeline.clone(),
            readout: readout.clone(),
            cache,
        })
    }

    pub fn open(self, network: &Network) -> Result<Member> {
        let Self { rows, region, pipeline, readout, cache } = self;
        Ok(Member { rows, region, pipeline, readout, cache: network.import(cache)? })
    }
}
