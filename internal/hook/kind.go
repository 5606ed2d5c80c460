package hook

import (
	"context"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

// kind is what differs between the kinds of hook. Attempts, timeouts, retries and teardown are the same for all.
type kind interface {
	// passive kinds only look, so there is nothing to announce, stop or repeat.
	passive() bool
	// needsNode is true of a kind that runs on the Machine's Node.
	needsNode() bool
	// announce adds to a new run what must be stored before the attempt is set off.
	announce(*step)
	// look sets the attempt off if need be, and says how it stands.
	look(context.Context, *step) sighting
}

func kindOf(spec interlockv1.MachineHookSpec) kind {
	switch {
	case spec.Approval != nil:
		return approvalKind{spec: spec.Approval}
	case spec.Wait != nil:
		return waitKind{spec: spec.Wait}
	case spec.HTTP != nil:
		return httpKind{spec: spec.HTTP}
	case spec.Script != nil:
		return jobKind{placement: spec.Script.JobPlacement, template: scriptTemplate}
	case spec.Job != nil:
		return jobKind{placement: spec.Job.JobPlacement, template: ownTemplate}
	default:
		return unknownKind{}
	}
}

// plain is embedded by the kinds that have no Job.
type plain struct{}

func (plain) needsNode() bool { return false }
func (plain) announce(*step)  {}

// unknownKind is a hook of a later release.
type unknownKind struct{ plain }

func (unknownKind) passive() bool { return false }

func (unknownKind) look(context.Context, *step) sighting {
	return sighting{result: record.HookFailed, detail: "spec has none of script, job, http, wait and approval"}
}
