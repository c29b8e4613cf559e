import pytest

import refquant as rq
from refquant.checkpoints.audit.job import AuditOptions, audit_checkpoint
from refquant.files import open_tensors
from tests.checkpoints.support import ORIGINAL


@pytest.fixture(params=[2**22, 1024], ids=["whole", "chunked"])
def audit(request, tmp_path):
    """Audits files or tables of tensors, whole and in small chunks."""

    def run(quantized, original=ORIGINAL, recipe=None, **options):
        paths = []
        for name, given in (("original", original), ("quantized", quantized)):
            paths.append(tmp_path / f"{name}.safetensors" if isinstance(given, dict) else given)
            if isinstance(given, dict):
                rq.save(paths[-1], given)
        settings = AuditOptions(recipe and rq.get_recipe(recipe), chunk=request.param, **options)
        return audit_checkpoint(*map(open_tensors, paths), settings)

    return run
