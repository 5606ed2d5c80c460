#!/usr/bin/env bash
# Writes one release into a clusterctl local repository.
#
#   hack/release/release.sh REPOSITORY VERSION IMAGE [OS/ARCH | host]...
set -euo pipefail

version=$2 image=$3
mkdir -p "$1"
release=$(cd "$1" && pwd)/addon-interlock/$version
shift 3
cd "$(dirname "$0")/../.."

# This checks the version, before anything is written under its name.
components=$(go run ./hack/release/render components "$image" "$version")
rm -rf "$release"
mkdir -p "$release"
echo "$components" >"$release/addon-components.yaml"
cp metadata.yaml "$release"
go run ./hack/release/render chart "$image" "$version" >"$release/interlock-${version#v}.tgz"

ldflags="-s -w -X github.com/capi-interlock/interlock/internal/lib/version.release=$version"
for platform in "$@"; do
	echo "Building the plugin for $platform" >&2
	if [[ $platform == host ]]; then
		go build -ldflags "$ldflags" -o "$release/kubectl-interlock-$(go env GOOS)-$(go env GOARCH)$(go env GOEXE)" ./cmd/kubectl-interlock
	else
		os=${platform%/*} arch=${platform#*/}
		CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -ldflags "$ldflags" \
			-o "$release/kubectl-interlock-$os-$arch$(GOOS=$os go env GOEXE)" ./cmd/kubectl-interlock
	fi
done

cd "$release"
checksums=$(if command -v sha256sum >/dev/null; then sha256sum -- *; else shasum -a 256 -- *; fi)
echo "$checksums" >checksums.txt
echo "Wrote $release"
