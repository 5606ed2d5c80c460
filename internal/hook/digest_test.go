package hook

import (
	"testing"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

// Running Machines have these digests on record. If one changes, an upgrade runs their hooks again.
func TestDigestsAreStableAcrossReleases(t *testing.T) {
	for want, spec := range map[string]interlockv1.MachineHookSpec{
		"873aafc8": script(interlockv1.RunInManagement),
		"6744eba9": {Job: &interlockv1.JobHook{Template: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{BackoffLimit: new(int32(2))}}}},
		"63b1cbd9": {HTTP: &interlockv1.HTTPHook{URL: "https://hooks.example"}},
		"04df403e": {Wait: &interlockv1.WaitHook{Expression: "true"}},
		"3cdf3ce8": {Approval: &interlockv1.ApprovalHook{Message: "check the backup"}},
	} {
		r := newRig(t, spec)
		s := r.runner.newStep(r.Request)
		r.Expect(s.actionDigest()).To(Equal(want))
		r.Expect(s.settingsDigest()).To(Equal("37147065"))
		r.Expect(s.idempotencyKey()).To(Equal("f73d073888600d7d6b334c1a5f219f03"))
	}
}
