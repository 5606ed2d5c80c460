package hook

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestScriptOnTheNode(t *testing.T) {
	r := newRig(t, script(interlockv1.RunOnNode))
	r.Name = strings.Repeat("a.", 31) + "z"
	r.Hook.Spec.Script.Source = `echo $$ $(INTERLOCK_NODE) "$HOME"`
	r.Hook.Spec.Script.Env = []corev1.EnvVar{{Name: "INTERLOCK_NODE", Value: "other"}, {Name: "TARGET", Value: "$(INTERLOCK_NODE):22"}}
	r.Machine.Spec.ProviderID = "sim://$(INTERLOCK_NODE)"
	r.settle()

	job := r.job()
	r.Expect(validation.IsDNS1123Label(job.Name)).To(BeEmpty())
	pod := job.Spec.Template
	r.Expect(pod.Labels).To(HaveKeyWithValue(clusterv1.PodDrainLabel, "skip"))
	r.Expect(pod.Spec.NodeName).To(Equal("n1"))
	r.Expect(pod.Spec.Tolerations).To(ConsistOf(corev1.Toleration{Operator: corev1.TolerationOpExists}))
	r.Expect(pod.Spec.AutomountServiceAccountToken).To(HaveValue(BeFalse()))
	r.Expect(pod.Spec.NodeSelector).To(HaveKeyWithValue(corev1.LabelOSStable, "linux"))
	container := pod.Spec.Containers[0]
	r.Expect(container.Command[2]).To(Equal(`echo $$$$ $$(INTERLOCK_NODE) "$$HOME"`))
	r.Expect(container.Env).To(ContainElements(
		corev1.EnvVar{Name: "INTERLOCK_NODE", Value: "n1"},
		corev1.EnvVar{Name: "INTERLOCK_PROVIDER_ID", Value: "sim://$$(INTERLOCK_NODE)"},
		corev1.EnvVar{Name: "INTERLOCK_INTERNAL_IP", Value: "192.0.2.7"},
	))
	r.Expect(container.Env).NotTo(ContainElement(HaveField("Value", "other")))
	r.Expect(container.Env[len(container.Env)-1].Value).To(Equal("$(INTERLOCK_NODE):22"))
}

func TestTemplateCannotLeaveItsNamespaceOrLoseItsResult(t *testing.T) {
	template := batchv1.JobTemplateSpec{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Labels: map[string]string{"team": "a"}}}
	template.Spec.TTLSecondsAfterFinished = ptr.To[int32](0)
	template.Spec.Template.Spec.InitContainers = []corev1.Container{{Name: "first"}}
	r := newRig(t, interlockv1.MachineHookSpec{Job: &interlockv1.JobHook{
		JobPlacement: interlockv1.JobPlacement{Namespace: "other"}, Template: template,
	}})
	before := r.Hook.DeepCopy()
	r.settle()

	job := r.job()
	r.Expect(job.Namespace).To(Equal("team"))
	r.Expect(job.Labels).To(Equal(map[string]string{"team": "a", interlockv1.HookLabel: "retire"}))
	r.Expect(job.Spec.TTLSecondsAfterFinished).To(HaveValue(BeEquivalentTo(86400)))
	r.Expect(job.Spec.Template.Spec.InitContainers[0].Env).To(ContainElement(corev1.EnvVar{Name: "INTERLOCK_CAUSE", Value: "Manual"}))
	r.Expect(r.Hook).To(Equal(before), "the hook belongs to a shared cache")
}

func TestJobThatCannotBeCreated(t *testing.T) {
	quota := apierrors.NewForbidden(batchv1.Resource("jobs"), "j", errors.New("exceeded quota"))
	terminating := apierrors.NewForbidden(batchv1.Resource("jobs"), "j", errors.New("being terminated"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	refusing := func(t *testing.T, runIn interlockv1.JobLocation, err error) *rig {
		r := newRig(t, script(runIn))
		refuse := interceptor.Funcs{Create: func(context.Context, client.WithWatch, client.Object, ...client.CreateOption) error { return err }}
		r.management, r.workload.client = interceptor.NewClient(r.management, refuse), interceptor.NewClient(r.workload.client, refuse)
		r.restart()
		return r
	}

	r := refusing(t, interlockv1.RunInManagement, terminating)
	r.Expect(r.settle()).To(done(record.HookSkipped))

	r = refusing(t, interlockv1.RunInWorkload, terminating)
	r.Expect(r.settle()).To(held(failed, "being terminated"))

	r = refusing(t, interlockv1.RunInManagement, quota)
	r.Expect(r.settle()).To(held(running, "exceeded quota"))
	r.Expect(r.after(56 * time.Second)).To(held(failed, "exceeded quota"))
}

func TestAJobThatTheRecordOnlyNamesIsLeftAlone(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	r.settle()
	theirs := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: r.Machine.Namespace, Name: "backup"}}
	theirs.Status.Conditions = []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
	r.Expect(r.management.Create(t.Context(), theirs)).To(Succeed())

	r.Run.Job.Name = theirs.Name
	r.Expect(r.settle()).To(held(failed, "not this hook's"))
	r.Expect(r.runner.Abandon(t.Context(), r.Request)).To(Succeed())
	r.Expect(r.jobs()).To(ContainElement(HaveField("Name", theirs.Name)))
}

func TestAScriptIsRestrictedOnlyWhereItMustBe(t *testing.T) {
	for _, tc := range []struct {
		level      string
		user       int32
		restricted bool
	}{{"restricted", 0, true}, {"baseline", 0, false}, {"", 0, false}, {"", 65534, true}} {
		r := newRig(t, script(interlockv1.RunInWorkload))
		r.Hook.Spec.Script.RunAsUser = tc.user
		r.Expect(r.workload.client.Create(t.Context(), &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, Labels: map[string]string{podSecurityLabel: tc.level}},
		})).To(Succeed())
		r.settle()
		pod := r.job().Spec.Template.Spec
		r.Expect([]bool{ptr.Deref(pod.SecurityContext.RunAsNonRoot, false), pod.Containers[0].SecurityContext.Capabilities != nil}).To(HaveEach(tc.restricted), "%+v", tc)
		r.Expect(ptr.Deref(pod.SecurityContext.RunAsUser, 0)).To(BeEquivalentTo(tc.user))
	}
}

func TestAFailedJobStaysForItsLogsWhenTheMachineMovesOn(t *testing.T) {
	r := newRig(t, script(interlockv1.RunInManagement))
	r.Hook.Spec.OnFailure = interlockv1.FailureContinue
	r.settle()
	r.exit(1, "")
	r.Expect(r.settle()).To(done(record.HookFailed))
	r.Expect(r.settle().Run.Job.Name).To(Equal(r.job().Name))
}
