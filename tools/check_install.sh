#!/usr/bin/env bash
# Installs the last commit in each documented way, outside the checkout, and fits and predicts with the result.
# Usage: tools/check_install.sh [shell] [git] [package] [wheel]; all four by default, which compiles for an hour.
# FEATURES=distributed is passed on to the shell and the wheel.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
# Not the checkout's own, where cargo install would take an earlier build of our crates for the current one.
export CARGO_TARGET_DIR=$work/target
trap 'rm -rf "$work"' EXIT
git clone --quiet "$repository" "$work/source"
mkdir "$work/empty"

query="SELECT prediction FROM tabpfn_predict(
    (SELECT value AS x, CASE WHEN value < 20 THEN 'low' ELSE 'high' END AS y FROM generate_series(1, 40)),
    (SELECT 35 AS x), target => 'y')"

# Runs a program with no environment, home or files, and looks for the answer in what it prints.
answers() {
    (cd "$work/empty" && env -i HOME="$work/empty" "$@") | tee /dev/stderr | grep high >/dev/null
}

# Builds and runs a new crate. Its manifest ends with standard input.
consumer() {
    mkdir -p "$work/$1/src"
    {
        printf '[package]\nname = "consumer"\nedition = "2024"\n\n'
        sed -n '/^\[profile/,/^```/p' "$work/source/docs/rust.md" | grep -v '^```'
        printf '\n[dependencies]\ntokio = { version = "1", features = ["macros", "rt-multi-thread"] }\n'
        cat
    } >"$work/$1/Cargo.toml"
    cat >"$work/$1/src/main.rs" <<'END'
use datafusion_tabpfn::datafusion::{error::Result, prelude::SessionContext};

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    datafusion_tabpfn::register(&ctx);
    ctx.sql(&std::env::args().nth(1).unwrap()).await?.show().await
}
END
    cargo build --manifest-path "$work/$1/Cargo.toml"
    answers "$CARGO_TARGET_DIR/debug/consumer" "$query"
}

check_shell() {
    cargo install --locked --git "file://$work/source" tabpfn-sql --features "${FEATURES:-}" --root "$work/root"
    answers "$work/root/bin/tabpfn-sql" -c "$query"
}

check_git() {
    echo "datafusion-tabpfn = { git = \"file://$work/source\" }" | consumer by-git
}

check_package() {
    (cd "$work/source" && cargo package --workspace --locked --no-verify --target-dir "$work/packed")
    # crates.io takes no more.
    find "$work/packed/package" -maxdepth 1 -name '*.crate' -size +10240k | (! grep .)
    mkdir "$work/crates"
    {
        printf 'datafusion-tabpfn = "*"\n\n[patch.crates-io]\n'
        for crate in "$work"/packed/package/*.crate; do
            tar --extract --file "$crate" --directory "$work/crates"
            folder=$(basename "$crate" .crate)
            echo "${folder%-*} = { path = \"$work/crates/$folder\" }"
        done
    } | consumer by-package
}

check_wheel() {
    MATURIN_PEP517_ARGS=${FEATURES:+--features tabpfn-sql/$FEATURES} \
        python3 -m pip wheel --quiet --no-deps --wheel-dir "$work/wheels" "$work/source/python"
    python3 -m venv "$work/venv"
    "$work/venv/bin/pip" install --quiet "$work"/wheels/*.whl
    sed -n '/^```python/,/^```$/p' "$work/source/README.md" | grep -v '^```' >"$work/readme.py"
    (cd "$work/source" && env -i "$work/venv/bin/python" "$work/readme.py") | tee /dev/stderr | grep Adelie >/dev/null
}

[ $# -gt 0 ] || set -- shell git package wheel
for way; do
    "check_$way"
    echo "$way: passed"
done
