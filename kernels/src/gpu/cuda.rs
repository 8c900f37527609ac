//! An NVIDIA card: NVRTC compiles the kernels, and cuBLAS multiplies matrices.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::cuda::cudarc::cublas::{self, sys::*};
use candle_core::cuda::cudarc::driver::sys::{CUdevice_attribute, CUmemPool_attribute, CUmemoryPool};
use candle_core::cuda::cudarc::driver::{CudaModule, CudaStream, DevicePtr, result};
use candle_core::cuda::cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx_with_opts};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, DType, Device, Error, Result, Shape, Storage, Tensor, bail};

use super::{Driver, Gpu, Launch, Program, Source, count};

struct Card {
    device: Device,
    cuda: CudaDevice,
    stream: Arc<CudaStream>,
    name: String,
    capability: i32,
    multiprocessors: usize,
    modules: Mutex<HashMap<Program, Arc<CudaModule>>>,
}

impl Gpu {
    /// Opens the card with this number.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        // One stream for all threads. candle's default is one for each, with no order between them.
        let device = Device::new_cuda_with_stream(ordinal)?;
        let cuda = device.as_cuda_device()?.clone();
        // SAFETY: candle allocates, uses and frees this device's tensors on its one stream, and so do we.
        unsafe { cuda.disable_event_tracking() };
        let stream = cuda.cuda_stream();
        let context = stream.context();
        let (name, (major, minor)) = (context.name().w()?, context.compute_capability().w()?);
        if major < 8 {
            bail!("the {name} has compute capability {major}.{minor}, and bf16 needs 8.0")
        }
        let multiprocessors = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        let card = Card {
            name: format!("cuda:{ordinal} {name}"),
            capability: 10 * major + minor,
            multiprocessors: multiprocessors.w()? as usize,
            modules: Mutex::default(),
            device,
            cuda,
            stream,
        };
        if let Some(pool) = card.pool()? {
            // By default the pool hands all free memory back whenever the host waits, and maps it again.
            let (threshold, mut never) = (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
            // SAFETY: the pool is the device's, and this attribute is a u64.
            unsafe { result::mem_pool::set_attribute(pool, threshold, (&raw mut never).cast()).w()? };
        }
        Self::new(card)
    }
}

impl Card {
    /// Where tensors come from, if the driver has pools. Some virtual GPUs do not.
    fn pool(&self) -> Result<Option<CUmemoryPool>> {
        let context = self.stream.context();
        // SAFETY: the context keeps its device alive.
        context
            .has_async_alloc()
            .then(|| unsafe { result::device::get_mem_pool(context.cu_device()).w() })
            .transpose()
    }

    fn module(&self, source: &Source, program: Program) -> Result<Arc<CudaModule>> {
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(module) = modules.get(&program) {
            return Ok(module.clone());
        }
        // The suffix unlocks Hopper's own matrix instructions.
        let suffix = if self.capability == 90 { "a" } else { "" };
        let options = vec![format!("--gpu-architecture=compute_{}{suffix}", self.capability)];
        let ptx = compile_ptx_with_opts(
            source.text(program, "ptx.h"),
            CompileOptions { options, ..Default::default() },
        );
        let ptx = ptx.map_err(|error| match error {
            CompileError::CompileError { log, .. } => Error::msg(log.to_string_lossy().into_owned()),
            error => Error::wrap(error),
        })?;
        let module = self.stream.context().load_module(ptx).w()?;
        modules.insert(program, module.clone());
        Ok(module)
    }
}

impl Driver for Card {
    fn device(&self) -> &Device {
        &self.device
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn multiprocessors(&self) -> usize {
        self.multiprocessors
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        let (unclaimed, _) = self.stream.context().mem_get_info().w()?;
        let Some(pool) = self.pool()? else { return Ok(Some(unclaimed)) };
        let read = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: the pool is the device's, and both attributes are a u64.
            unsafe { result::mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()).w()? };
            Ok::<_, Error>(bytes as usize)
        };
        let reserved = read(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        Ok(Some(
            unclaimed + reserved.saturating_sub(read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?),
        ))
    }

    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let (Storage::Cuda(storage), true) = (&*storage, tensor.device().same_device(&self.device)) else {
            bail!("a kernel on {} was given a tensor on {:?}", self.name, tensor.device())
        };
        let start = match &storage.slice {
            CudaStorageSlice::F32(slice) => slice.device_ptr(&self.stream).0,
            CudaStorageSlice::BF16(slice) => slice.device_ptr(&self.stream).0,
            _ => bail!("a GPU kernel was given {:?}", tensor.dtype()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    unsafe fn empty(&self, shape: Shape, dtype: DType) -> Result<Tensor> {
        // SAFETY: the caller writes before reading.
        let slice = unsafe {
            match dtype {
                DType::BF16 => CudaStorageSlice::BF16(self.cuda.alloc(shape.elem_count())?),
                _ => CudaStorageSlice::F32(self.cuda.alloc(shape.elem_count())?),
            }
        };
        let storage = Storage::Cuda(CudaStorage { slice, device: self.cuda.clone() });
        Ok(Tensor::from_storage(storage, shape, BackpropOp::none(), false))
    }

    unsafe fn launch(&self, source: &Source, launch: Launch, arguments: &[u64]) -> Result<()> {
        self.stream.context().bind_to_thread().w()?;
        let function = self.module(source, launch.program)?.load_function(launch.kernel).w()?;
        let (grid, block) = ((launch.blocks, 1, 1), (launch.threads, 1, 1));
        let mut parameters = [arguments.as_ptr().cast_mut().cast()];
        // SAFETY: the kernel's one parameter is the caller's struct, which the driver copies at once.
        unsafe {
            result::launch_kernel(
                function.cu_function(),
                grid,
                block,
                0,
                self.stream.cu_stream(),
                &mut parameters,
            )
            .w()
        }
    }

    fn multiply(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let ((rows, inputs), outputs) = (x.dims2()?, weight.dim(0)?);
        let dense = |tensor: &Tensor| tensor.is_contiguous() && tensor.dtype() == DType::BF16;
        if !dense(x) || !dense(weight) || weight.dims2()?.1 != inputs {
            bail!("cannot multiply {x:?} by {weight:?}")
        }
        let (m, n, k) = (count(outputs)? as i32, count(rows)? as i32, count(inputs)? as i32);
        let (one, zero) = (1f32, 0f32);
        // SAFETY: cuBLAS reads by columns, so to it the three are k x m, k x n and m x n, and dense. With a
        // beta of zero it only writes `y`. Its handle runs on our stream, and may be shared between threads.
        unsafe {
            let y = self.empty((rows, outputs).into(), DType::F32)?;
            cublas::result::gemm_ex(
                *self.cuda.cublas_handle().handle(),
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                m,
                n,
                k,
                (&raw const one).cast(),
                self.address(weight)? as _,
                cudaDataType_t::CUDA_R_16BF,
                k,
                self.address(x)? as _,
                cudaDataType_t::CUDA_R_16BF,
                k,
                (&raw const zero).cast(),
                self.address(&y)? as _,
                cudaDataType_t::CUDA_R_32F,
                m,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
            .w()?;
            Ok(y)
        }
    }
}
