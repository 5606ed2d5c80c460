// Package history decides what a MachineHistory keeps: an entry for each deletion and maintenance, and an event for each
// rollout, halt, promotion, pause and expedite. It may import status, fleet, policy and record, but no client, and reads no clock.
package history

import (
	"cmp"
	"encoding/json"
	"slices"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// MaxBytes bounds a history's entries, and MaxEventBytes its events, whatever their number. Each write replaces them all.
const MaxBytes, MaxEventBytes = 512 << 10, 256 << 10

// Add returns the history with these entries. Each replaces any earlier entry for the same deletion or maintenance. The
// oldest are dropped, down to limit and MaxBytes.
func Add(entries, added []interlockv1.HistoryEntry, limit int) []interlockv1.HistoryEntry {
	entries = slices.Clone(entries)
	for _, entry := range added {
		at := slices.IndexFunc(entries, func(other interlockv1.HistoryEntry) bool { return KeyOf(other) == KeyOf(entry) })
		if at < 0 {
			entries = append(entries, entry)
		} else if !entry.EndedAt.Before(&entries[at].EndedAt) {
			// The earlier entry was made while the Machine's MachineSet was still there.
			earlier := entries[at]
			entry.Pool, entry.From, entry.To = cmp.Or(earlier.Pool, entry.Pool), cmp.Or(earlier.From, entry.From), cmp.Or(earlier.To, entry.To)
			entries[at] = entry
		}
	}
	slices.SortStableFunc(entries, func(a, b interlockv1.HistoryEntry) int {
		return cmp.Or(a.EndedAt.Compare(b.EndedAt.Time), cmp.Compare(a.Machine, b.Machine))
	})
	return latest(entries, limit, MaxBytes)
}

// latest returns as many of the last items as both limits allow.
func latest[T any](items []T, limit, maxBytes int) []T {
	size := len("[")
	for i, item := range slices.Backward(items) {
		// API types always marshal.
		encoded, _ := json.Marshal(item)
		if size += len(encoded) + len(","); size > maxBytes || len(items)-i > limit {
			return items[i+1:]
		}
	}
	return items
}

// Key is the same for all entries about one deletion, or one maintenance.
type Key struct {
	machine     string
	startedAt   int64
	maintenance bool
}

// KeyOf includes the start time, since a Machine's name can be used again.
func KeyOf(entry interlockv1.HistoryEntry) Key {
	return Key{entry.Machine, entry.StartedAt.Unix(), entry.Cause == interlockv1.MaintenanceCause}
}
