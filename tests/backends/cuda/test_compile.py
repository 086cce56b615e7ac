"""Every kernel goes through NVRTC as CuPy would send it, in a process with the real CuPy."""

import json
import subprocess
import sys
from importlib import metadata

import pytest

from ivfpq import backends
from ivfpq.backends.cuda import source
from tests import emulator

ARCHITECTURES = (75, 80, 89, 90, 120)

# The forms of gemm_scan outside the table of hot kernels are dealt out among the architectures.
# `python bench/kernel_stats.py --all --arch N` compiles all of them for one.
SCRIPT = """
import json, sys
import kernel_stats as stats

architecture, turn, turns = map(int, sys.argv[1:])
hot = {row.kernel for row in stats.hot_kernels(architecture)}
spills = {}
for number, kernel in enumerate(stats.every_form(architecture)):
    if kernel in hot or kernel.file != "gemm_scan" or number % turns == turn:
        compiled = stats.compile_kernel(kernel, architecture)
        for name in stats.kernel_names(kernel.file):
            spills[" ".join([kernel.file, name, *kernel.options])] = compiled.usage(name)[1]
json.dump(spills, sys.stdout)
"""


def has_pinned_tools():
    try:
        versions = metadata.version("cupy-cuda13x"), metadata.version("nvidia-cuda-nvrtc")[:5]
    except metadata.PackageNotFoundError:
        return False
    return versions == ("14.2.0", "13.0.")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles_and_none_spills(architecture):
    if backends.has_driver() and not has_pinned_tools():
        pytest.skip("needs the pinned CuPy and NVRTC; this machine's GPU compiles what it runs")
    arguments = architecture, ARCHITECTURES.index(architecture), len(ARCHITECTURES)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *map(str, arguments)],
        cwd=source.FOLDER.parent / "bench",
        env=emulator.environment_without_stand_in(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    spills = json.loads(done.stdout)
    assert {form.split()[0] for form in spills} == {p.stem for p in source.FOLDER.glob("*.cu")}
    assert {form: size for form, size in spills.items() if size} == {}
