// Package window says when maintenance windows and freezes allow a drain to start.
package window

import (
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// horizonDays is how far to look before answering "never". Windows repeat weekly, and clock changes yearly.
const horizonDays = 380

// Schedule is one policy's times. It is open in any of its windows, or always if it has none, but in no freeze.
type Schedule struct {
	Windows []interlockv1.Window
	Freezes []interlockv1.Freeze
}

// NextOpen returns the first instant from now on at which all schedules are open. It returns now if they are open,
// and false if they never will be.
func NextOpen(schedules []Schedule, now time.Time) (at time.Time, ok bool, err error) {
	calendars, err := parseAll(schedules)
	if err != nil {
		return time.Time{}, false, err
	}
	for at = now; ; {
		if at, ok = nextOverlap(calendars, at); !ok {
			return time.Time{}, false, nil
		}
		thaw, frozen := frozenUntil(schedules, at)
		if !frozen {
			return at.In(now.Location()), true, nil
		}
		at = thaw
	}
}

// NextClose returns the first instant at which one of the schedules, all open now, is closed. It returns false if
// none ever closes.
func NextClose(schedules []Schedule, now time.Time) (at time.Time, ok bool) {
	calendars, err := parseAll(schedules)
	if _, frozen := frozenUntil(schedules, now); frozen || err != nil {
		return now, true
	}
	consider := func(t time.Time) {
		if !ok || t.Before(at) {
			at, ok = t.In(now.Location()), true
		}
	}
	for _, c := range calendars {
		if closes, found := c.nextClose(now); found {
			consider(closes)
		}
	}
	for _, schedule := range schedules {
		for _, freeze := range schedule.Freezes {
			if freeze.From.After(now) && freeze.Until.After(freeze.From.Time) {
				consider(freeze.From.Time)
			}
		}
	}
	return at, ok
}

func frozenUntil(schedules []Schedule, t time.Time) (time.Time, bool) {
	for _, schedule := range schedules {
		for _, freeze := range schedule.Freezes {
			if !t.Before(freeze.From.Time) && t.Before(freeze.Until.Time) {
				return freeze.Until.Time, true
			}
		}
	}
	return time.Time{}, false
}

// calendar is the windows of one schedule. It is never empty.
type calendar []weekly

func parseAll(schedules []Schedule) ([]calendar, error) {
	var calendars []calendar
	for _, schedule := range schedules {
		var c calendar
		for i, w := range schedule.Windows {
			parsed, errs := parse(w, field.NewPath("windows").Index(i))
			if len(errs) > 0 {
				return nil, errs.ToAggregate()
			}
			c = append(c, parsed)
		}
		if len(c) > 0 {
			calendars = append(calendars, c)
		}
	}
	return calendars, nil
}

func nextOverlap(calendars []calendar, from time.Time) (time.Time, bool) {
	horizon := from.AddDate(0, 0, horizonDays)
	for at := from; at.Before(horizon); {
		before := at
		for _, c := range calendars {
			at = c.nextOpen(at)
		}
		if at.Equal(before) {
			return at, true
		}
	}
	return time.Time{}, false
}

func (c calendar) nextOpen(t time.Time) time.Time {
	var first time.Time
	for i, w := range c {
		opens, _ := w.spanEndingAfter(t)
		if !opens.After(t) {
			return t
		}
		if i == 0 || opens.Before(first) {
			first = opens
		}
	}
	return first
}

// nextClose follows windows that touch or overlap to their common end.
func (c calendar) nextClose(from time.Time) (time.Time, bool) {
	horizon := from.AddDate(0, 0, horizonDays)
	for at := from; at.Before(horizon); {
		before := at
		for _, w := range c {
			if opens, closes := w.spanEndingAfter(at); !opens.After(at) {
				at = closes
			}
		}
		if at.Equal(before) {
			return at, true
		}
	}
	return time.Time{}, false
}
