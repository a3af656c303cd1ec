# shellcheck shell=bash
# Configures and builds, quietly and only as far as needed.
#
#   ENGINE_BUILD_DIR  the folder; default build/ in the checkout
#   ENGINE_CUDA       ON or OFF; default ON with nvcc and a GPU, or if the folder already has it
#   ENGINE_WERROR     ON or OFF; default as the folder has it
#   ENGINE_UNITY      matches the targets whose files are compiled in groups; default none
#   ENGINE_CUDA_ARCHITECTURES  for the kernels that are not Hopper's own; default CMake's

# shellcheck source=scripts/lib/dependencies.sh
source "$(dirname "${BASH_SOURCE[0]}")/dependencies.sh"

build_dir=$(realpath --canonicalize-missing "${ENGINE_BUILD_DIR:-$root/build}")
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
# For env. Clang and nvcc are quicker with their heaps in huge pages.
huge_pages=GLIBC_TUNABLES=glibc.malloc.hugetlb=1

has_nvcc() { command -v nvcc >/dev/null; }
has_gpu() { [[ -e /dev/nvidiactl ]] || nvidia-smi --list-gpus >/dev/null 2>&1; }
is_on() { [[ ${1^^} =~ ^(ON|1|TRUE|YES)$ ]]; }

# cached FOLDER VARIABLE: its value in CMake's cache, or nothing.
cached() { sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt" 2>/dev/null || true; }

wants_cuda() {
  if [[ -z ${ENGINE_CUDA:-} ]]; then
    has_nvcc && { is_on "$(cached "$build_dir" ENGINE_CUDA)" || has_gpu; }
  elif is_on "$ENGINE_CUDA"; then
    has_nvcc || die "ENGINE_CUDA is on, but nvcc is not on PATH; install the CUDA Toolkit 13"
  else
    return 1
  fi
}

# configure FOLDER PRESET ARGUMENT...: unless that is how it was last configured.
configure() {
  local folder=$1 wanted="$root $*" fresh=()
  if [[ $2 == cuda ]]; then
    need_cutlass
    need_cublas_headers
  fi
  if [[ -e $folder/build.ninja && $folder/.configured -nt $root/CMakePresets.json &&
    $(<"$folder/.configured") == "$wanted" ]]; then
    return 0
  fi
  # CMake refuses a cache that was made somewhere else.
  [[ $(cached "$folder" CMAKE_CACHEFILE_DIR) == "$folder" ]] || fresh=(--fresh)
  rm -f "$folder/.configured"
  quietly cmake -S "$root" -B "$folder" "${fresh[@]}" --preset "${@:2}"
  echo "$wanted" >"$folder/.configured"
}

# Turns Ninja's output into one counter on a terminal, and elsewhere a line for each quarter.
show_progress() {
  local line quarters=-1
  while IFS= read -r line; do
    [[ $line =~ ^\[([0-9]+)/([0-9]+)\]\ (Building|Linking) ]] || continue
    local finished=${BASH_REMATCH[1]} total=${BASH_REMATCH[2]}
    if [[ -t 2 ]]; then
      printf '\r\033[K%s: building, %d of %d' "${0##*/}" "$finished" "$total" >&2
    elif ((4 * finished / total > quarters)); then
      say "building, $finished of $total"
    fi
    quarters=$((4 * finished / total))
  done
  if [[ -t 2 ]] && ((quarters >= 0)); then printf '\r\033[K' >&2; fi
}

# compile TARGET...: in the configured folder.
compile() {
  local log=$build_dir/build.log
  env "$huge_pages" NINJA_STATUS='[%f/%t] ' ninja -C "$build_dir" -j "$jobs" "$@" 2>&1 </dev/null |
    tee "$log" | show_progress || {
    grep -v '^\[[0-9]*/[0-9]*\] ' "$log" >&2
    die "the build failed; its whole log is $log"
  }
}

build_unlocked() {
  local preset=cpu werror=OFF architectures=()
  if wants_cuda; then preset=cuda; fi
  if is_on "${ENGINE_WERROR:-$(cached "$build_dir" ENGINE_WERROR)}"; then werror=ON; fi
  if [[ -n ${ENGINE_CUDA_ARCHITECTURES:-} ]]; then
    architectures=("-DENGINE_CUDA_ARCHITECTURES=$ENGINE_CUDA_ARCHITECTURES")
  elif grep -qs ENGINE_CUDA_ARCHITECTURES "$build_dir/.configured"; then
    architectures=(-UENGINE_CUDA_ARCHITECTURES)
  fi
  configure "$build_dir" "$preset" "-DENGINE_WERROR=$werror" "-DENGINE_UNITY=${ENGINE_UNITY:-}" \
    "${architectures[@]}"
  compile "$@"
}

# build TARGET...
build() {
  need_build_packages
  locked "$build_dir" build_unlocked "$@"
}
