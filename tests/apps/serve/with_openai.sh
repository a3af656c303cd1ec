#!/usr/bin/env bash
# with_openai.sh SCRIPT ARGUMENT...
# Runs a script with a Python that has the `openai` package. Without one it skips, except in CI.
set -euo pipefail

for python in "$(dirname "$0")/../../../.deps/python/bin/python" python3; do
  if "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("openai"))' 2>/dev/null; then
    exec "$python" -B "$@"
  fi
done
echo "the Python package openai is missing; scripts/test installs it" >&2
[[ ${CI:-} != true ]] || exit 1
exit 77
