#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest: `-m slow` runs the slow ones instead.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh dev
exec .venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal --quiet "$@"
