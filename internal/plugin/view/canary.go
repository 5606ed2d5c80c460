package view

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/record"
)

// PoolArgument is how commands name a pool.
func PoolArgument(pool record.Owner) string { return strings.ToLower(pool.Kind) + "/" + pool.Name }

func (p Pool) isHalted() bool {
	return p.Wait != nil && p.Wait.Reason == interlockv1.RolloutHaltedReason
}

// printRollout prints the pool's estimate, wait and canary, between its own line and its Machines.
func (p Pool) printRollout(out terminal.Printer, indent string, now time.Time) {
	line := func(spans ...terminal.Span) { out.Line(append([]terminal.Span{{Text: indent + "│  "}}, spans...)...) }
	if p.Estimate != nil {
		line(terminal.Plain.Sprintf("%s", p.Estimate.describe(now)))
	}
	if w := p.Wait; w != nil {
		message := w.Message
		if p.isHalted() && p.Canary != nil && len(p.Canary.Checks) > 0 {
			// The check's own line has the rest.
			message = "roll back or fix the template, or else retry or promote the pool"
		}
		line(p.style().Sprintf("%s for %s", w.Reason, age(w.Since, now)), terminal.Plain.Sprintf(": %s", message))
	}
	if p.Canary == nil {
		return
	}
	line(terminal.Plain.Sprintf("Canary %s", p.step()), terminal.Plain.Sprintf("%s", p.soak(now)))
	styles := map[interlockv1.CheckResult]terminal.Style{
		interlockv1.CheckPassed: terminal.Green, interlockv1.CheckFailed: terminal.Red,
		interlockv1.CheckUnknown: terminal.Yellow, interlockv1.CheckOverruled: terminal.Yellow,
	}
	for _, check := range p.Canary.Checks {
		line(terminal.Plain.Sprintf("Check %s: ", check.Name), styles[check.Result].Sprintf("%s", check.Result), terminal.Plain.Sprintf(": %s", check.Message))
	}
}

func (p Pool) step() string {
	if p.Canary.Step > p.Canary.Steps {
		return "past its last step"
	}
	return fmt.Sprintf("step %d of %d", p.Canary.Step, p.Canary.Steps)
}

func (p Pool) soak(now time.Time) string {
	from, until := p.Canary.SoakFrom, p.Canary.SoakUntil
	if from == nil || until == nil || !until.After(from.Time) || p.isHalted() {
		return ""
	}
	length := until.Sub(from.Time)
	done := min(max(now.Sub(from.Time), 0), length)
	return fmt.Sprintf(", soak %s %s of %s", bar(int(barWidth*done.Seconds()/length.Seconds())), duration.HumanDuration(done), duration.HumanDuration(length))
}
