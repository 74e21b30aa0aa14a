#!/usr/bin/env bash
# The Kubernetes manifests fit their schemas and usher's flags, and the alerts fit its metrics.
source "$(dirname "$0")/../lib.sh"

tools=$CI_TOOLS/deployment
export PATH=$PATH:$tools/python/bin:$tools/conda/bin:$tools/debian/usr/bin
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT

need_debian jq
need_debian curl
[ -x "$tools/python/bin/yq" ] || {
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --disable-pip-version-check \
        kubernetes-validate==1.37.0 yq==4.4.5
}
command -v kustomize >/dev/null ||
    micromamba create --quiet --yes --prefix "$tools/conda" -c conda-forge kustomize
# Installing this package would start a server.
command -v promtool >/dev/null ||
    (cd "$work" && apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb "$tools/debian")

# The manifests, with a policy added as their comment says.
cp -r examples/deploy/kubernetes "$work"
cp policies/built/probe.wasm "$work/kubernetes/mine.wasm"
sed -i 's/# - mine.wasm.*/- mine.wasm/' "$work/kubernetes/kustomization.yaml"
sed -i 's/builtin:least-assigned/mine.wasm/' "$work/kubernetes/config.json"
kustomize build "$work/kubernetes" >"$work/all.yaml"
kubernetes-validate --strict "$work/all.yaml"
query() { "$tools/python/bin/yq" --raw-output "$@" "$work/all.yaml"; }

mkdir "$work/mounted"
query '.data["config.json"] // empty' >"$work/mounted/config.json"
query '.binaryData["mine.wasm"] // empty' | base64 -d >"$work/mounted/mine.wasm"
"$USHER" init --config "$work/new.json" >/dev/null
jq -r .Identity.PrivKey "$work/new.json" | base64 -d >"$work/identity.key"
replicas=$(query 'select(.kind == "StatefulSet").spec.replicas')
USHER_ADMIN_TOKEN=secret STORETHEINDEX_PRIV_KEY_PATH=$work/identity.key \
    "$USHER" daemon --check --config "$work/mounted/config.json" | grep "good: $replicas indexers"
# Arguments are parsed up to --help.
query '.spec.template.spec.containers[]?.args | join(" ") + " --help"' |
    xargs -L 1 "$USHER" >/dev/null

cd examples/deploy/prometheus
promtool check rules alerts.yml
promtool test rules alerts.test.yml
for alert in $(yq -r '.groups[].rules[].alert' alerts.yml); do
    grep -q "alertname=\"$alert\"" alerts.test.yml || { echo "$alert has no test" && exit 1; }
done

# Each metric in the rules must turn up in a running pool.
TMPDIR=$work "$USHER" demo >"$work/demo.txt" &
scrape() {
    {
        grep -o 'http://[0-9.:]*' "$work/demo.txt" | head -n 1
        jq -r '.Assignment.IndexerPool[0].AdminURL' "$work"/*/host/config
        sed -n 's|.*serving metrics addr=|http://|p' "$work"/*/gateway-1.log
    } | xargs -I URL curl --silent URL/metrics
}
for _ in $(seq 60); do
    sleep 2
    grep -q dashboard "$work/demo.txt" || continue
    missing=$(comm -23 <(grep -o 'usher_[a-z_]*' alerts.yml | sort -u) \
        <(scrape | grep -o '^usher_[a-z_]*' | sort -u))
    [ -n "$missing" ] || exit 0
done
echo "No such metric: ${missing:-the demo did not start}"
exit 1
