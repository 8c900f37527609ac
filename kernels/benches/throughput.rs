//! GFLOP/s of each kernel on one thread, on the shapes that the networks give it.
//!
//! `cargo bench -p tabpfn-kernels`

use std::hint::black_box;
use std::time::{Duration, Instant};

use tabpfn_kernels::{Kernels, Part, Rows, Sizes};

const TOKENS: usize = 192;

fn numbers(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at as f32).sin()).collect()
}

fn rows(numbers: &[f32], count: usize) -> Rows<'_> {
    Rows { numbers, count, width: numbers.len() / count, stride: numbers.len() / count }
}

/// The fastest call counts, since other work on the machine can only slow one down.
fn report(name: String, multiplications: usize, mut kernel: impl FnMut() -> Vec<f32>) {
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while start.elapsed() < Duration::from_millis(300) {
        let call = Instant::now();
        black_box(kernel());
        best = best.min(call.elapsed());
    }
    println!("{name:<52} {:6.1}", 2.0 * multiplications as f64 / best.as_nanos() as f64);
}

fn main() {
    let kernels = Kernels::available().next().unwrap();
    println!("{kernels}");
    for (inputs, outputs, gelu) in [
        (512, 512, false),
        (512, 1024, true),
        (1024, 512, false),
        (128, 128, false),
        (128, 256, true),
        (64, 64, false),
        (64, 128, true),
    ] {
        let layer = kernels.layer(rows(&numbers(inputs * outputs), outputs), &[]);
        let (x, name) = (numbers(TOKENS * inputs), if gelu { "with GELU" } else { "" });
        let apply = || layer.apply(rows(&x, TOKENS), true, gelu, None);
        report(format!("linear {inputs} x {outputs} {name}"), TOKENS * inputs * outputs, apply);
    }
    for (groups, heads, size, parts, len) in
        [(1, 2, 64, 10, TOKENS), (1, 8, 16, 1, 128), (6, 8, 16, 1, 32), (1, 4, 16, 1, 32), (8, 4, 16, 1, 24)]
    {
        let (context, queries) = (numbers(groups * len * heads * size), numbers(TOKENS * heads * size));
        let context = rows(&context, groups * len);
        let pack = |_| (kernels.pack_keys(context, groups, size), kernels.pack_values(context, groups, size));
        let packed: Vec<_> = (0..parts).map(pack).collect();
        let by_head = |words| rows(words, groups * heads);
        let all: Vec<_> = packed
            .iter()
            .map(|(keys, values)| Part { keys: by_head(keys), values: by_head(values), len })
            .collect();
        let sizes = Sizes { groups, key_heads: heads, key_size: size, value_heads: heads, value_size: size };
        let name = format!("attention, {groups} groups, {heads} heads of {size}, {} keys", parts * len);
        report(name, 2 * TOKENS * parts * len * heads * size, || {
            kernels.attend(rows(&queries, TOKENS), &all, &sizes)
        });
    }
}
