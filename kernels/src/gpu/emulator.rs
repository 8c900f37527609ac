//! For tests: runs the kernels' own source on the CPU, compiled by `c++` against `emulator.h`.
//! `CXXFLAGS` can add a sanitiser.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use candle_core::{CpuStorage, DType, Device, Error, Result, Shape, Storage, Tensor, bail};
use libloading::Library;

use super::{Driver, Gpu, Launch, Program, Source};

/// The emulator's state is global, so this is held while a kernel runs.
static LIBRARIES: LazyLock<Mutex<HashMap<Program, Library>>> = LazyLock::new(Mutex::default);

struct Emulator;

impl Gpu {
    /// A very slow card whose tensors are on the CPU.
    pub fn emulated() -> Result<Self> {
        Self::new(Emulator)
    }
}

fn compile(source: &Source, program: Program) -> Result<Library> {
    let folder = tempfile::tempdir()?;
    let (text, library) = (folder.path().join("kernels.cpp"), folder.path().join("kernels.so"));
    std::fs::write(&text, source.text(program, "emulator.h"))?;
    let flags = std::env::var("CXXFLAGS").unwrap_or_default();
    let mut command = Command::new("c++");
    command
        .args(["-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC"])
        .args(flags.split_whitespace());
    if !command.arg(text).arg("-o").arg(&library).status()?.success() {
        bail!("c++ could not compile {program:?}")
    }
    // SAFETY: loading it only initialises its own variables.
    unsafe { Library::new(&library).map_err(Error::wrap) }
}

impl Driver for Emulator {
    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn name(&self) -> String {
        "emulated GPU".into()
    }

    fn multiprocessors(&self) -> usize {
        132
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let start = match &*storage {
            Storage::Cpu(CpuStorage::F32(numbers)) => numbers.as_ptr() as u64,
            Storage::Cpu(CpuStorage::BF16(numbers)) => numbers.as_ptr() as u64,
            _ => bail!("a GPU kernel was given {tensor:?}"),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    /// NaNs, which show any number that a kernel fails to write.
    unsafe fn empty(&self, shape: Shape, dtype: DType) -> Result<Tensor> {
        Tensor::from_vec(vec![f32::NAN; shape.elem_count()], shape, &Device::Cpu)?.to_dtype(dtype)
    }

    unsafe fn launch(&self, source: &Source, launch: Launch, arguments: &[u64]) -> Result<()> {
        type Kernel = unsafe extern "C" fn(*const u64, usize, u32, u32) -> *const c_char;
        let mut libraries = LIBRARIES.lock().unwrap_or_else(PoisonError::into_inner);
        let library = match libraries.entry(launch.program) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(compile(source, launch.program)?),
        };
        // SAFETY: that is the type which `KERNEL` declares, and a fault is a string literal.
        unsafe {
            let kernel = library.get::<Kernel>(launch.kernel).map_err(Error::wrap)?;
            let fault = kernel(arguments.as_ptr(), size_of_val(arguments), launch.blocks, launch.threads);
            if !fault.is_null() {
                bail!("{}: {}", launch.kernel, CStr::from_ptr(fault).to_string_lossy())
            }
        }
        Ok(())
    }

    fn multiply(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        x.to_dtype(DType::F32)?.matmul(&weight.to_dtype(DType::F32)?.t()?)
    }
}
