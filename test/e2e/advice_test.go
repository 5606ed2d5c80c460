package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/plugin/view"
	"github.com/capi-interlock/interlock/internal/status/hold"
	"github.com/capi-interlock/interlock/test/sandbox"
)

// advice is a hold that a test has reached, and what is to become of it.
type advice struct {
	machine string
	// first is part of the first command that `why` has to offer.
	first string
	// exit is that command's exit status. It is 1 for a log, since simulated pods have none.
	exit int
	// edit is a sed script, which does the typing if that command is kubectl edit.
	edit string
	// then does what is someone else's to do, if that command only shows where to look.
	then func()
	// ended checks the result. By default, the Machine has to go with its Node drained.
	ended func()
}

// fixes are the commands that `why` offers, in its order.
func (e *env) fixes(machine string) (commands []string) {
	e.t.Helper()
	for _, fix := range asJSON[view.Explanation](e.admin(), "why", machine).Fixes {
		commands = append(commands, fix.Command)
	}
	return commands
}

// follow runs the first command that `why` offers for the hold.
func (e *env) follow(reason string, a advice) {
	e.t.Helper()
	e.Eventually(e.machine(a.machine)).Should(beHeld(reason))
	var first string
	e.Eventually(func() string {
		first = append(e.fixes(a.machine), "")[0]
		return first
	}).WithPolling(2 * time.Second).Should(ContainSubstring(a.first))
	editor := filepath.Join(e.t.TempDir(), "editor")
	e.must(os.WriteFile(editor, []byte("#!/bin/sh\nsed '"+a.edit+`' "$1" >"$1.new" && mv "$1.new" "$1"`), 0o600))
	e.Expect(e.admin().paste("KUBE_EDITOR='sh " + editor + "' " + first)).To(exitWith(a.exit))
	if a.then != nil {
		a.then()
	}
	if a.ended != nil {
		a.ended()
		return
	}
	e.Expect(e.terminated(a.machine)).To(beDrained())
	e.Expect(e.Terminations()).To(HaveEach(beDrained()))
}

func TestTheFirstAdviceEndsEachHold(t *testing.T) {
	t.Parallel()
	for _, reason := range hold.Reasons {
		if !reason.Holds() {
			continue
		}
		t.Run(reason.Name, func(t *testing.T) {
			t.Parallel()
			reach := holdsToReach[reason.Name]
			NewWithT(t).Expect(reach).NotTo(BeNil(), "each reason needs a row in holdsToReach")
			e, a := reach(t)
			e.follow(reason.Name, a)
		})
	}
}

func TestGivingADrainUpEndsIt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers")
	name, _ := e.blockedDrain(sandbox.PoolOptions{})
	e.Expect(e.admin().interlock("why", name).Stdout).To(ContainSubstring("cannot be undone"))
	e.Expect(e.admin().paste(e.admin().suggestion(name, clusterv1.ExcludeNodeDrainingAnnotation))).To(exitWith(0))
	e.Expect(e.terminated(name).Machine).To(notDrained(interlockv1.DrainSkippedReason))
}

func TestAReleasedDrainEndsWithItsJob(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers")
	name := e.servingMachine("a")
	job := e.awaitedPodOn(name)
	e.must(e.DeleteMachine(e.ctx, name))
	e.Eventually(e.machine(name)).Should(beHeld(interlockv1.DrainingReason, "to finish, with no deadline"))
	e.Expect(e.admin().interlock("release", name, "--yes")).To(exitWith(0))
	e.Eventually(e.machine(name)).Should(haveCondition(clusterv1.MachineDeletingCondition, metav1.ConditionTrue, clusterv1.MachineDeletingDrainingNodeReason))
	e.must(e.Workload.EndPod(e.ctx, job, 0, ""))
	e.terminated(name)
}

func TestPlanFindsWhatWouldHangADrain(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.newPolicy("workers")
	name := e.servingMachine("a")
	e.exposedApp("awaited", 1, func(d *appsv1.Deployment) { d.Spec.Template.Labels[clusterv1.PodDrainLabel] = "wait-completed" })
	e.exposedApp("marked", 1, func(d *appsv1.Deployment) {
		metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, "karpenter.sh/do-not-disrupt", "true")
	})
	ungoverned, err := e.NewMachine(e.ctx, sandbox.MachineOptions{Name: "b", Annotations: map[string]string{interlockv1.DrainAnnotation: "true"}})
	e.must(err)
	const misspelt = "The value must be `interlock`"
	plan := e.admin().interlock("plan")
	e.Expect(plan).To(exitWith(1, "awaited", "which they never do", "marked", misspelt))
	e.Expect(plan.Stdout).NotTo(ContainSubstring("WaitCompleted"))
	e.Expect(e.admin().interlock("why", ungoverned.Name)).To(exitWith(0, misspelt))

	e.must(e.DeleteMachine(e.ctx, name))
	e.follow(interlockv1.DrainingReason, advice{machine: name, first: "delete pod awaited-"})
}

// awaitedPodOn is a running pod that a drain leaves to complete.
func (e *env) awaitedPodOn(node string) *corev1.Pod {
	e.t.Helper()
	e.Eventually(e.node(node)).Should(Satisfy(sandbox.Serving))
	pod := e.barePodOn(node, "train", func(pod *corev1.Pod) {
		pod.Labels[clusterv1.PodDrainLabel], pod.Spec.RestartPolicy = "wait-completed", corev1.RestartPolicyNever
	})
	e.Eventually(e.PodsOn).WithArguments(e.ctx, node).Should(ContainElement(And(HaveField("Name", pod.Name), HaveField("Status.Phase", corev1.PodRunning))))
	return pod
}
