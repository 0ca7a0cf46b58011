#!/usr/bin/env bash
# Does a curriculum help on scikit-learn's digits when 40% of the labels are wrong?
# Arguments go to `deepclo compare`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh
exec .venv/bin/deepclo compare --data digits --label-noise 0.4 --steps 200 --batch-size 32 --seeds 5 \
    --curricula syllabus:mi relabel "$@"
