#!/usr/bin/env bash
# The examples, and what `usher policy new` writes, lint, type-check, build and pass their cases.
source "$(dirname "$0")/../lib.sh"
source "$(dirname "$0")/../wasm-rust.sh"

python_tools=$CI_TOOLS/policy-python
[ -x "$python_tools/bin/mypy" ] || {
    python3 -m venv "$python_tools"
    "$python_tools/bin/pip" install --quiet --disable-pip-version-check \
        componentize-py==0.25.1 ruff==0.17.8 mypy==2.5.0
}
js_tools=$CI_TOOLS/policy-js
[ -x "$js_tools/node_modules/.bin/oxlint" ] ||
    npm install --prefix "$js_tools" --no-audit --no-fund --loglevel=error oxlint@1.100.0
export PATH=$PATH:$python_tools/bin:$js_tools/node_modules/.bin

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache
cp -r examples policies wit rustfmt.toml "$work"
mkdir "$work/new"
cd "$work/new"
for language in rust python js; do
    for kind in placement freeze; do
        "$USHER" policy new "$language-$kind" --lang "$language" --kind "$kind" >/dev/null
    done
done

for project in ../examples/zone-spread rust-*; do
    check_rust_policy "$project"
    without_warnings "$USHER" policy test "$project"
done

# The tutorial runs the cases of the two placement policies that are only built here.
for project in ../examples/heavy-apart python-*; do
    "$USHER" policy build "$project"
    (cd "$project" && ruff check --quiet && ruff format --check --quiet && mypy policy.py)
done
"$USHER" policy test python-freeze

"$USHER" policy build ../examples/maintenance-window
for project in js-*; do
    # One installation of the same packages serves all three.
    diff <(sed 1,5d "$project/package.json") <(sed 1,5d ../examples/maintenance-window/package.json)
    ln -s "$work/examples/maintenance-window/node_modules" "$project"
    "$USHER" policy build "$project"
done
for project in ../examples/maintenance-window js-*; do
    (cd "$project" && oxlint --deny-warnings policy.js && npm run --silent check)
done
"$USHER" policy test js-freeze

# Real runtimes print into the record, and fit the sandbox's limits with a pool of 2,000.
cd ../examples
pool=$(for number in $(seq 2000); do
    echo "{ name = 'indexer-$number', labels.zone = 'eu', usage_percent = 50 },"
done)
echo "[[case]]
name = 'a large pool'
pool = [$pool]" | tee -a heavy-apart/cases.toml >>maintenance-window/cases.toml
echo "expect.choice = 'indexer-1'" >>heavy-apart/cases.toml
echo "expect.freeze = []" >>maintenance-window/cases.toml
for project in heavy-apart maintenance-window; do
    "$USHER" policy test "$project"
    "$USHER" policy test "$project" --verbose >"$project.txt"
done
grep -q 'log: a heavy publisher, confined to lane two' heavy-apart.txt
grep -q 'log: the maintenance window is open' maintenance-window.txt
