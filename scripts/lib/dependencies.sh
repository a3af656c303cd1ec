# shellcheck shell=bash
# Installs what is missing: Debian's packages on the system, and PyPI's, pinned, under .deps/.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
deps=$root/.deps

say() { echo "${0##*/}: $*" >&2; }
die() {
  say "$@"
  exit 1
}

# quietly COMMAND...: shows its output only if it fails, and leaves our standard input unread.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) || {
    echo "$output" >&2
    die "failed: $*"
  }
}

# locked FOLDER COMMAND...: runs it while no other script works in that folder.
locked() (
  mkdir -p "$1"
  exec 9>"$1/.lock"
  flock --nonblock 9 || {
    say "waiting for another script that is working in $1"
    flock 9
  }
  "${@:2}" 9>&-
)

# need_apt PACKAGE...: without dpkg it does nothing, and CMake will name what is missing.
need_apt() {
  command -v dpkg-query >/dev/null || return 0
  local installed package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -y)
  installed=$(dpkg-query --show --showformat='<${Package} ${db:Status-Status}>' "$@" 2>&1 || true)
  for package; do
    [[ $installed == *"<$package installed>"* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  # One unreachable source fails the update, though it may hold nothing that we need.
  [[ -v lists_are_fresh ]] || "${apt[@]}" update >/dev/null 2>&1 </dev/null || true
  lists_are_fresh=true
  quietly "${apt[@]}" -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}"
}

# pip_install STAMP ARGUMENT...: into .deps/venv, unless the stamp shows that it has been done.
pip_install() {
  [[ ! -e $1 ]] || return 0
  if ! "$deps/venv/bin/pip" --version >/dev/null 2>&1; then
    python3 -c 'import ensurepip' 2>/dev/null || need_apt python3-venv
    quietly python3 -m venv --clear "$deps/venv"
  fi
  say "installing ${*: -1} under $deps"
  quietly "$deps/venv/bin/pip" install "${@:2}"
  touch "$1"
}

# need_pypi NAME==VERSION...: their programs are then in .deps/venv/bin.
need_pypi() {
  local pin stamp
  for pin; do
    stamp=$deps/venv/$pin.installed
    [[ -e $stamp ]] || locked "$deps" pip_install "$stamp" "$pin"
  done
}

need_build_packages() {
  need_apt build-essential cmake ninja-build ccache pkg-config \
    libabsl-dev libgoogle-glog-dev libunwind-dev libflatbuffers-dev flatbuffers-compiler \
    libhwy-dev libcli11-dev nlohmann-json3-dev libxxhash-dev libdlpack-dev libutf8proc-dev \
    libpcre2-dev libcpp-httplib-dev libgtest-dev libgmock-dev libbenchmark-dev
  [[ -z ${OMPI_COMM_WORLD_SIZE:-} ]] || need_mpi
}

# Only the tests and mpirun need MPI; a build without it leaves out the adapter.
need_mpi() { need_apt libopenmpi-dev openmpi-bin; }

need_package_tools() { need_apt dpkg-dev file git patchelf; }

# The second has the code that BOLT adds when it instruments.
need_bolt() { need_apt bolt-19 libbolt-19-dev; }

# The runtimes and libFuzzer are in the second, and the third turns a report's addresses into lines.
need_sanitizers() { need_apt clang-19 libclang-rt-19-dev llvm-19; }

# CuTe's headers, where cmake/cuda.cmake looks for them.
need_cutlass() {
  local version=4.2.0.0
  local stamp=$deps/cutlass/nvidia_cutlass-$version.dist-info
  [[ -e $stamp ]] || locked "$deps" pip_install "$stamp" \
    --no-deps --upgrade --target "$deps/cutlass" "nvidia-cutlass==$version"
}

install_cublas_headers() {
  local wheel=$deps/cublas/wheel
  [[ ! -e $1 ]] || return 0
  mkdir -p "$deps/cublas"
  pip_install "$wheel.unpacked" --no-deps --no-cache-dir --upgrade --target "$wheel" "nvidia-cublas==$2"
  cp -r "$wheel/nvidia/cu13/include" "$deps/cublas/"
  rm -r "$wheel" "$wheel.unpacked"
  touch "$1"
}

# Headers that declare cuBLASLt's grouped call, unless the toolkit's do. Of the wheel, which has
# 400 MB, only they are kept.
need_cublas_headers() {
  local version=13.5.1.27
  local stamp=$deps/cublas/$version.installed toolkit
  toolkit=$(dirname "$(realpath "$(command -v nvcc)")")/..
  ! grep -qs cublasLtGroupedMatrixLayoutInit "$toolkit/include/cublasLt.h" || return 0
  [[ -e $stamp ]] || locked "$deps" install_cublas_headers "$stamp" "$version"
}

need_lint_tools() {
  need_apt git clang-format-19 clang-tidy-19 libclang-19-dev llvm-19-dev shellcheck
  need_pypi ruff==0.17.8 mypy==2.5.0
}

need_hub_client() { need_pypi huggingface_hub==1.33.0; }
