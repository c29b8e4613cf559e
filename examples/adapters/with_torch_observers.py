"""torch.ao's observers. With their defaults they need no adapter.

refquant conform torch.ao.quantization:MinMaxObserver --op observe --scheme 'MinMaxObserver(dtype=quint8)'
refquant conform with_torch_observers.py:weights --op observe \
    --scheme 'MinMaxObserver(dtype=qint8, qscheme=per_channel_symmetric, ch_axis=0)'
"""

import torch
from torch.ao.quantization import PerChannelMinMaxObserver

weights = PerChannelMinMaxObserver.with_args(dtype=torch.qint8, qscheme=torch.per_channel_symmetric)
