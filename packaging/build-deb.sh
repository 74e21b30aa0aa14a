#!/usr/bin/env bash
# Packs a built usher with the files in deb/, and prints the package's path. It needs dpkg-dev.
# Usage: build-deb.sh [BINARY [FOLDER]], by default target/release/usher and target.
set -euo pipefail
umask 022

repository=$(realpath "$(dirname "$0")/..")
binary=${1:-$repository/target/release/usher}
folder=${2:-$repository/target}
if [ ! -x "$binary" ]; then
    echo "error: there is no $binary; run 'cargo build --release --locked' first" >&2
    exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

cp -r "$repository/packaging/deb" "$root"
install -D --strip "$binary" "$root/usr/bin/usher"

completions() { "$binary" completions "$1" | install -D -m 644 /dev/stdin "$root/usr/share/$2"; }
completions bash bash-completion/completions/usher
completions zsh zsh/vendor-completions/_usher
completions fish fish/vendor_completions.d/usher.fish

docs=$root/usr/share/doc/ipni-usher
mkdir -p "$docs/examples"
cp -r "$repository/docs" "$docs"
cp -r "$repository/examples/deploy" "$docs/examples"
cat "$repository"/LICENSE-{MIT,APACHE} >"$docs/copyright"

# dpkg-shlibdeps expects to run in a source package.
mkdir "$work/debian"
touch "$work/debian/control"
# A GCC installed by hand can put its libgcc, which is in no package, ahead of Debian's.
debian_libraries=/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)
libraries=$(cd "$work" && dpkg-shlibdeps -l"$debian_libraries" -O root/usr/bin/usher)
read -r _ version < <("$binary" --version)
architecture=$(dpkg --print-architecture)
cat >>"$root/DEBIAN/control" <<CONTROL
Version: ${version/-/\~}
Architecture: $architecture
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ${libraries#*=}, ca-certificates, systemd
CONTROL
find "$root/etc" -type f -printf '/etc/%P\n' | sort >"$root/DEBIAN/conffiles"

chmod -R u=rwX,go=rX "$root"
mkdir -p "$folder"
package=$folder/ipni-usher_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
