# Sourced by the other scripts. Sets $root, $python and $cuda, and defines `use_venv`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=${PYTHON:-python3}

die() {
    echo "error: $*" >&2
    exit 1
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    die "$python is missing or older than 3.11. Install a newer Python, or name one in \$PYTHON."

# The extra that suits the NVIDIA driver: cuda13, cuda12, or nothing.
cuda=$("$python" - <<'END'
import ctypes

version = ctypes.c_int()
try:
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
except OSError:
    pass
print("cuda13" if version.value >= 13000 else "cuda12" if version.value >= 12000 else "")
END
)

# use_venv NAME PIP_ARGUMENT...
# Puts .venv-NAME first on PATH, installing into it only if pyproject.toml or the arguments have
# changed. Each CUDA version has a folder of its own, since two CuPy wheels break each other.
use_venv() {
    local venv="$root/.venv-$1${cuda:+-$cuda}" wanted
    shift
    wanted="$root $* $(cksum <"$root/pyproject.toml")"
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        "$python" -m venv --clear "$venv" ||
            die "$python cannot make a virtual environment. On Debian: apt-get install python3-venv"
    fi
    if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $venv" >&2
        "$venv/bin/python" -m pip install --quiet "pip>=25.1" # the first with --group
        (cd "$root" && "$venv/bin/python" -m pip install --quiet "$@")
        echo "$wanted" >"$venv/installed"
    fi
    export PATH="$venv/bin:$PATH"
}
