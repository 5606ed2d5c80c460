#!/usr/bin/env bash
# Runs the alert rules' tests, and has promtool parse the dashboard's queries.
# promtool comes from PATH, or else is unpacked from Debian's package, which needs no root.
set -euo pipefail
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

promtool_from_debian() {
	local cached=$1 package
	# Package lists of its own leave the system's alone.
	local apt=(-qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" -o APT::Sandbox::User="$(id -un)")
	mkdir -p "$scratch/lists/partial" "$scratch/cache" "$(dirname "$cached")"
	apt-get "${apt[@]}" update
	# It has had a package of its own since Debian 13.
	package=$(apt-cache "${apt[@]}" pkgnames promtool | grep -x promtool || echo prometheus)
	(cd "$scratch" && apt-get "${apt[@]}" download "$package" && dpkg-deb --extract ./*.deb unpacked)
	mv "$scratch/unpacked/usr/bin/promtool" "$cached"
}

if ! promtool=$(command -v promtool); then
	promtool=${INTERLOCK_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/interlock}/$(go env GOHOSTOS)-$(go env GOHOSTARCH)/promtool
	if [[ ! -x $promtool ]]; then
		command -v apt-get >/dev/null || { echo "promtool is not on PATH: install Prometheus." >&2 && exit 1; }
		echo "Unpacking promtool from Debian's package (once)" >&2
		promtool_from_debian "$promtool"
	fi
fi

"$promtool" check rules config/prometheus/alerts.yaml
"$promtool" test rules config/prometheus/alerts_test.yaml
go run ./hack/release/render dashboard-rules >"$scratch/dashboard.yaml"
"$promtool" check rules "$scratch/dashboard.yaml"
