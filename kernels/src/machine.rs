//! An instruction set paired with a number format, chosen at run time.
//!
//! Kernels are generic over [`Machine`] and wholly inlined into [`on_machine!`], which compiles them
//! once for each. They multiply 32-bit *words*, held as `f32` bit patterns: one f32, or two bf16.

#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};
use rten_simd::ops::{BitOps, IntOps, NumOps};
use rten_simd::{Isa, Simd, isa::GenericIsa};

pub(crate) type Vector<M> = <<M as Machine>::Set as Isa>::F32;

pub(crate) trait InstructionSet: Isa {
    /// Vectors across a register tile. With six rows, the tile fills the register file.
    const TILE_VECTORS: usize;

    /// Runs `kernel` with the set enabled. Holding `self` proves that the processor has it.
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

impl InstructionSet for GenericIsa {
    const TILE_VECTORS: usize = 2;
}

#[cfg(target_arch = "aarch64")]
impl InstructionSet for rten_simd::isa::ArmNeonIsa {
    const TILE_VECTORS: usize = 4;
}

/// Defines `enter` for a type that can only be made after `$features` were detected.
#[cfg(target_arch = "x86_64")]
macro_rules! enter_with {
    ($features:literal) => {
        fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
                kernel()
            }
            // SAFETY: the constructor of `Self` checks for these features.
            unsafe { enabled(kernel) }
        }
    };
}

#[cfg(target_arch = "x86_64")]
impl InstructionSet for Avx2Isa {
    const TILE_VECTORS: usize = 2;
    enter_with!("avx2,fma,f16c");
}

#[cfg(target_arch = "x86_64")]
impl InstructionSet for Avx512Isa {
    const TILE_VECTORS: usize = 4;
    enter_with!("avx512f,avx512vl,avx512bw,avx512dq");
}

pub(crate) trait Machine: Copy {
    type Set: InstructionSet;
    /// Numbers in a word.
    const PER_WORD: usize;

    fn isa(self) -> Self::Set;

    /// In each lane, `sum` plus the dot product of the words `a` and `b`.
    fn dot(self, a: Vector<Self>, b: Vector<Self>, sum: Vector<Self>) -> Vector<Self>;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.isa().enter(kernel)
    }

    #[inline(always)]
    fn lanes(self) -> usize {
        self.isa().f32().len()
    }

    /// Lanes across a full register tile.
    #[inline(always)]
    fn tile_lanes(self) -> usize {
        self.lanes() * Self::Set::TILE_VECTORS
    }

    /// Loads the front of `source`, with zeros past its end.
    #[inline(always)]
    fn load(self, source: &[f32]) -> Vector<Self> {
        let isa = self.isa();
        if source.len() >= self.lanes() { isa.f32().load(source) } else { isa.f32().load_pad(source).0 }
    }

    /// Stores as many lanes as `target` has room for.
    #[inline(always)]
    fn store(self, vector: Vector<Self>, target: &mut [f32]) {
        let isa = self.isa();
        let ops = isa.f32();
        if target.len() >= ops.len() {
            ops.store(vector, target);
        } else {
            // SAFETY: the mask leaves out every lane past the end of `target`.
            unsafe { ops.store_ptr_mask(vector, target.as_mut_ptr(), ops.first_n_mask(target.len())) }
        }
    }

    /// Rounds two vectors to bf16 and joins them, lane by lane, into words.
    #[inline(always)]
    fn pair(self, low: Vector<Self>, high: Vector<Self>) -> Vector<Self> {
        let isa = self.isa();
        let ints = isa.i32();
        let low = ints.add(low.reinterpret_cast(), ints.splat(0x8000));
        let high = ints.add(high.reinterpret_cast(), ints.splat(0x8000));
        let low = ints.and(ints.shift_right::<16>(low), ints.splat(0xffff));
        ints.or(low, ints.and(high, ints.splat(!0xffff))).reinterpret_cast()
    }

    /// Writes `scale` times the numbers as words. bf16 takes one from `low` and one from `high`.
    #[inline(always)]
    fn write_words(self, low: &[f32], high: &[f32], scale: f32, words: &mut [f32]) {
        let isa = self.isa();
        let ops = isa.f32();
        let scale = ops.splat(scale);
        let mut at = 0;
        while at < low.len() {
            let mut word = ops.mul(self.load(&low[at..]), scale);
            if Self::PER_WORD == 2 {
                word = self.pair(word, ops.mul(self.load(&high[at.min(high.len())..]), scale));
            }
            self.store(word, &mut words[at..low.len()]);
            at += ops.len();
        }
    }

    /// Writes a row as words. bf16 pairs its first half with its second, which needs no shuffle;
    /// a dot product is the same under any pairing that both sides share.
    #[inline(always)]
    fn write_row(self, row: &[f32], scale: f32, words: &mut [f32]) {
        let (low, high) = row.split_at(row.len().div_ceil(Self::PER_WORD));
        self.write_words(low, high, scale, words);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F32<S>(pub S);

impl<S: InstructionSet> Machine for F32<S> {
    type Set = S;
    const PER_WORD: usize = 1;

    #[inline(always)]
    fn isa(self) -> S {
        self.0
    }

    #[inline(always)]
    fn dot(self, a: S::F32, b: S::F32, sum: S::F32) -> S::F32 {
        self.0.f32().mul_add(a, b, sum)
    }
}

/// bf16 on a processor without it: each half of a word is widened to f32.
#[derive(Clone, Copy)]
pub(crate) struct EmulatedBf16<S>(pub S);

impl<S: InstructionSet> Machine for EmulatedBf16<S> {
    type Set = S;
    const PER_WORD: usize = 2;

    #[inline(always)]
    fn isa(self) -> S {
        self.0
    }

    #[inline(always)]
    fn dot(self, a: S::F32, b: S::F32, sum: S::F32) -> S::F32 {
        let (ints, ops) = (self.0.i32(), self.0.f32());
        let (a, b): (S::I32, S::I32) = (a.reinterpret_cast(), b.reinterpret_cast());
        let high = ints.splat(!0xffff);
        let sum =
            ops.mul_add(ints.and(a, high).reinterpret_cast(), ints.and(b, high).reinterpret_cast(), sum);
        let (a, b) = (ints.shift_left::<16>(a), ints.shift_left::<16>(b));
        ops.mul_add(a.reinterpret_cast(), b.reinterpret_cast(), sum)
    }
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(crate) struct NativeBf16(Avx512Isa);

#[cfg(target_arch = "x86_64")]
impl Machine for NativeBf16 {
    type Set = Avx512Isa;
    const PER_WORD: usize = 2;

    #[inline(always)]
    fn isa(self) -> Avx512Isa {
        self.0
    }

    #[inline(always)]
    fn dot(self, a: Vector<Self>, b: Vector<Self>, sum: Vector<Self>) -> Vector<Self> {
        use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
        use std::mem::transmute;
        // SAFETY: `self` is made only after avx512bf16 was detected. All three types are plain
        // 512-bit vectors, valid for any bits.
        unsafe {
            transmute::<__m512, Vector<Self>>(_mm512_dpbf16_ps(
                transmute::<Vector<Self>, __m512>(sum),
                transmute::<Vector<Self>, __m512bh>(a),
                transmute::<Vector<Self>, __m512bh>(b),
            ))
        }
    }

    enter_with!("avx512f,avx512vl,avx512bw,avx512dq,avx512bf16");
}

/// An instruction set that this processor has.
#[derive(Clone, Copy)]
pub(crate) enum Available {
    Portable(GenericIsa),
    #[cfg(target_arch = "aarch64")]
    Neon(rten_simd::isa::ArmNeonIsa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512Isa, Option<NativeBf16>),
}

impl Available {
    /// The fastest comes first, and the portable set is always last.
    pub fn all() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "aarch64")]
            rten_simd::isa::ArmNeonIsa::new().map(Self::Neon),
            #[cfg(target_arch = "x86_64")]
            Avx512Isa::new().map(|set| {
                Self::Avx512(set, is_x86_feature_detected!("avx512bf16").then_some(NativeBf16(set)))
            }),
            #[cfg(target_arch = "x86_64")]
            Avx2Isa::new().map(Self::Avx2),
            Some(Self::Portable(GenericIsa::new())),
        ]
        .into_iter()
        .flatten()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "NEON",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(..) => "AVX-512",
        }
    }

    pub fn has_bf16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_, native) => native.is_some(),
            _ => false,
        }
    }
}

/// Evaluates `$kernel` with `$machine` bound to the [`Machine`] of some `Kernels`.
macro_rules! on_machine {
    ($kernels:expr, |$machine:ident| $kernel:expr) => {{
        use $crate::machine::{Available, EmulatedBf16, F32, Machine};
        macro_rules! run {
            ($chosen:expr) => {{
                let $machine = $chosen;
                Machine::enter(
                    $machine,
                    #[inline(always)]
                    || $kernel,
                )
            }};
        }
        macro_rules! run_either {
            ($set:expr) => {
                if $kernels.bf16 { run!(EmulatedBf16($set)) } else { run!(F32($set)) }
            };
        }
        match $kernels.set {
            Available::Portable(set) => run_either!(set),
            #[cfg(target_arch = "aarch64")]
            Available::Neon(set) => run_either!(set),
            #[cfg(target_arch = "x86_64")]
            Available::Avx2(set) => run_either!(set),
            #[cfg(target_arch = "x86_64")]
            Available::Avx512(_, Some(native)) if $kernels.bf16 => run!(native),
            #[cfg(target_arch = "x86_64")]
            Available::Avx512(set, _) => run_either!(set),
        }
    }};
}
pub(crate) use on_machine;
