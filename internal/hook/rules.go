package hook

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const (
	// defaultTimeout is the CRD's default, and the timeout of a hook that is missing.
	defaultTimeout = 600 * time.Second

	firstReadinessBackoff = 2 * time.Second
	maxReadinessBackoff   = 2 * time.Minute

	nodeGone = "it needs the Node, which is dead or gone"
)

var defaultRunOn = []interlockv1.DeletionCause{
	interlockv1.CauseRollout, interlockv1.CauseScaleDown, interlockv1.CauseManual, interlockv1.CauseRemediation,
}

// teardown reports whether the Machine's Cluster is being deleted, even if the Machine's own deletion began earlier.
func (s *step) teardown() bool {
	return !s.readiness() && (s.Cause == interlockv1.CauseClusterDeletion || s.Cluster == nil || !s.Cluster.DeletionTimestamp.IsZero())
}

func (s *step) cause() interlockv1.DeletionCause {
	if s.teardown() {
		return interlockv1.CauseClusterDeletion
	}
	return s.Cause
}

func (s *step) runOn() []interlockv1.DeletionCause {
	causes := s.Hook.Spec.RunOn
	if len(causes) == 0 {
		causes = defaultRunOn
	}
	// A hook that saves data before a rollout has to do so before an expiry too, without having to say so.
	if slices.Contains(causes, interlockv1.CauseRollout) {
		return append(slices.Clone(causes), interlockv1.CauseExpiry)
	}
	return causes
}

// endsAtTimeout reports whether the hook may hold the Machine only until its timeout, whatever onFailure says.
func (s *step) endsAtTimeout() bool {
	return s.teardown() || s.Cause == interlockv1.CauseRemediation || s.Phase == interlockv1.PhasePostTerminate
}

func (s *step) continuesOnFailure() bool {
	return !s.readiness() && s.Hook.Spec.OnFailure == interlockv1.FailureContinue
}

// movesOn reports whether the Machine may now continue although the hook has failed.
func (s *step) movesOn() bool { return s.continuesOnFailure() || (s.endsAtTimeout() && s.expired()) }

func (s *step) passive() bool { return s.kind.passive() }

// hasTimeout is false where timing out would only change the message. A passive readiness hook would start the same
// wait again, and an approval that must not be skipped would go on holding the Machine.
func (s *step) hasTimeout() bool {
	if s.readiness() {
		return !s.passive()
	}
	return s.Hook == nil || s.Hook.Spec.Approval == nil || s.endsAtTimeout() || s.continuesOnFailure()
}

func (s *step) timeout() time.Duration {
	if s.Hook == nil || s.Hook.Spec.TimeoutSeconds <= 0 {
		return defaultTimeout
	}
	return time.Duration(s.Hook.Spec.TimeoutSeconds) * time.Second
}

func (s *step) deadline() time.Time { return s.Run.StartedAt.Add(s.timeout()) }

func (s *step) expired() bool { return s.hasTimeout() && !s.now.Before(s.deadline()) }

func (s *step) nextAttemptAt() time.Time {
	return s.Run.FinishedAt.Add(backoff(firstReadinessBackoff, maxReadinessBackoff, s.Run.Attempt))
}

// needsDeadNode reports whether the hook must be skipped because it runs on a Node that is dead or gone. A readiness
// hook is never skipped, because that would count as a pass.
func (s *step) needsDeadNode() bool {
	return s.kind.needsNode() && !s.readiness() &&
		(s.NodeDead || s.Phase == interlockv1.PhasePostTerminate)
}

// actionDigest is a hash of what the hook does. An edit that changes it replaces a running attempt, while other edits
// only retry a failed attempt. Machines store these digests, so changing how they are computed would run their hooks
// again.
func (s *step) actionDigest() string {
	spec := s.Hook.Spec
	return digest(4, spec.Script, spec.Job, spec.HTTP, spec.Wait, spec.Approval)
}

func (s *step) settingsDigest() string {
	spec := s.Hook.Spec
	return digest(4, spec.RunOn, spec.TimeoutSeconds, spec.OnFailure)
}

func (s *step) retryDigest() string {
	if value := s.Machine.Annotations[interlockv1.RetryAnnotation]; value != "" {
		return digest(4, value)
	}
	return ""
}

// idempotencyKey is the same for every attempt of this hook in this phase of this Machine's life.
func (s *step) idempotencyKey() string {
	return digest(16, s.Machine.Namespace, s.Machine.Name, s.Machine.UID, s.Phase, s.Name, s.Scope)
}

func (s *step) attemptID() string {
	return digest(5, s.idempotencyKey(), s.Run.Action, s.Run.Attempt)
}

func digest(bytes int, values ...any) string {
	// API types, strings and numbers always marshal.
	data, _ := json.Marshal(values)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:bytes])
}

func backoff(first, limit time.Duration, failures int) time.Duration {
	return min(first<<min(failures, 16), limit)
}
