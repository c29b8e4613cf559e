#!/bin/sh
# The main job on built-in data: quantize a small model, write NVFP4 golden vectors from it, and verify a design.
set -eu
mkdir -p "${1:-demo}"
cd "${1:-demo}"

python - <<'END'
import ml_dtypes, numpy as np, refquant as rq

rng = np.random.default_rng(0)
layers = {f"layers.{n}.weight": (0.02 * rng.standard_t(5, (512, 512))).astype(ml_dtypes.bfloat16) for n in range(3)}
rq.save("model.safetensors", layers)
END

run() { printf '\n$ %s\n' "$*"; "$@"; }

run refquant backends
run refquant quantize model.safetensors --recipe nvfp4 --out model.nvfp4.safetensors --force
run refquant vectors nvfp4 --from model.safetensors --out golden --force

# A simulator would write the two dumps. Here the compiled backend plays the design, if there is a compiler.
design=$(refquant backends | awk '$1 == "native" { print $2 == "yes" ? "native" : "numpy" }')
refquant vectors nvfp4 --from model.safetensors --out "$design" --backend "$design" --force > /dev/null
run refquant verify golden --codes "$design/codes.hex" --scales "$design/scales.hex"
