#!/usr/bin/env bash
# Install Photopeak into .venv, then do what is asked:  ./setup.sh [demo | test [PYTEST ARGUMENTS]]
set -euo pipefail
cd "$(dirname "$0")"

if ! cmp -s pyproject.toml .venv/installed.toml; then
    "${PYTHON:-python$(<.python-version)}" -m venv --clear .venv
    read -ra installer <<<"${INSTALLER:-.venv/bin/pip}"
    if [[ -n ${TORCH_INDEX:-} ]]; then
        VIRTUAL_ENV=.venv "${installer[@]}" install --quiet torch --index-url "$TORCH_INDEX"
    fi
    VIRTUAL_ENV=.venv "${installer[@]}" install --quiet --editable ".[dev]"
    cp pyproject.toml .venv/installed.toml
fi

case "${1:-}" in
    demo) exec .venv/bin/photopeak "$@" ;;
    test)
        export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
        exec .venv/bin/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder "${@:2}"
        ;;
    "") echo "Installed as .venv/bin/photopeak" ;;
    *) echo "Usage: ./setup.sh [demo | test]" >&2; exit 2 ;;
esac
