"""refquant inside torch. It has no arithmetic of its own: every number comes from the core."""

import importlib.util

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError(
        "refquant.torch needs torch: install refquant's extra `torch`, as with pip install '.[torch]'",
        name="torch",
    )
