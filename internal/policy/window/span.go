package window

import (
	"strconv"
	"time"

	"k8s.io/utils/lru"
)

const (
	cachedSpans = 1024
	// neverLasts is how long the answer "never" is kept. It holds up to the horizon, which moves on with the clock.
	neverLasts = 7 * day
)

// spans has the latest span of each set of schedules. Finding one can take a walk through a year of windows, and
// every held Machine asks the same question.
var spans = lru.New(cachedSpans)

// span is a stretch of time in which some schedules are open together, or in which they are not.
type span struct {
	open bool
	// until is zero if the span never ends.
	from, until time.Time
	err         error
}

func spanAround(schedules []Schedule, now time.Time) span {
	if len(schedules) == 0 {
		return span{open: true}
	}
	key := keyOf(schedules)
	if known, found := spans.Get(key); found && known.(span).contains(now) {
		return known.(span)
	}
	s := findSpan(schedules, now)
	spans.Add(key, s)
	return s
}

func findSpan(schedules []Schedule, from time.Time) span {
	calendars, err := parseAll(schedules)
	if err != nil {
		return span{from: from, err: err}
	}
	if opens := findOpening(schedules, calendars, from); !opens.Equal(from) {
		return span{from: from, until: opens}
	}
	return span{open: true, from: from, until: findClosing(schedules, calendars, from)}
}

func (s span) contains(t time.Time) bool {
	until := s.until
	if until.IsZero() {
		until = s.from.Add(neverLasts)
	}
	return !t.Before(s.from) && t.Before(until)
}

func (s span) end(now time.Time) (time.Time, bool) {
	if s.until.IsZero() {
		return time.Time{}, false
	}
	return s.until.In(now.Location()), true
}

// keyOf differs for any two sets of schedules that differ.
func keyOf(schedules []Schedule) string {
	var key []byte
	add := func(mark byte, text string) {
		key = append(append(strconv.AppendInt(key, int64(len(text)), 10), mark), text...)
	}
	for _, schedule := range schedules {
		add('s', "")
		for _, w := range schedule.Windows {
			add('w', w.Start)
			add('e', w.End)
			add('z', w.TimeZone)
			for _, name := range w.Days {
				add('d', name)
			}
		}
		for _, freeze := range schedule.Freezes {
			add('f', freeze.From.Format(time.RFC3339Nano))
			add('u', freeze.Until.Format(time.RFC3339Nano))
		}
	}
	return string(key)
}
