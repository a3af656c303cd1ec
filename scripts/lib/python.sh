# shellcheck shell=bash
# The Python of the tests, .deps/python/bin/python, with PyTorch, transformers, pytest and openai.

# shellcheck source=scripts/lib/build.sh
source "$(dirname "${BASH_SOURCE[0]}")/build.sh"

test_python=$deps/python
torch_version=2.13.0
test_packages=(transformers==5.17.0 pytest==9.2.0 openai==3.76.1)

# install_test_python REGISTRY RECIPE
install_test_python() {
  local stamp=$test_python/.installed packages=("${test_packages[@]}")
  [[ ! -e $stamp || $(<"$stamp") != "$2" ]] || return 0
  say "installing PyTorch from $1, and ${packages[*]}, under $test_python"
  rm -rf "$test_python"
  if [[ $1 == conda-forge ]]; then
    quietly micromamba create --yes --prefix "$test_python" --override-channels \
      --channel conda-forge python=3.12 pip "pytorch=$torch_version=cpu_generic*"
  else
    python3 -c 'import ensurepip' 2>/dev/null || need_apt python3-venv
    quietly python3 -m venv "$test_python"
    packages+=("torch==$torch_version")
  fi
  # The tests import a small part of these, which Python compiles as it goes.
  quietly "$test_python/bin/python" -m pip install --no-compile "${packages[@]}"
  echo "$2" >"$stamp"
}

# PyPI's PyTorch brings gigabytes of CUDA libraries, and conda-forge has a build without them.
need_test_python() {
  local registry=PyPI
  if ! has_gpu && command -v micromamba >/dev/null; then registry=conda-forge; fi
  locked "$test_python-lock" install_test_python "$registry" \
    "$test_python $registry $torch_version ${test_packages[*]}"
}
