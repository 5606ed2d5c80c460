package view

import (
	"fmt"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-interlock/interlock/internal/status"
)

const day = 24 * time.Hour

// Estimate says when a pool's rollout should end. It is in whole minutes, so that a watch does not print it each second.
type Estimate struct {
	// Left counts the old Machines. One of the other two is set.
	Left      int         `json:"left"`
	Minutes   int         `json:"minutes,omitempty"`
	NotBefore metav1.Time `json:"notBefore,omitzero"`
}

func estimateOf(e status.Estimate) *Estimate {
	return &Estimate{Left: e.Left, Minutes: int(math.Ceil(e.Takes.Minutes())), NotBefore: metav1.NewTime(e.NotBefore.Truncate(time.Minute))}
}

// describe gives a time in the zone of now.
func (e Estimate) describe(now time.Time) string {
	takes, at := time.Duration(e.Minutes)*time.Minute, e.NotBefore.In(now.Location())
	var when string
	switch {
	case at.Sub(now) > 6*day:
		when = "not before " + at.Format("Mon 2 Jan 15:04 MST")
	case !at.IsZero():
		when = "not before " + at.Format("Mon 15:04 MST")
	case takes >= 2*day:
		when = fmt.Sprintf("about %d days", takes.Round(day)/day)
	case takes >= 2*time.Hour:
		when = fmt.Sprintf("about %d h", takes.Round(time.Hour)/time.Hour)
	case takes >= 20*time.Minute:
		when = fmt.Sprintf("about %d min", takes.Round(5*time.Minute)/time.Minute)
	default:
		when = fmt.Sprintf("about %d min", e.Minutes)
	}
	return fmt.Sprintf("%d left, %s", e.Left, when)
}
