#!/bin/sh
# Install the committed tree as users do, from a git URL and from a wheel, and run the main job outside the checkout.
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
