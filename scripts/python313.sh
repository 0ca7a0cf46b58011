#!/usr/bin/env bash
# Prints the path of a Python 3.13, which is Colab's. Without one, micromamba installs it.
set -euo pipefail
cd "$(dirname "$0")/.."
PYENV_VERSION=3.13 python3.13 -c 'import sys; print(sys.executable)' 2>/dev/null && exit
[ -x .venv-python313/bin/python ] ||
    micromamba create --quiet --yes --prefix ./.venv-python313 --channel conda-forge python=3.13 >&2
echo "$PWD/.venv-python313/bin/python"
