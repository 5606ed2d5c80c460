#!/usr/bin/env bash
# Writes every generated file. With --verify it works on a copy, and fails if the result differs from the checkout.
#
#   hack/generate.sh CONTROLLER_GEN [--verify]
set -euo pipefail

controller_gen=$1
cd "$(dirname "$0")/.."

generate() {
	"$controller_gen" object paths=./api/... paths=./test/sandbox/sim/v1alpha1
	"$controller_gen" crd paths=./api/... output:crd:dir=config/crd/bases
	"$controller_gen" crd:maxDescLen=0 paths=./test/sandbox/sim/v1alpha1 output:crd:dir=test/sandbox/sim/crds
	"$controller_gen" rbac:roleName=manager-role webhook paths=. paths=./api/... paths=./internal/... \
		output:rbac:dir=config/rbac output:webhook:dir=config/webhook
	go run ./hack/holdgen
}

if [[ ${2:-} != --verify ]]; then
	generate
	exit
fi

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R go.mod go.sum ./*.go api config docs hack internal test "$copy"
# Start from nothing, so that a file that is no longer generated shows up too.
(cd "$copy" && rm -f config/crd/bases/* test/sandbox/sim/crds/* config/rbac/role.yaml config/webhook/manifests.yaml && generate)
for dir in api config docs test/sandbox/sim; do
	diff -ru "$dir" "$copy/$dir" || { echo "Generated files are out of date: run 'make generate'." >&2 && exit 1; }
done
