#!/usr/bin/env bash
# Checks that `go install` of both programs works outside the checkout, from a git URL, and that they know their version.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
module=$(go -C "$root" list -m)
# The module cache remembers a version's content, so each run needs a version of its own.
version=v0.1.0-test.$(date +%s).$$
scratch=$(mktemp -d)
cleanup() {
	local cache
	cache=$(go env GOMODCACHE)
	chmod -R u+w "$cache/$module@$version" 2>/dev/null || true
	rm -rf "$scratch" "${cache:?}/$module@$version" "$cache/cache/download/$module/@v/$version".*
}
trap cleanup EXIT
cd "$scratch"

git init --quiet --bare --initial-branch main repository
snapshot() { git --git-dir "$scratch/repository" --work-tree "$root" -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false -c tag.gpgsign=false "$@"; }
snapshot add --all
snapshot commit --quiet --message snapshot
snapshot tag "$version"

export GOBIN=$scratch/bin GOPRIVATE=$module GIT_ALLOW_PROTOCOL=file
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$scratch/repository.insteadOf GIT_CONFIG_VALUE_0=https://$module
go install -ldflags '-s -w' "$module@$version" "$module/cmd/kubectl-interlock@$version"

for program in interlock kubectl-interlock; do
	reported=$("bin/$program" --version)
	echo "$reported"
	[[ $reported == *"$version"* ]] || { echo "$program should have reported $version" >&2 && exit 1; }
done
