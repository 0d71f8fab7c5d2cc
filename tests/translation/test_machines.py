"""Machines that the tests do not run on, pretended."""

import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch

import kvstore
import translate
from kvstore.index import ivf
from translate.models import devices


def test_a_mac_defaults_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.choose_device(None).type == "cpu"


def test_on_a_mac_faiss_loads_after_torch_and_keeps_to_one_thread(monkeypatch):
    events = []
    faiss = types.SimpleNamespace(omp_set_num_threads=events.append)

    def load(name):
        events.append((name, os.environ["KMP_DUPLICATE_LIB_OK"]))
        return faiss

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(ivf, "sys", types.SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ivf, "importlib", types.SimpleNamespace(import_module=load))
    assert ivf.library() is faiss and events == [("torch", "TRUE"), ("faiss", "TRUE"), 1]


def test_a_gpu_without_kernels_gives_the_cpu_and_one_line(monkeypatch, caplog):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for more")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert devices.choose_device(None) == devices.choose_device("auto") == devices.CPU
    assert len(caplog.text.splitlines()) == 1 and "no kernel image" in caplog.text
    with pytest.raises(translate.InputError, match="no kernel image"):
        devices.choose_device("cuda")


@pytest.mark.parametrize("used", [False, True])
def test_faiss_uses_the_gpu_only_if_torch_does(monkeypatch, used):
    monkeypatch.setattr(ivf, "library", lambda: types.SimpleNamespace(StandardGpuResources=0, get_num_gpus=lambda: 1))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: used)
    assert ivf.has_gpu() == used


def test_a_cached_kernel_ends_with_a_change_to_its_vectors_and_needs_no_cache(tmp_path):
    package = shutil.copytree(Path(kvstore.__file__).parent / "kernels", tmp_path / "copied")
    shutil.rmtree(package / "__pycache__", ignore_errors=True)
    (package / "own.py").write_text(
        "from .compiling import kernel\nfrom .simd import splat, total\n"
        "@kernel\ndef lanes(): return total(splat(1))\nprint(int(lanes()), len(lanes.stats.cache_hits))"
    )

    def run(**environment):
        inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        command = [sys.executable, "-B", "-m", "copied.own"]
        return subprocess.check_output(command, cwd=tmp_path, env=inherited | environment, text=True).split()

    assert [run(), run()] == [["8", "0"], ["8", "1"]]
    (package / "simd.py").write_text((package / "simd.py").read_text().replace("LANES = 8", "LANES = 4"))
    assert run() == ["4", "0"]
    shutil.rmtree(package / "__pycache__")
    (package / "__pycache__").touch()  # No folder can be made here, even by root.
    assert run(HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == ["4", "0"]
