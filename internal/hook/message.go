package hook

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/state"
	"github.com/capi-interlock/interlock/internal/text"
)

const (
	maxMessageBytes = 400
	// storeRecheck is a backstop: storing the run changes the Machine, which brings the next step at once.
	storeRecheck = time.Second
)

// onceStored is the progress of a step that can go no further until its run has been stored.
func (s *step) onceStored() Progress {
	if s.Run.Result == state.HookFailed && !s.movesOn() {
		progress := s.held()
		progress.RecheckAt = s.now.Add(storeRecheck)
		return progress
	}
	return Progress{Run: s.Run, Reason: interlockv1.HookRunningReason, Message: s.runningMessage(""), RecheckAt: s.now.Add(storeRecheck)}
}

func (s *step) waiting(detail string, recheckAt time.Time) Progress {
	progress := Progress{Run: s.Run, Reason: interlockv1.HookRunningReason, Message: s.runningMessage(detail), RecheckAt: recheckAt}
	if s.Hook.Spec.Approval != nil {
		progress.Reason = interlockv1.WaitingForApprovalReason
	}
	return progress
}

func (s *step) runningMessage(detail string) string {
	verb := "running"
	if s.Hook != nil && s.passive() {
		verb = "waiting"
	}
	message := fmt.Sprintf("hook %s has been %s since %s", s.Name, verb, text.Time(s.Run.StartedAt.Time))
	if s.timed() {
		message += fmt.Sprintf(" (timeout at %s)", text.Time(s.deadline()))
	}
	message = join(message, detail)
	if s.Run.Result == "" && s.Run.Message != "" {
		message += "; the attempt before failed: " + s.Run.Message
	}
	if s.readiness() {
		return message
	}
	return message + ". To skip it, " + s.override()
}

func (s *step) held() Progress {
	progress := Progress{Run: s.Run, Reason: interlockv1.HookFailedReason}
	progress.Message = fmt.Sprintf("hook %s failed at %s: %s. ", s.Name, text.Time(s.Run.FinishedAt.Time), s.Run.Message)
	if s.readiness() {
		progress.RecheckAt = s.nextAttemptAt()
		progress.Message += "It runs again at " + text.Time(progress.RecheckAt)
		return progress
	}
	progress.Message += fmt.Sprintf("To retry, edit the MachineHook or give annotation %s a new value; to skip it, %s",
		interlockv1.RetryAnnotation, s.override())
	return s.withLimit(progress)
}

func (s *step) notFound(absent string) Progress {
	progress := Progress{Run: s.Run, Reason: interlockv1.HookNotFoundReason}
	progress.Message = fmt.Sprintf("%s (waiting since %s). Create it", absent, text.Time(s.Run.StartedAt.Time))
	if !s.readiness() {
		progress.Message += ", or " + s.override()
	}
	return s.withLimit(progress)
}

func (s *step) withLimit(progress Progress) Progress {
	if s.bounded() {
		progress.RecheckAt = s.deadline()
		progress.Message += ". The Machine moves on regardless at " + text.Time(progress.RecheckAt)
	}
	return progress
}

func (s *step) override() string {
	return "remove annotation " + s.Phase.Annotation(s.Name)
}

func join(lead, detail string) string {
	if detail == "" {
		return lead
	}
	return lead + ": " + detail
}

// oneLine makes text from a pod or a person safe for a terminal, and short enough for the record.
func oneLine(message string) string {
	words := strings.FieldsFunc(message, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return text.Truncate(strings.Join(words, " "), maxMessageBytes)
}
