"""A host with no store, no network, no home and no compiler launches from an installed wheel."""

import json

from packed import Host

from aot.releases.wheel import export_wheels
from aot.store import open_store

LAUNCH = """
import json, torch, aot
kernels = aot.open("examples")
x = torch.randn(33, 4096, device="cuda")
w, y = torch.randn(4096, device="cuda"), torch.full_like(x, float("nan"))
kernels["rmsnorm"](x, w, y, 1e-6)
expected = torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)
torch.testing.assert_close(y, expected, rtol=1e-5, atol=1e-5)
print(json.dumps(kernels.stats()))
"""


def test_a_gpu_kernel_launches_from_an_installed_wheel(torch, store_with, tmp_path):
    done = export_wheels(open_store(store_with("examples")), "examples", str(tmp_path / "dist"))
    host = Host(tmp_path / "host")
    assert "there is no store" in host.execute("import aot; aot.open('examples')").stderr
    host.pip("install", "--find-links", tmp_path / "dist", "aot-kernels")
    launched = host.execute(LAUNCH)
    assert launched.returncode == 0, launched.stderr
    stats = json.loads(launched.stdout)
    assert (stats["release"], stats["launches"]) == (done["release"], 1)
    assert stats["kernels"]["rmsnorm"]["variants"][0]["arch"].startswith("sm_")
