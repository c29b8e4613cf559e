#!/bin/sh
# Install the committed tree as users do, from a git URL and from a wheel, and run the main job outside the checkout.
# Then do the same on the lowest versions that pyproject.toml allows, which have wheels for the lowest Python.
set -eu
root=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv venv
PATH="$scratch/venv/bin:$PATH"
export REFQUANT_CACHE="$scratch/kernels"

check() {
    sh "$root/examples/demo.sh" "$1" | tail -n 1 | grep '^PASS'
    test -d "$1/native"
    refquant vectors mxfp4 --level smoke --c-model --out "$1/model" > /dev/null
    # Every source file must have been packaged, the kernels' C included.
    site=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    git -C "$root" ls-tree -r --name-only HEAD refquant backends | sed 's|^backends|refquant_backends|' |
        while read -r file; do test -f "$site/$file" || { echo "not packaged: $file"; exit 1; }; done
}

pip install --quiet "git+file://$root"
check from-git

git clone --quiet "$root" clone
pip wheel --quiet --no-deps --wheel-dir wheels ./clone
pip install --quiet --force-reinstall --no-deps wheels/refquant-*.whl
check from-wheel

python - > lowest.txt <<'END'
import pathlib, tomllib

for dependency in tomllib.loads(pathlib.Path("clone/pyproject.toml").read_text())["project"]["dependencies"]:
    assert ">=" in dependency, f"{dependency} has no lowest version"
    print(dependency.replace(">=", "=="))
END
"${PYTHON:-python3}" -m venv lowest
PATH="$scratch/lowest/bin:$PATH"
export REFQUANT_CACHE="$scratch/lowest-kernels" # so that the kernels' checks run on these versions too
pip install --quiet -r lowest.txt wheels/refquant-*.whl
pip freeze --exclude refquant | xargs
check on-lowest

# The demo does not reach the parts of typer that print help and report bad usage.
commands=$(python -c 'from refquant.cli import COMMANDS; print(*COMMANDS)')
for command in "" $commands; do
    refquant $command --help > help.txt
    grep -q "^Usage: refquant $command" help.txt
done
status=0
refquant quantize --no-such-option 2> error.txt || status=$?
cat error.txt
test $status = 2
grep -q '^refquant: .*--no-such-option' error.txt
