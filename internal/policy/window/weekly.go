package window

import "time"

const day = 24 * time.Hour

// weekly is a parsed window. Its start and end are what the clock reads, counted from midnight of the opening day.
type weekly struct {
	days       [7]bool
	start, end time.Duration
	zone       *time.Location
}

// spanEndingAfter returns the opening that contains t, or else the next one.
func (w weekly) spanEndingAfter(t time.Time) (opens, closes time.Time) {
	// Dates and readings of the clock are kept as UTC, in which every day has 24 hours.
	year, month, today := t.In(w.zone).Date()
	// A window that opened two days ago can still be open where a zone has skipped a whole day.
	for date := time.Date(year, month, today-2, 0, 0, 0, 0, time.UTC); ; date = date.Add(day) {
		if !w.days[date.Weekday()] {
			continue
		}
		opens, closes = whenClockReaches(date.Add(w.start), w.zone), whenClockReaches(date.Add(w.end), w.zone)
		if !closes.After(opens) {
			// The clocks skipped all of the window. It still opens, or a weekly rollout would lose a week.
			closes = opens.Add(w.end - w.start)
		}
		if closes.After(t) {
			return opens, closes
		}
	}
}

// whenClockReaches returns the first instant at which the zone's clocks show reading or later. time.Date leaves
// the answer open for a reading that is skipped or repeated.
func whenClockReaches(reading time.Time, zone *time.Location) time.Time {
	for from := reading.Add(-day).In(zone); ; {
		_, offset := from.Zone()
		_, until := from.ZoneBounds()
		at := reading.Add(-time.Duration(offset) * time.Second)
		if at.Before(from) {
			return from
		}
		if !until.After(from) || at.Before(until) {
			return at
		}
		from = until
	}
}
