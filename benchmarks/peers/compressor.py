"""Time and peak memory of writing a model for serving, beside llm-compressor. Start-up is included.

    python benchmarks/peers/compressor.py MODEL_FOLDER PYTHON

PYTHON has llm-compressor 0.15, which needs an older transformers than the other peers. It is run both ways
that it offers: on the loaded model, and on the files alone. Only weights are quantized.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PRESETS = {
    "nvfp4": "NVFP4A16",
    "mxfp4": "MXFP4A16",
    "mxfp8_e4m3": "MXFP8A16",
    "fp8_row": "FP8_DYNAMIC",
    "fp8_128x128": "FP8_BLOCK",
}
ONESHOT = """
import sys
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
source, scheme, out = sys.argv[1:]
recipe = QuantizationModifier(targets="Linear", scheme=scheme, ignore=["lm_head"])
oneshot(model=source, recipe=recipe, output_dir=out)
"""
MODEL_FREE = """
import sys
from llmcompressor import model_free_ptq
source, scheme, out = sys.argv[1:]
model_free_ptq(source, out, scheme=scheme, ignore=["lm_head", "re:.*embed_tokens"], device="cpu")
"""


def measure(*command):
    """Run a command that takes its output folder last."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        child = subprocess.Popen([*command, Path(folder, "out")], stdout=log, stderr=log, cwd=folder)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        if status:
            return f"fails: {log.read().decode().splitlines()[-1][:200]}"
    return f"{seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


if __name__ == "__main__":
    source, python = Path(sys.argv[1]).absolute(), sys.argv[2]
    for recipe, preset in PRESETS.items():
        ours = ["-m", "refquant", "quantize", "--layout", "compressed-tensors", "--recipe"]
        print(f"{recipe}\n  refquant: {measure(sys.executable, *ours, recipe, source, '--out')}")
        for name, program in (("oneshot", ONESHOT), ("model_free_ptq", MODEL_FREE)):
            print(f"  {name}: {measure(python, '-c', program, source, preset)}", flush=True)
