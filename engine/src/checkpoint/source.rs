//! A checkpoint's bytes, which stay where they are until a part is needed.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use sha2::{Digest, Sha256};

pub(super) trait ReadAndSeek: Read + Seek + Send {}
impl<T: Read + Seek + Send> ReadAndSeek for T {}

pub(crate) struct Source {
    pub(super) reader: Box<dyn ReadAndSeek>,
    pub(super) len: usize,
}

impl Source {
    pub fn in_memory(bytes: Bytes) -> Self {
        Self { len: bytes.len(), reader: Box::new(Cursor::new(bytes)) }
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { len: file.metadata()?.len() as usize, reader: Box::new(file) })
    }

    pub fn sha256(mut self) -> io::Result<String> {
        let mut hasher = Sha256::new();
        io::copy(&mut self.reader, &mut hasher)?;
        Ok(format!("{:x}", hasher.finalize()))
    }

    pub(super) fn read(&mut self, range: Range<usize>) -> io::Result<Vec<u8>> {
        if range.end > self.len {
            return Err(io::Error::other("it is cut short"));
        }
        let mut bytes = vec![0; range.len()];
        self.reader.seek(SeekFrom::Start(range.start as u64))?;
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
