"""Compiling kernels with Numba: what the target processor has, and a cache that is never stale."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import caching, codegen

_PROBE = """
define <8 x i32> @whole(<8 x i32> %a, <8 x i32> %b) { %c = mul <8 x i32> %a, %b  ret <8 x i32> %c }
define <8 x float> @half(<8 x half>* %p) {
  %a = load <8 x half>, <8 x half>* %p  %b = fpext <8 x half> %a to <8 x float>  ret <8 x float> %b
}
"""


@functools.cache
def features() -> frozenset[str]:
    """LLVM's names for what Numba compiles for, which need not be this machine. "half" is float16 conversion."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    given, name = numba.config.CPU_FEATURES, numba.config.CPU_NAME or binding.get_host_cpu_name()
    given = codegen.get_host_cpu_features() if given is None else given
    machine = binding.Target.from_default_triple().create_target_machine(name, given)
    code = machine.emit_assembly(binding.parse_assembly(_PROBE))  # A processor's name implies features too.
    implied = {"avx2": "vpmulld\t%ymm" in code, "half": "vcvtph2ps" in code or "fcvtl" in code}
    listed = {feature[1:] for feature in given.split(",") if feature.startswith("+")}
    return frozenset(listed | {feature for feature, found in implied.items() if found})


@functools.cache
def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _sources(function: Callable[..., Any], found: set[str]) -> set[str]:
    """The function's file, and those of all kernels and intrinsics that it can reach."""
    if (file := inspect.getfile(function)) not in found:
        found.add(file)
        for value in list(function.__globals__.values()):
            if isinstance(value, numba.core.dispatcher.Dispatcher | numba.core.extending._Intrinsic):
                _sources(inspect.unwrap(value), found)
    return found


class _Cache(caching.FunctionCache):
    """Numba's own notices a change to a kernel's file, but not to the files that it was compiled with."""

    def _index_key(self, signature: Any, generator: Any) -> Any:
        files = _sources(self._py_func, {__file__, str(Path(__file__).with_name("simd.py"))})
        imported = [value for name, value in sorted(self._py_func.__globals__.items()) if name.isupper()]
        constants = tuple(value for value in imported if isinstance(value, int))
        return super()._index_key(signature, generator), tuple(sorted(map(_digest, files))), constants

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the next process some time.
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit` without the interpreter's lock, and cached wherever there is a folder to write to."""
    if function is None:
        return functools.partial(kernel, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled
