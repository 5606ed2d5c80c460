// Package crd carries the generated CRDs, so that the plugin can validate without a cluster.
package crd

import "embed"

// Files has one CRD per file, under bases/.
//
//go:embed bases/*.yaml
var Files embed.FS
