"""Holds the stand-in and cuda/ptx.cuh against the installed CuPy. Needs no driver."""

import inspect
import json
import pkgutil
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests import emulator
from tests.emulator import surface
from tests.emulator.snippets import PTX

pytestmark = [
    pytest.mark.emulator,
    pytest.mark.skipif("cupy" not in packages_distributions(), reason="needs the real CuPy"),
]

PROTOCOLS = {"__call__", "__cuda_array_interface__", "__dlpack__", "__dlpack_device__"}
# CuPy's class lacks these until an instance exists.
ON_INSTANCES = {f"cupy.cuda.Stream.{n}": f"cupy.cuda.Stream.null.{n}" for n in ("ptr", "device_id")}
COMPILE = """
import sys
from cupy.cuda.compiler import _NVRTCProgram
program = _NVRTCProgram(sys.stdin.read(), "ptx.cu", method="cubin")
print(len(program.compile(("--std=c++17", "-ftz=true", f"-arch={sys.argv[1]}"))[0]))
"""
USES_EVERY_WRAPPER = """
extern "C" __global__ void every(float* x) {
    __shared__ uint4 rows[32];
    unsigned a[4], b[2] = {pack_halves(x[0], x[1]), float_to_half(x[2])};
    float c[4] = {half_to_float(b[0])};
    copy_async(rows + threadIdx.x, x);
    commit_copies();
    wait_for_copies<0>();
    ldmatrix_x4(a, rows + threadIdx.x);
    mma_m16n8k16(c, a, b);
    x[threadIdx.x] = c[0] + c[3] + dot_bytes(a[0], a[1], a[2]);
}"""


def with_real_cupy(*arguments: str, text: str) -> str:
    done = subprocess.run(
        [sys.executable, "-P", *arguments],
        input=text,
        capture_output=True,
        text=True,
        env=emulator.environment_without_stand_in(),
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def offered(path: str) -> list[str]:
    thing = pkgutil.resolve_name(path)
    if inspect.ismodule(thing):
        names = thing.__all__
    elif inspect.isclass(thing):
        names = [name for name in vars(thing) if name[0] != "_" or name in PROTOCOLS]
    else:
        names = []
    return [path, *(inner for name in names for inner in offered(f"{path}.{name}"))]


def positional(names: list[str]) -> list[str]:
    return names[: names.index("*")] if "*" in names else names


def test_every_call_offered_exists_in_cupy_with_the_same_parameters():
    paths = [ON_INSTANCES.get(path, path) for path in offered("cupy") + offered("cupyx")]
    real = json.loads(with_real_cupy(str(Path(surface.__file__)), text=json.dumps(paths)))
    assert sorted(real) == sorted(paths)
    unknown, different = set(), {}
    for path in paths:
        ours, theirs = surface.parameters(path), real[path]
        if ours and theirs is None:
            unknown.add(path)
        elif ours:
            same_order = positional(ours) == positional(theirs)[: len(positional(ours))]
            if not same_order or set(ours) - {"*", *theirs}:
                different[path] = ours, theirs
    assert not different
    assert not unknown


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_ptx_header_compiles(architecture):
    assert int(with_real_cupy("-c", COMPILE, architecture, text=PTX + USES_EVERY_WRAPPER)) > 0
