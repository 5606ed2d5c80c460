package window

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const never = "never"

func instant(text string) time.Time {
	t, err := time.Parse("2006-01-02 15:04Z07", text)
	if err != nil {
		panic(err)
	}
	return t
}

func during(start, end, zone string, days ...string) Schedule {
	return Schedule{Windows: []interlockv1.Window{{Days: days, Start: start, End: end, TimeZone: zone}}}
}

func frozen(from, until string) Schedule {
	return Schedule{Freezes: []interlockv1.Freeze{{From: metav1.NewTime(instant(from)), Until: metav1.NewTime(instant(until))}}}
}

func either(a, b Schedule) Schedule { return Schedule{Windows: slices.Concat(a.Windows, b.Windows)} }

func TestNextOpenAndClose(t *testing.T) {
	fridayNight := during("21:00", "05:00", "Europe/Berlin", "Fri")
	for name, tc := range map[string]struct {
		schedules          []Schedule
		now, opens, closes string
	}{
		"no schedule":              {nil, "2026-06-05 12:00Z", "2026-06-05 12:00Z", never},
		"overnight, before":        {[]Schedule{fridayNight}, "2026-06-05 01:00+02", "2026-06-05 21:00+02", "2026-06-06 05:00+02"},
		"overnight, Friday 23:00":  {[]Schedule{fridayNight}, "2026-06-05 23:00+02", "2026-06-05 23:00+02", "2026-06-06 05:00+02"},
		"overnight, Saturday 1:00": {[]Schedule{fridayNight}, "2026-06-06 01:00+02", "2026-06-06 01:00+02", "2026-06-06 05:00+02"},
		"overnight, at its end":    {[]Schedule{fridayNight}, "2026-06-06 05:00+02", "2026-06-12 21:00+02", "2026-06-13 05:00+02"},
		"ordinary spellings": {[]Schedule{during("9:00", "17:00:00", "america/new_york", "sat", "SUNDAY", "Thurs")},
			"2026-06-05 12:00Z", "2026-06-06 09:00-04", "2026-06-06 17:00-04"},
		"start equal to end is a whole day": {[]Schedule{during("6:00", "06:00", "utc", "Saturday")},
			"2026-06-05 12:00Z", "2026-06-06 06:00Z", "2026-06-07 06:00Z"},
		"touching windows are one": {[]Schedule{either(during("0:00", "24:00", "", "Sun"), during("20:00", "24:00", "", "Sat"))},
			"2026-06-05 12:00Z", "2026-06-06 20:00Z", "2026-06-08 00:00Z"},
		"all day every day": {[]Schedule{during("0:00", "24:00", "Europe/Berlin")}, "2026-06-05 12:00Z", "2026-06-05 12:00Z", never},
		"skipped start opens as the clocks jump": {[]Schedule{during("02:30", "04:00", "Europe/Berlin")},
			"2026-03-29 00:00+01", "2026-03-29 03:00+02", "2026-03-29 04:00+02"},
		"skipped window keeps its length": {[]Schedule{during("02:30", "02:45", "Europe/Berlin")},
			"2026-03-29 00:00+01", "2026-03-29 03:00+02", "2026-03-29 03:15+02"},
		"repeated start opens the first time": {[]Schedule{during("02:30", "02:45", "Europe/Berlin")},
			"2026-10-25 00:00+02", "2026-10-25 02:30+02", "2026-10-25 02:45+02"},
		"repeated start does not open again": {[]Schedule{during("02:30", "02:45", "Europe/Berlin")},
			"2026-10-25 02:45+02", "2026-10-26 02:30+01", "2026-10-26 02:45+01"},
		"stays open through the repeated hour": {[]Schedule{during("02:30", "04:00", "Europe/Berlin")},
			"2026-10-25 00:00+02", "2026-10-25 02:30+02", "2026-10-25 04:00+01"},
		"policies intersect": {[]Schedule{fridayNight, during("0:00", "12:00", "", "Sat")},
			"2026-06-05 12:00Z", "2026-06-06 00:00Z", "2026-06-06 03:00Z"},
		"policies never overlap": {[]Schedule{fridayNight, during("0:00", "12:00", "", "Mon")}, "2026-06-05 12:00Z", never, never},
		"overlap only while one zone has changed its clocks": {
			[]Schedule{during("14:00", "15:00", "Europe/Berlin", "Mon"), during("9:00", "10:00", "America/New_York")},
			"2026-06-05 12:00Z", "2026-10-26 14:00+01", "2026-10-26 15:00+01"},
		"freeze ends inside a window": {[]Schedule{fridayNight, frozen("2026-06-01 00:00Z", "2026-06-13 00:00Z")},
			"2026-06-05 12:00Z", "2026-06-13 00:00Z", "2026-06-13 03:00Z"},
		"freeze closes what has no window": {[]Schedule{frozen("2026-12-20 00:00Z", "2027-01-04 00:00Z")},
			"2026-06-05 12:00Z", "2026-06-05 12:00Z", "2026-12-20 00:00Z"},
		"freeze longer than the horizon": {[]Schedule{during("1:00", "2:00", "Europe/Berlin"), frozen("2026-01-01 00:00Z", "2040-12-30 12:00Z")},
			"2026-06-05 12:00Z", "2040-12-31 00:00Z", "2040-12-31 01:00Z"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			opens, ok, err := NextOpen(tc.schedules, instant(tc.now))
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(ok).To(Equal(tc.opens != never))
			if !ok {
				return
			}
			g.Expect(opens).To(BeTemporally("==", instant(tc.opens)))
			closes, ok := NextClose(tc.schedules, opens)
			g.Expect(ok).To(Equal(tc.closes != never))
			if ok {
				g.Expect(closes).To(BeTemporally("==", instant(tc.closes)))
			}
		})
	}
}

func TestInvalidWindowsNameTheField(t *testing.T) {
	for want, schedules := range map[string][]Schedule{
		"timeZone": {during("1:00", "2:00", "Mars/Olympus"), during("1:00", "2:00", "Local"), during("1:00", "2:00", "../UTC"), during("1:00", "2:00", "localtime")},
		"days[1]":  {during("1:00", "2:00", "", "Mon", "S"), during("1:00", "2:00", "", "Mon", "Caturday")},
		"start":    {during("24:00", "2:00", ""), during("9", "2:00", ""), during("9:00:30", "2:00", "")},
		"end":      {during("1:00", "24:01", ""), during("1:00", "", "")},
	} {
		for _, schedule := range schedules {
			g := NewWithT(t)
			g.Expect(Validate(schedule.Windows[0], field.NewPath("w"))).To(ConsistOf(HaveField("Field", "w."+want)), "%v", schedule)
			_, _, err := NextOpen([]Schedule{schedule}, time.Unix(0, 0))
			g.Expect(err).To(MatchError(ContainSubstring(want)))
		}
	}
}

// openByWallClock is an independent definition. It holds on days when the clocks do not change.
func openByWallClock(schedules []Schedule, t time.Time) bool {
	inWindow := func(w interlockv1.Window) bool {
		zone, _ := loadZone(w.TimeZone)
		local := t.In(zone)
		clock, today, yesterday := local.Format("15:04"), local.Format("Mon"), local.AddDate(0, 0, -1).Format("Mon")
		if w.Start < w.End {
			return slices.Contains(w.Days, today) && w.Start <= clock && clock < w.End
		}
		return (slices.Contains(w.Days, today) && w.Start <= clock) || (slices.Contains(w.Days, yesterday) && clock < w.End)
	}
	inFreeze := func(f interlockv1.Freeze) bool { return !t.Before(f.From.Time) && t.Before(f.Until.Time) }
	return !slices.ContainsFunc(schedules, func(s Schedule) bool {
		return !slices.ContainsFunc(s.Windows, inWindow) || slices.ContainsFunc(s.Freezes, inFreeze)
	})
}

func TestAgreesWithTheWallClock(t *testing.T) {
	const step = 15 * time.Minute
	zoneNames := []string{"", "Europe/Berlin", "America/Los_Angeles", "Asia/Kathmandu", "Pacific/Kiritimati"}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		now := instant("2026-06-01 00:00Z").Add(time.Duration(random.IntN(700)) * step)
		clock := func() string { return fmt.Sprintf("%02d:%02d", random.IntN(24), 15*random.IntN(4)) }
		day := func() string { return time.Weekday(random.IntN(7)).String()[:3] }
		schedules := make([]Schedule, 1+random.IntN(3))
		for i := range schedules {
			for range 1 + random.IntN(3) {
				schedules[i] = either(schedules[i], during(clock(), clock(), zoneNames[random.IntN(len(zoneNames))], day(), day(), day()))
			}
			from := now.Add(time.Duration(random.IntN(400)-100) * step)
			schedules[i].Freezes = []interlockv1.Freeze{{From: metav1.NewTime(from), Until: metav1.NewTime(from.Add(time.Duration(1+random.IntN(200)) * step))}}
		}
		opens, willOpen, err := NextOpen(schedules, now)
		if err != nil {
			t.Fatal(err)
		}
		closes, willClose := NextClose(schedules, opens)
		for at := now; at.Before(now.AddDate(0, 0, 21)); at = at.Add(step) {
			closed := willOpen && willClose && at.Equal(closes)
			if want := willOpen && !at.Before(opens) && !closed; openByWallClock(schedules, at) != want {
				t.Fatalf("seed %d: opens %v and closes %v, but the clock disagrees at %v: %+v", seed, opens, closes, at, schedules)
			}
			if closed {
				break
			}
		}
	}
}

func TestDailyWindowOpensOnceADayAllYear(t *testing.T) {
	for _, zoneName := range []string{"Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe"} {
		for _, hour := range []int{0, 1, 2, 3, 23} {
			schedules := []Schedule{during(fmt.Sprintf("%d:10", hour), fmt.Sprintf("%d:20", hour), zoneName)}
			zone, _ := loadZone(zoneName)
			at, openings := time.Date(2026, 1, 1, 0, 0, 0, 0, zone), 0
			for end := at.AddDate(1, 0, 0); ; openings++ {
				if at, _, _ = NextOpen(schedules, at); !at.Before(end) {
					break
				}
				at, _ = NextClose(schedules, at)
			}
			NewWithT(t).Expect(openings).To(Equal(365), "%s at %d:10", zoneName, hour)
		}
	}
}

func FuzzWindow(f *testing.F) {
	f.Add("Fri", "21:00", "05:00", "Europe/Berlin", uint32(1774746000))
	f.Add("friday", "9:00", "24:00", "Pacific/Apia", uint32(1325100000))
	f.Add("", "25:00", "", "../x", uint32(0))
	f.Fuzz(func(t *testing.T, day, start, end, zone string, seconds uint32) {
		g := NewWithT(t)
		schedules, now := []Schedule{during(start, end, zone, day)}, time.Unix(int64(seconds), 0)
		opens, ok, err := NextOpen(schedules, now)
		g.Expect(err != nil).To(Equal(len(Validate(schedules[0].Windows[0], field.NewPath("w"))) > 0))
		if err != nil {
			return
		}
		g.Expect(ok).To(BeTrue())
		g.Expect(opens.Sub(now)).To(And(BeNumerically(">=", 0), BeNumerically("<=", 8*24*time.Hour)))
		closes, ok := NextClose(schedules, opens)
		g.Expect(ok && closes.After(opens)).To(BeTrue())
		reopens, _, _ := NextOpen(schedules, closes)
		g.Expect(reopens).To(BeTemporally(">", closes))
	})
}

func TestRangesOfDays(t *testing.T) {
	for written, want := range map[string]string{
		"Mon-Thu": ".MTWT..", "monday - thursday": ".MTWT..", "Mon–Thu": ".MTWT..", "Fri-Mon": "SM...FS", "Sun-Sat": "SMTWTFS", "Wed-Wed": "...W...",
		"Mon-": "", "-Mon": "", "Mon-Wed-Fri": "", "1-4": "",
	} {
		parsed, errs := parse(interlockv1.Window{Days: []string{written}, Start: "1:00", End: "2:00"}, nil)
		got := []byte("SMTWTFS")
		for weekday, opens := range parsed.days {
			if !opens {
				got[weekday] = '.'
			}
		}
		if len(errs) > 0 {
			got = nil
		}
		NewWithT(t).Expect(string(got)).To(Equal(want), written)
	}
}
