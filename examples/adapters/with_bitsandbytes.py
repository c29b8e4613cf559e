"""bitsandbytes' NF4 on the CPU.

refquant conform with_bitsandbytes.py:nf4 --scheme nf4@bitsandbytes-0.50
"""

from bitsandbytes.functional import quantize_4bit
from with_torch import tensor

import refquant as rq


def nf4(x):
    packed, state = quantize_4bit(tensor(x), blocksize=64, quant_type="nf4")
    codes = rq.unpack(packed.reshape(len(x), -1), "nf4", layout="bitsandbytes")
    return codes, state.absmax.reshape(len(x), -1)
