#!/usr/bin/env bash
# Packs what a GPU host with no network and no Rust needs for pretraining into target/gpu-kit.
# The host has Python with PyTorch and the usual scientific packages; docs/pretraining.md lists them.
set -euo pipefail
cd "$(dirname "$0")/.."
kit=target/gpu-kit
host_python=${HOST_PYTHON:-3.12}

if [[ -z ${GENERATOR:-} ]]; then
    cargo build --release --bin tabpfn-generate
fi
rm -rf $kit
mkdir -p $kit/pretrain/python $kit/engine/weights
strip -o $kit/tabpfn-generate "${GENERATOR:-target/release/tabpfn-generate}"
cp pretrain/python/*.py $kit/pretrain/python/
cp engine/weights/builtin.safetensors $kit/engine/weights/

fetch=(python3 -m pip install --quiet --no-warn-conflicts --no-compile --target $kit/site --only-binary=:all:
    --python-version "$host_python" --platform manylinux2014_x86_64 --platform manylinux_2_28_x86_64)
"${fetch[@]}" pydantic-settings==2.16.4
# What these need in turn is on the host.
"${fetch[@]}" --no-deps "$(grep ^tabpfn== tools/requirements.txt)" skrub==0.10.1 pydot==4.0.1

cat >$kit/train <<'END'
#!/usr/bin/env bash
kit=$(dirname "$0")
export PYTHONPATH=$kit/site OMP_NUM_THREADS=1
exec python3 "$kit/pretrain/python/train.py" --generator "$kit/tabpfn-generate" --device cuda "$@"
END
chmod +x $kit/train
du -sh $kit
