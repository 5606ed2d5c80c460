// Package wake keeps the time at which something must be looked at again.
package wake

import "time"

// Earliest returns the earlier of two times. The zero time means "never".
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
