#!/usr/bin/env bash
# The .deb installs into an empty root, its units are sound and confined, and its binary works.
source "$(dirname "$0")/../lib.sh"

need_debian dpkg-shlibdeps dpkg-dev
need_debian systemd-analyze systemd
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
work=$(mktemp -d)
trap '"${as_root[@]}" rm -rf "$work"' EXIT
system=$work/system
config=$system/etc/usher/config.json

shellcheck packaging/deb/DEBIAN/{postinst,prerm,postrm}
package=$(DPKG_DEB_COMPRESSOR_TYPE=none packaging/build-deb.sh "$USHER" "$work")
cd "$work"

mkdir -p "$system/var/lib/dpkg"
in_root() {
    "${as_root[@]}" dpkg --root="$system" --log=/dev/null --force-script-chrootless,depends "$@"
}
in_root --install "$package"
[ "$("${as_root[@]}" stat -c %a:%u:%g "$config")" = "640:0:$(grep ^usher: "$system/etc/group" | cut -d: -f3)" ]
"${as_root[@]}" "$system/usr/bin/usher" daemon --check --config "$config"
bash -c "source '$system/usr/share/bash-completion/completions/usher' && complete -p usher"

# What the units need of the system.
"${as_root[@]}" install -D /bin/true "$system/bin/kill"
echo '[Unit]' | "${as_root[@]}" tee "$system"/usr/lib/systemd/system/{sysinit,basic}.target >/dev/null
for part in host indexer gateway; do
    unit=usher-$part.service
    # A misspelt setting is only a warning.
    complaints=$(systemd-analyze --root="$system" verify "$unit" 2>&1 || echo failed)
    [ -z "$complaints" ] || { echo "$complaints" && exit 1; }
    systemd-analyze --root="$system" security --offline=yes --threshold=20 "$unit" | tail -n 1
    (
        # shellcheck source=/dev/null
        [ ! -e "$system/etc/default/usher-$part" ] || source "$system/etc/default/usher-$part"
        # Arguments are parsed up to --help.
        eval "$system$(sed -n 's/^ExecStart=//p' "$system/usr/lib/systemd/system/$unit") --help" >/dev/null
    )
done

PATH=/usr/bin:/bin timeout 170 "$system/usr/bin/usher" demo --check

# An upgrade keeps the host's identity, and a purge keeps the index.
before=$("${as_root[@]}" cksum "$config")
in_root --install "$package"
[ "$("${as_root[@]}" cksum "$config")" = "$before" ]
"${as_root[@]}" install -D /dev/null "$system/var/lib/usher-indexer/FORMAT"
in_root --purge ipni-usher
[ ! -e "$system/etc/usher" ]
[ -e "$system/var/lib/usher-indexer/FORMAT" ]
