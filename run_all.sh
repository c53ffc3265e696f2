#!/usr/bin/env bash
# ./run_all.sh          train everything, and rewrite the published results, figures and notebooks
# ./run_all.sh ARGS…    recontl run ARGS…
# ./run_all.sh --test   lint, types, unit tests, notebook checks and the site's build
# ./run_all.sh --site   build the site in site/, with no training
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)

# Does this Python have this very checkout installed, and the modules named after it?
ready() {
  "$1" -I - "$root" "${@:2}" 2>/dev/null <<'PYTHON'
import importlib.util, pathlib, sys
specs = [importlib.util.find_spec(name) for name in ("recontl", "torch", "papermill", *sys.argv[2:])]
sys.exit(not all(specs) or pathlib.Path(specs[0].origin).resolve().parents[1] != pathlib.Path(sys.argv[1]))
PYTHON
}

case "${1:-}" in
  --test) extras=(pytest nbval xdist ruff mypy distributed otter myst_nb furo) ;;
  --site) extras=(myst_nb furo) ;;
  *) extras=(ipykernel) ;;
esac

python=$(command -v python3 || command -v python)
if [[ $python == "$root/.venv/"* ]] || ! ready "$python" "${extras[@]}"; then
  # The stamp is written last, so an install that was cut short is done again.
  stamp=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
  venv=$root/.venv
  if [[ $(cat "$venv/installed" 2>/dev/null) != "$stamp" ]] || ! ready "$venv/bin/python" "${extras[@]}"; then
    base=$(command -v python3.11 >/dev/null && python3.11 -c 'import sys; print(sys._base_executable)' 2>/dev/null) || base=$python
    "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "recontl needs Python 3.11 or later")'
    echo "Building .venv, which takes a few minutes once." >&2
    "$base" -m venv --clear "$venv"
    (cd "$root" && "$venv/bin/python" -m pip install --quiet -c constraints.txt -e '.[test,cluster,classroom,site]')
    echo "$stamp" >"$venv/installed"
  fi
  python=$venv/bin/python
fi
PATH=$(dirname "$python"):$PATH

case "${1:-}" in
  --test)
    cd "$root"
    "$python" -m ruff check .
    "$python" -m ruff format --check .
    "$python" -m mypy
    "$python" -m pytest "${@:2}"
    ;;
  --site) exec "$python" "$root/docs/site/build.py" "$root/site" ;;
  "") exec "$python" -m recontl run --publish ;;
  *) exec "$python" -m recontl run "$@" ;;
esac
