# shellcheck shell=bash
# Shared by the scripts: source it, do not run it.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The first version that parses CUDA 13's headers. Formatting differs between versions too.
# CMakePresets.json names it as well.
llvm=22
# As in pyproject.toml.
nanobind='nanobind>=3.1,<4'
scikit_build='scikit-build-core>=1.2,<2'
pyarrow='pyarrow==27.0.*'
# FBGEMM, which TorchRec needs, is built for just this one.
torch_version=2.14

say() { echo "hotrow: $*" >&2; }

# install_missing PACKAGE...: installs those that are absent, with sudo only if it must.
install_missing() {
  if ! command -v apt-get >/dev/null; then
    say "this is not Debian or Ubuntu, so install the equivalents of these yourself: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    # shellcheck disable=SC2016 # dpkg-query expands this itself
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "that needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}"
      exit 1
    fi
    as_root=(sudo)
  fi
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
    apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists as they are"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# The folder that a preset builds in.
build_folder() {
  if [[ $1 == release ]]; then echo "$root/build"; else echo "$root/build-$1"; fi
}

# build_setting NAME: its value in the release build.
build_setting() { sed -n "s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

install_build_packages() {
  install_missing g++ cmake ninja-build pkg-config ccache libucx-dev libopenblas-dev \
    libcli11-dev libfmt-dev libspdlog-dev nlohmann-json3-dev libssl-dev libxxhash-dev zlib1g-dev \
    libprotozero-dev libcpp-httplib-dev prometheus-cpp-dev \
    libtomlplusplus-dev libutf8proc-dev libarchive-dev \
    libgtest-dev libgmock-dev libbenchmark-dev libabsl-dev python3-dev python3-venv
}

# build PRESET TARGET [CMAKE_OPTION...]: installs what is missing, configures and builds. It writes
# only to standard error, which leaves standard output to results.
build() {
  local preset=$1 target=$2
  shift 2
  install_build_packages
  if [[ $preset == [at]san ]]; then install_missing "clang-$llvm" "libclang-rt-$llvm-dev"; fi
  python_environment "$root/build/arrow" "$pyarrow"
  (
    cd "$root"
    cmake --preset "$preset" "-DHOTROW_ARROW=$(echo "$root"/build/arrow/lib/*/site-packages/pyarrow)" "$@"
    cmake --build --preset "$preset" --target "$target" --parallel "$(nproc)"
  ) >&2
}

# python_environment FOLDER REQUIREMENT...: a virtual environment that has those packages. If
# base_python is set, it is of that Python, and takes from that one the packages that will do.
python_environment() {
  local folder=$1
  shift
  # pip compiles nothing here, so without this every process would compile PyTorch afresh.
  unset PYTHONDONTWRITEBYTECODE
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  install_missing python3-venv
  say "installing $* into $folder"
  "${base_python:-python3}" -m venv --clear ${base_python:+--system-site-packages} "$folder"
  if [[ -n ${base_python:-} ]]; then
    # That flag does not reach the packages of another virtual environment.
    "$base_python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))' \
      >"$(echo "$folder"/lib/*/site-packages)/base.pth"
  fi
  "$folder/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --no-compile "$@" >&2
  echo "$*" >"$folder/installed"
}

# conda_environment FOLDER PACKAGE...: a folder that has those packages from conda-forge.
conda_environment() {
  local folder=$1
  shift
  [[ $(cat "$folder/installed" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    say "this needs micromamba: see https://mamba.readthedocs.io"
    exit 1
  fi
  say "installing $* into $folder"
  micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$folder/installed"
}

has_gpu() {
  timeout 120 python3 -c 'import ctypes, sys
sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0))' 2>/dev/null
}

# Prints a Python that has the tests' version of PyTorch, or nothing if that must come from PyPI.
# PyPI has only the build for GPUs, which takes 6 GB.
python_with_torch() {
  if python3 -c "import importlib.metadata as m
assert m.version('torch').startswith('$torch_version.')" 2>/dev/null; then
    command -v python3
  elif ! has_gpu && command -v micromamba >/dev/null; then
    conda_environment "$root/build/torch" "pytorch-cpu=$torch_version" || exit
    echo "$root/build/torch/bin/python"
  fi
}

# build/python, for the tests, the type checker and the benchmarks' peers.
test_environment() {
  install_missing python3-dev
  local base_python
  base_python=$(python_with_torch)
  python_environment "$root/build/python" "$nanobind" "$scikit_build" accelerate \
    lightning matplotlib numpy pandas "$pyarrow" pytest pyyaml safetensors scikit-learn xxhash \
    'tritonclient[http]' "torch==$torch_version.*" \
    fbgemm-gpu-cpu==1.9.0 pyre-extensions tensordict torchmetrics==1.0.3 tqdm
  # TorchRec requires FBGEMM's CUDA build, which would overwrite the CPU one. Its other requirements
  # are the last four above.
  compgen -G "$root/build/python/lib/*/site-packages/torchrec-1.9.2.*" >/dev/null ||
    "$root/build/python/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir \
      --no-compile --no-deps torchrec==1.9.2 >&2
}

# build_package PRESET TARGET: as build, with the Python package in the build folder's package/.
build_package() {
  test_environment
  # CMake would otherwise keep what it knew of an earlier Python at the same path.
  build "$1" "$2" '-U_Python*' -DHOTROW_PYTHON=ON "-DPython_EXECUTABLE=$root/build/python/bin/python"
}
