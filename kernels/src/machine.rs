//! An instruction set paired with a number format, chosen at run time.
//!
//! Kernels are generic over [`Machine`] and wholly inlined into [`on_machine!`], which compiles them
//! once for each. They multiply 32-bit *words*, held as `f32` bit patterns: one f32, or two
//! bf16 or i16.

#[cfg(target_arch = "aarch64")]
use rten_simd::isa::ArmNeonIsa;
#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};
use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd, isa::GenericIsa};

use crate::Format;

pub(crate) type Vector<M> = <<M as Machine>::Set as Isa>::F32;

pub(crate) const MOST_LANES: usize = 16;

pub(crate) trait InstructionSet: Isa {
    /// Vectors across a register tile. With six rows, the tile fills the register file.
    const TILE_VECTORS: usize;
    const NAME: &str;

    /// In each lane, the dot product of two pairs of i16.
    #[inline(always)]
    fn dot_i16(self, a: Self::I32, b: Self::I32) -> Self::I32 {
        let ints = self.i32();
        let (a_low, b_low) = (ints.shift_left::<16>(a), ints.shift_left::<16>(b));
        let lows = ints.mul(ints.shift_right::<16>(a_low), ints.shift_right::<16>(b_low));
        ints.mul_add(ints.shift_right::<16>(a), ints.shift_right::<16>(b), lows)
    }

    /// The lanes of `a` and `b` in turn.
    #[inline(always)]
    fn zip(self, a: Self::F32, b: Self::F32) -> [Self::F32; 2] {
        let (ops, mut both) = (self.f32(), [0.0; 2 * MOST_LANES]);
        let (a, b) = (a.to_array(), b.to_array());
        for lane in 0..ops.len() {
            (both[2 * lane], both[2 * lane + 1]) = (a[lane], b[lane]);
        }
        [ops.load(&both), ops.load(&both[ops.len()..])]
    }

    /// Runs `kernel` with the set enabled. Holding `self` proves that the processor has it.
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }
}

impl InstructionSet for GenericIsa {
    const NAME: &str = "portable";
    const TILE_VECTORS: usize = 2;
}

#[cfg(target_arch = "aarch64")]
impl InstructionSet for ArmNeonIsa {
    const NAME: &str = "NEON";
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
    const NAME: &str = "AVX2";
    const TILE_VECTORS: usize = 2;
    enter_with!("avx2,fma,f16c");

    #[inline(always)]
    fn dot_i16(self, a: Self::I32, b: Self::I32) -> Self::I32 {
        use std::arch::x86_64::{__m256i, _mm256_madd_epi16};
        use std::mem::transmute;
        // SAFETY: `self` is made only after AVX2 was detected. Both types are plain 256-bit vectors,
        // valid for any bits.
        unsafe {
            let (a, b) = (transmute::<Self::I32, __m256i>(a), transmute::<Self::I32, __m256i>(b));
            transmute::<__m256i, Self::I32>(_mm256_madd_epi16(a, b))
        }
    }

    #[inline(always)]
    fn zip(self, a: Self::F32, b: Self::F32) -> [Self::F32; 2] {
        use std::arch::x86_64::{__m256, _mm256_permute2f128_ps, _mm256_unpackhi_ps, _mm256_unpacklo_ps};
        use std::mem::transmute;
        // SAFETY: as for `dot_i16`.
        unsafe {
            let [a, b] = transmute::<[Self::F32; 2], [__m256; 2]>([a, b]);
            let (low, high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let both = [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)];
            transmute::<[__m256; 2], [Self::F32; 2]>(both)
        }
    }
}

#[cfg(target_arch = "x86_64")]
impl InstructionSet for Avx512Isa {
    const NAME: &str = "AVX-512";
    const TILE_VECTORS: usize = 4;
    enter_with!("avx512f,avx512vl,avx512bw,avx512dq");

    #[inline(always)]
    fn zip(self, a: Self::F32, b: Self::F32) -> [Self::F32; 2] {
        use std::arch::x86_64::{__m512, _mm512_permutex2var_ps, _mm512_setr_epi32};
        use std::mem::transmute;
        // SAFETY: `self` is made only after AVX-512 was detected. Both types are plain 512-bit vectors,
        // valid for any bits.
        unsafe {
            let [a, b] = transmute::<[Self::F32; 2], [__m512; 2]>([a, b]);
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
            let both = [_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b)];
            transmute::<[__m512; 2], [Self::F32; 2]>(both)
        }
    }
}

pub(crate) trait Machine: Copy {
    type Set: InstructionSet;
    const FORMAT: Format;
    /// Numbers in a word.
    const PER_WORD: usize = if matches!(Self::FORMAT, Format::F32) { 1 } else { 2 };
    /// Whether words hold integers, each side of a product in units of its own.
    const INTEGER: bool = matches!(Self::FORMAT, Format::I16);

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

    /// The sums of [`Self::dot`] as numbers. Integer sums are multiplied by `unit`.
    #[inline(always)]
    fn read_sums(self, sums: Vector<Self>, unit: Vector<Self>) -> Vector<Self> {
        let isa = self.isa();
        if Self::INTEGER { isa.f32().mul(isa.i32().to_float(sums.reinterpret_cast()), unit) } else { sums }
    }

    #[inline(always)]
    fn sum_of_squares(self, values: &[f32]) -> f32 {
        let isa = self.isa();
        let (ops, lanes) = (isa.f32(), self.lanes());
        // Four running sums, since one would wait for itself.
        let mut sums = [ops.zero(); 4];
        let mut quads = values.chunks_exact(4 * lanes);
        for quad in &mut quads {
            for (at, sum) in sums.iter_mut().enumerate() {
                let x = ops.load(&quad[at * lanes..]);
                *sum = ops.mul_add(x, x, *sum);
            }
        }
        let mut sum = ops.add(ops.add(sums[0], sums[1]), ops.add(sums[2], sums[3]));
        for rest in quads.remainder().chunks(lanes) {
            let x = self.load(rest);
            sum = ops.mul_add(x, x, sum);
        }
        ops.sum(sum)
    }

    /// Rounds two vectors to the format and joins them, lane by lane, into words.
    #[inline(always)]
    fn pair(self, low: Vector<Self>, high: Vector<Self>) -> Vector<Self> {
        let isa = self.isa();
        let ints = isa.i32();
        if Self::INTEGER {
            let (low, high) = (isa.f32().to_int_round(low), isa.f32().to_int_round(high));
            return ints
                .or(ints.and(low, ints.splat(0xffff)), ints.shift_left::<16>(high))
                .reinterpret_cast();
        }
        let low = ints.add(low.reinterpret_cast(), ints.splat(0x8000));
        let high = ints.add(high.reinterpret_cast(), ints.splat(0x8000));
        let low = ints.and(ints.shift_right::<16>(low), ints.splat(0xffff));
        ints.or(low, ints.and(high, ints.splat(!0xffff))).reinterpret_cast()
    }

    #[inline(always)]
    fn word(self, low: Vector<Self>, high: Vector<Self>, scale: Vector<Self>) -> Vector<Self> {
        let isa = self.isa();
        let low = isa.f32().mul(low, scale);
        if Self::PER_WORD == 1 { low } else { self.pair(low, isa.f32().mul(high, scale)) }
    }

    /// Writes `scale` times the numbers as words. A pair takes one from `low` and one from `high`.
    #[inline(always)]
    fn write_words(self, low: &[f32], high: &[f32], scale: f32, words: &mut [f32]) {
        let isa = self.isa();
        let ops = isa.f32();
        let scale = ops.splat(scale);
        let high = if Self::PER_WORD == 1 { low } else { high };
        let (words, lanes) = (&mut words[..low.len()], ops.len());
        let whole = low.chunks_exact(lanes).zip(high.chunks_exact(lanes)).zip(words.chunks_exact_mut(lanes));
        for ((low, high), words) in whole {
            ops.store(self.word(ops.load(low), ops.load(high), scale), words);
        }
        // `high` is as long as `low`, or one shorter.
        let rest = high.len() / lanes * lanes;
        if rest < low.len() {
            self.store(
                self.word(self.load(&low[rest..]), self.load(&high[rest..]), scale),
                &mut words[rest..],
            );
        }
    }

    /// Writes `scale` times a row as words. Pairs join its first half with its second, which needs no
    /// shuffle; a dot product is the same under any pairing that both sides share.
    #[inline(always)]
    fn write_scaled_row(self, row: &[f32], scale: f32, words: &mut [f32]) {
        let (low, high) = row.split_at(row.len().div_ceil(Self::PER_WORD));
        self.write_words(low, high, scale, words);
    }

    /// For `factor` times a row with this sum of squares: the scale to write it with, and the unit of
    /// its words. Only integers read the squares, or have a unit other than 1.
    #[inline(always)]
    fn scale_and_unit(squares: f32, factor: f32) -> (f32, f32) {
        let unit = integer_unit(squares, ROW_LENGTH);
        if Self::INTEGER { (unit.recip(), unit * factor) } else { (factor, 1.0) }
    }

    /// Writes `factor` times a row as words, and returns their unit.
    #[inline(always)]
    fn write_row(self, row: &[f32], factor: f32, words: &mut [f32]) -> f32 {
        let (scale, unit) =
            Self::scale_and_unit(if Self::INTEGER { self.sum_of_squares(row) } else { 0.0 }, factor);
        self.write_scaled_row(row, scale, words);
        unit
    }
}

/// Rows are scaled to this Euclidean length. Then every number fits an i16 and, by Cauchy-Schwarz,
/// every dot product an i32.
const ROW_LENGTH: f32 = 32_000.0;

/// What one integer step is worth if numbers with this sum of squares are scaled to `length`.
#[inline(always)]
pub(crate) fn integer_unit(squares: f32, length: f32) -> f32 {
    (squares + 1e-30).sqrt() * length.recip()
}

#[derive(Clone, Copy)]
pub(crate) struct F32<S>(pub S);

impl<S: InstructionSet> Machine for F32<S> {
    type Set = S;
    const FORMAT: Format = Format::F32;

    #[inline(always)]
    fn isa(self) -> S {
        self.0
    }

    #[inline(always)]
    fn dot(self, a: S::F32, b: S::F32, sum: S::F32) -> S::F32 {
        self.0.f32().mul_add(a, b, sum)
    }
}

/// 16-bit integers, which AVX2 multiplies at twice the rate of f32.
#[derive(Clone, Copy)]
pub(crate) struct I16<S>(S);

impl<S: InstructionSet> Machine for I16<S> {
    type Set = S;
    const FORMAT: Format = Format::I16;

    #[inline(always)]
    fn isa(self) -> S {
        self.0
    }

    #[inline(always)]
    fn dot(self, a: S::F32, b: S::F32, sum: S::F32) -> S::F32 {
        let product = self.0.dot_i16(a.reinterpret_cast(), b.reinterpret_cast());
        self.0.i32().add(sum.reinterpret_cast(), product).reinterpret_cast()
    }
}

/// bf16 on a processor without it: each half of a word is widened to f32.
#[derive(Clone, Copy)]
pub(crate) struct EmulatedBf16<S>(S);

impl<S: InstructionSet> Machine for EmulatedBf16<S> {
    type Set = S;
    const FORMAT: Format = Format::Bf16;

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
    const FORMAT: Format = Format::Bf16;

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

/// Lists each machine once: its variant, its type, and how to make it if the processor allows.
macro_rules! machines {
    ($d:tt $($(#[$target:meta])? $variant:ident($machine:ty) = $detect:expr;)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Available {
            $($(#[$target])? $variant($machine),)*
        }

        impl Available {
            pub fn all() -> impl Iterator<Item = Self> {
                [$($(#[$target])? $detect.map(Self::$variant),)*].into_iter().flatten()
            }

            pub fn set_and_format(self) -> (&'static str, Format) {
                match self {
                    $($(#[$target])? Self::$variant(_) => (<$machine as Machine>::Set::NAME, <$machine>::FORMAT),)*
                }
            }
        }

        /// Evaluates `$kernel` with `$name` bound to the [`Machine`] in an [`Available`].
        macro_rules! on_machine {
            ($d available:expr, |$d name:ident| $d kernel:expr) => {
                match $d available {
                    $($(#[$target])? Available::$variant($d name) => $d name.enter(#[inline(always)] || $d kernel),)*
                }
            };
        }
        pub(crate) use on_machine;
    };
}

// Fastest first. The leading `$` lets one macro define another.
machines! { $
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(NativeBf16) = Avx512Isa::new().filter(|_| is_x86_feature_detected!("avx512bf16")).map(NativeBf16);
    #[cfg(target_arch = "x86_64")]
    Avx512F32(F32<Avx512Isa>) = Avx512Isa::new().map(F32);
    #[cfg(target_arch = "x86_64")]
    Avx2I16(I16<Avx2Isa>) = Avx2Isa::new().map(I16);
    #[cfg(target_arch = "x86_64")]
    Avx2F32(F32<Avx2Isa>) = Avx2Isa::new().map(F32);
    #[cfg(target_arch = "x86_64")]
    Avx2Bf16(EmulatedBf16<Avx2Isa>) = Avx2Isa::new().map(EmulatedBf16);
    #[cfg(target_arch = "aarch64")]
    NeonF32(F32<ArmNeonIsa>) = ArmNeonIsa::new().map(F32);
    PortableF32(F32<GenericIsa>) = Some(F32(GenericIsa::new()));
    PortableI16(I16<GenericIsa>) = Some(I16(GenericIsa::new()));
    PortableBf16(EmulatedBf16<GenericIsa>) = Some(EmulatedBf16(GenericIsa::new()));
}
