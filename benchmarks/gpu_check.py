"""The GPU tests, then the GPU benchmark, with the Python at hand and no network.

Wheels in .wheels/ (`make gpu-wheels`) are unpacked into a temporary folder first. Arguments go to the benchmark.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def main() -> int:
    with tempfile.TemporaryDirectory() as site:
        for wheel in sorted((ROOT / ".wheels").glob("*.whl")) if sys.version_info[:2] == (3, 12) else []:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
        Path(site, "kvstore_tools").symlink_to(ROOT / "tools")
        paths = filter(None, [str(ROOT), site, os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}
        steps = [
            ["benchmarks.gpu", "--probe", *sys.argv[1:]],
            ["pytest", "-q", "tests/search", "tests/translation/test_devices.py"],
            ["benchmarks.gpu", *sys.argv[1:]],
        ]
        runs = (subprocess.run([sys.executable, "-u", "-m", *step], cwd=ROOT, env=environment) for step in steps)
        # Failed tests still leave a benchmark worth having; a missing GPU does not.
        return next(runs).returncode or max(run.returncode for run in runs)


if __name__ == "__main__":
    sys.exit(main())
