"""The Triton kernel compiles for real GPUs, with none present. `make test-kernels` runs this."""

import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kvstore.search import adc_triton


@pytest.mark.parametrize("capability", [80, 90])
def test_compiles_ahead_of_time(capability, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    signature = adc_triton.POINTERS | dict.fromkeys(adc_triton.SIZES, "i32") | {"BLOCK": "constexpr"}
    source = ASTSource(adc_triton.scan, signature, {"BLOCK": adc_triton.BLOCK})
    kernel = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
    assert f".target sm_{capability}" in kernel.asm["ptx"]


def test_no_size_or_address_can_cause_a_recompile():
    free = [p.name for p in adc_triton.scan.params if not (p.do_not_specialize or p.do_not_specialize_on_alignment)]
    assert free == ["BLOCK"]
