package e2e

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/test/sandbox"
	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

type policyChange = func(*interlockv1.LifecyclePolicySpec)

// twoWorkers is a Cluster under a policy, with a Machine of no owner to delete, and another to take its pods.
func twoWorkers(t *testing.T, change ...policyChange) (e *env, name string) {
	e = newEnv(t)
	e.newPolicy("workers", change...)
	name = e.servingMachine("a")
	for _, each := range []string{name, e.servingMachine("b")} {
		e.Eventually(e.machine(each)).Should(havePassed())
	}
	return e, name
}

// deletedWithHook deletes a Machine that asks for the pre-drain hook "check".
func deletedWithHook(t *testing.T, create func(*env)) (*env, string) {
	e := newEnv(t)
	create(e)
	name := e.servingMachine("a", interlockv1.PhasePreDrain.Annotation("check"), interlockv1.DrainAnnotation, interlockv1.WaitForDrainAnnotation)
	e.must(e.DeleteMachine(e.ctx, name))
	return e, name
}

// poolOfOne is a Cluster with one pool of one Machine, which a policy has adopted.
func poolOfOne(t *testing.T, instance sandbox.Instance, change ...policyChange) (*env, *sandbox.Pool, string) {
	e := newEnv(t)
	pool, names, _ := e.adoptedPool(sandbox.PoolOptions{Replicas: 1, Instance: instance}, change...)
	return e, pool, names[0]
}

func withApproval(e *env) { e.newMachineHook("check", approvalSpec()) }

const rollBack = "patch machinedeployment workers"

// holdsToReach has a way to reach each reason of Held.
var holdsToReach = map[string]func(*testing.T) (*env, advice){
	interlockv1.RenewalRefusedReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		e.setMachineAnnotation(name, interlockv1.ReplaceAnnotation, "by hand")
		return e, advice{machine: name, first: interlockv1.ReplaceAnnotation + "-", ended: func() {
			e.Eventually(e.machine(name)).Should(And(notBeDeleting(), Not(beHeld(""))))
		}}
	},
	interlockv1.RenewalPendingReason: func(t *testing.T) (*env, advice) {
		e := newEnv(t)
		withApproval(e)
		_, old, _ := e.adoptedPool(sandbox.PoolOptions{Replicas: 2})
		e.setMachineAnnotation(old[0], interlockv1.PhasePreDrain.Annotation("check"), interlockv1.Owner)
		e.setMachineAnnotation(old[0], interlockv1.ReplaceAnnotation, "first")
		e.Eventually(e.machine(old[0])).Should(beHeld(interlockv1.WaitingForApprovalReason))
		e.setMachineAnnotation(old[1], interlockv1.ReplaceAnnotation, "second")
		return e, advice{machine: old[1], first: "interlock approve " + old[0]}
	},
	interlockv1.WaitingForOtherHooksReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		e.setMachineAnnotation(name, interlockv1.DrainAnnotation, "true")
		e.must(e.DeleteMachine(e.ctx, name))
		e.Eventually(e.machine(name)).Should(beHeld(interlockv1.WaitingForOtherHooksReason, "The value must be `interlock`"))
		return e, advice{machine: name, first: interlockv1.DrainAnnotation + "=interlock"}
	},
	interlockv1.PausedReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{})
		e.must(pool.Edit(e.ctx, func(d *clusterv1.MachineDeployment) {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, clusterv1.PausedAnnotation, "")
		}))
		e.must(e.DeleteMachine(e.ctx, name))
		e.Eventually(e.machine(name)).Should(beHeld(interlockv1.PausedReason, "MachineDeployment workers is paused"))
		e.Expect(e.node(name)()).To(Satisfy(sandbox.Serving))
		return e, advice{machine: name, first: "annotate machinedeployment workers " + clusterv1.PausedAnnotation + "-"}
	},
	interlockv1.InMaintenanceReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{})
		e.Eventually(latest(e, e.newMaintenance("firmware", name, cordonOnly()))).Should(beOutOfService())
		e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
		e.deletingMachine()
		return e, advice{machine: name, first: "interlock resume"}
	},
	interlockv1.NodeMissingReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		e.must(e.Workload.Delete(e.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "describe machine", then: func() {
			e.must(e.Sandbox.Cloud.Register(e.ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}))
		}}
	},
	interlockv1.NodesSilentReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		for _, node := range []string{e.Name + "-b", name} {
			e.must(e.StopKubeletSince(e.ctx, node, metav1.NewTime(time.Now().Add(-time.Hour))))
		}
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "get nodes", then: func() { e.must(e.StartKubelet(e.ctx, name)) }}
	},
	interlockv1.ExcludedReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{})
		e.must(e.EditNode(e.ctx, name, func(node *corev1.Node) { node.Labels[interlockv1.ExcludeUpgradesLabel] = "true" }))
		e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
		return e, advice{machine: name, first: "label node"}
	},
	interlockv1.RolloutHaltedReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{}, withCanary(soakAfter(1, 3600)))
		e.fragileOnEach(name)
		e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
		return e, advice{machine: name, first: rollBack}
	},
	interlockv1.WaitingForWaveReason: func(t *testing.T) (*env, advice) {
		staging := newRingCluster(t, "staging", "")
		prod := newRingCluster(t, "prod", staging.Namespace)
		staging.governed()
		prod.governed(prod.after(staging, 0))
		prod.ship(sandbox.GoodImage)
		return prod.env, advice{machine: prod.deletingMachine(), first: "interlock status", then: func() { staging.ship(sandbox.GoodImage) }}
	},
	interlockv1.SoakingReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{}, withCanary(soakAfter(1, 3600)))
		e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
		e.Eventually(e.machine(name)).Should(beStandingBy(interlockv1.SoakingReason, "soaks until"))
		return e, advice{machine: name, first: "interlock promote"}
	},
	interlockv1.WaitingForPromotionReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{}, withCanary(pauseAfter(1)))
		e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
		return e, advice{machine: name, first: "interlock promote"}
	},
	interlockv1.WaitingForCanaryReason: func(t *testing.T) (*env, advice) {
		e, first, tried := poolOfOne(t, sandbox.Instance{}, withCanary(pauseAfter(1)))
		e.newPolicy("others", func(spec *interlockv1.LifecyclePolicySpec) {
			spec.MachineSelector.MatchLabels[sandbox.PoolLabel] = "others"
		})
		second, names := e.runningPool(sandbox.PoolOptions{Name: "others", Replicas: 1})
		e.must(first.SetImage(e.ctx, sandbox.GoodImage))
		e.Eventually(e.machine(tried)).Should(beHeld(interlockv1.WaitingForPromotionReason))
		e.must(second.SetImage(e.ctx, sandbox.GoodImage))
		return e, advice{machine: names[0], first: "interlock status", then: func() { e.Expect(e.admin().interlock("promote", first.Name)).To(exitWith(0)) }}
	},
	interlockv1.WaitingForReplacementReason: func(t *testing.T) (*env, advice) {
		e := newEnv(t)
		e.newPolicy("workers", withGates(agentGate(e.newAgent("cni"))))
		pool, names := e.runningPool(sandbox.PoolOptions{Replicas: 1, MaxSurge: 1, MaxUnavailable: 1, Instance: bornTainted()})
		e.must(pool.SetImage(e.ctx, sandbox.BadImage))
		broken := e.newMachineIn(pool, names...)
		e.Eventually(e.machine(names[0])).Should(beHeld(interlockv1.WaitingForReplacementReason, broken, "CrashLoopBackOff"))
		return e, advice{machine: names[0], first: "logs cni-", exit: 1, then: func() {
			e.Expect(e.admin().paste(e.admin().suggestion(names[0], rollBack))).To(exitWith(0))
			e.Eventually(func() bool {
				e.Expect(e.servingNodes(pool)()).NotTo(BeEmpty(), "the good Node went before the broken one was replaced")
				return e.InstanceRunning(names[0])
			}).Should(BeFalse())
		}}
	},
	interlockv1.WaitingForWindowReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{}, withReplacement(interlockv1.Replacement{Freezes: freezeUntil(farOff)}))
		e.newPolicy("always-open", withReplacement(interlockv1.Replacement{Freezes: []interlockv1.Freeze{{From: metav1.NewTime(farOff.Add(time.Hour)), Until: metav1.NewTime(farOff.Add(2 * time.Hour))}}}))
		e.must(pool.SetImage(e.ctx, sandbox.GoodImage))
		return e, advice{machine: name, first: "edit lifecyclepolicy workers", edit: "/freezes:/,/until:/d"}
	},
	interlockv1.WaitingForClusterReason: func(t *testing.T) (*env, advice) {
		first := newRingCluster(t, "first", "")
		second := newRingCluster(t, "second", first.Namespace)
		withApproval(first.env)
		first.newPolicy("fleet", allWorkers, withReplacement(interlockv1.Replacement{MaxConcurrentClusters: new(int32(1))}))
		for _, c := range []*ringCluster{first, second} {
			c.Eventually(c.pool.Machines).WithArguments(c.ctx).Should(ConsistOf(havePassed()))
		}
		rolling := first.settled(first.pool)[0]
		first.setMachineAnnotation(rolling, interlockv1.PhasePreDrain.Annotation("check"), interlockv1.Owner)
		first.ship(sandbox.GoodImage)
		first.Eventually(first.machine(rolling)).Should(beHeld(interlockv1.WaitingForApprovalReason))
		second.ship(sandbox.GoodImage)
		return second.env, advice{machine: second.deletingMachine(), first: "interlock status", then: func() { first.approveHook(rolling, "check") }}
	},
	interlockv1.WaitingForDrainSlotReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t, withReplacement(interlockv1.Replacement{MaxConcurrentDrains: oneDrain}))
		e.newPolicy("loose", withReplacement(interlockv1.Replacement{MaxConcurrentDrains: new(intstr.FromInt32(5))}))
		withApproval(e)
		holder := e.servingMachine("holder", interlockv1.PhasePreDrain.Annotation("check"))
		e.Eventually(e.machine(holder)).Should(havePassed())
		e.must(e.DeleteMachine(e.ctx, holder))
		e.Eventually(e.machine(holder)).Should(beHeld(interlockv1.WaitingForApprovalReason))
		e.must(e.DeleteMachine(e.ctx, name))
		e.Eventually(e.fixes).WithArguments(name).Should(And(ContainElement(ContainSubstring("lifecyclepolicy workers")), Not(ContainElement(ContainSubstring("loose")))))
		return e, advice{machine: name, first: "interlock approve " + holder}
	},
	interlockv1.NodeNameTakenReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		namesake := e.handMadeNode("a", e.providerIDOf("another"))
		e.must(e.Workload.Delete(e.ctx, namesake.DeepCopy()))
		e.must(e.Workload.Create(e.ctx, namesake))
		pod := e.barePodOn(name, "theirs")
		e.setMachineAnnotation(name, clusterv1.DeleteMachineAnnotation, "")
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "nodeRef", ended: func() {
			e.terminated(name)
			e.Expect(e.node(name)()).To(And(HaveField("UID", namesake.UID), HaveField("Spec.Unschedulable", false)))
			e.Expect(e.PodsOn(e.ctx, name)).To(ConsistOf(HaveField("UID", pod.UID)))
		}}
	},
	interlockv1.NoRoomReason: func(t *testing.T) (*env, advice) {
		ssd := map[string]string{"disk": "ssd"}
		e, pool, name := poolOfOne(t, sandbox.Instance{NodeLabels: ssd})
		e.exposedApp("db", 1, func(d *appsv1.Deployment) { maps.Copy(d.Spec.Template.Spec.NodeSelector, ssd) })
		e.must(pool.SetInstance(e.ctx, sandbox.Instance{Image: "plain"}))
		return e, advice{machine: name, first: rollBack}
	},
	interlockv1.HookRunningReason: func(t *testing.T) (*env, advice) {
		var done atomic.Bool
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if !done.Load() {
				w.WriteHeader(http.StatusAccepted)
			}
		}))
		t.Cleanup(server.Close)
		e, name := deletedWithHook(t, func(e *env) {
			e.newMachineHook("check", interlockv1.MachineHookSpec{HTTP: &interlockv1.HTTPHook{URL: server.URL}})
		})
		return e, advice{machine: name, first: "describe machinehook check", then: func() { done.Store(true) }}
	},
	interlockv1.WaitingForApprovalReason: func(t *testing.T) (*env, advice) {
		e, name := deletedWithHook(t, withApproval)
		return e, advice{machine: name, first: "interlock approve"}
	},
	interlockv1.HookFailedReason: func(t *testing.T) (*env, advice) {
		e, name := deletedWithHook(t, func(e *env) {
			e.newMachineHook("check", e.newHookEndpoint(httptest.NewServer, http.StatusBadRequest, http.StatusOK).spec())
		})
		return e, advice{machine: name, first: "interlock retry"}
	},
	interlockv1.HookNotFoundReason: func(t *testing.T) (*env, advice) {
		e, name := deletedWithHook(t, func(*env) {})
		return e, advice{machine: name, first: "get machinehooks", then: func() { e.newMachineHook("check", e.newHookEndpoint(httptest.NewServer, http.StatusOK).spec()) }}
	},
	interlockv1.WaitingForPodsReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		job := e.askingPodOn(name, "train", doNotDisrupt, "true")
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "describe pod train", then: func() {
			e.Expect(e.pod(job)()).To(Satisfy(sandbox.PodReady))
			e.Expect(e.admin().paste(e.admin().suggestion(name, "annotate pod train"))).To(exitWith(0))
		}}
	},
	interlockv1.SurgingReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t, withSurge)
		app := e.singleOn(name, "web")
		e.must(e.DeleteMachine(e.ctx, name))
		e.Eventually(e.podsOf(app)).Should(beSurging(name))
		return e, advice{machine: name, first: "describe pod", then: func() { e.startPods(app) }}
	},
	interlockv1.LeavingLoadBalancersReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t, withDrain(interlockv1.Drain{LeaveLoadBalancersSeconds: new(int32(3600))}))
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "edit lifecyclepolicy workers", edit: "s/BalancersSeconds: 3600/BalancersSeconds: 1/"}
	},
	interlockv1.DrainingReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		job := e.awaitedPodOn(name)
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "get pod train", then: func() { e.must(e.Workload.EndPod(e.ctx, job, 0, "")) }}
	},
	interlockv1.DrainBlockedReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		app, err := e.NewApp(e.ctx, "web", 1, sandbox.Preferring(name), func(d *appsv1.Deployment) { sandbox.SetContainers(&d.Spec.Template, sandbox.Crashing) })
		e.must(err)
		e.Eventually(e.podsOf(app)).Should(ConsistOf(And(beOn(name), HaveField("Status.Phase", corev1.PodRunning))))
		e.must(app.SetMinAvailable(e.ctx, 1))
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "AlwaysAllow"}
	},
	interlockv1.DrainTimedOutReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		e.must(e.exposedApp("web", 1, sandbox.Preferring(name)).SetMinAvailable(e.ctx, 1))
		e.must(e.EditMachine(e.ctx, name, func(m *clusterv1.Machine) { m.Spec.Deletion.NodeDrainTimeoutSeconds = new(int32(1)) }))
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: `"surge":true`}
	},
	interlockv1.WaitingForExternalDrainReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t, withDrain(interlockv1.Drain{By: interlockv1.DrainByExternal}))
		e.exposedApp("web", 1, sandbox.Preferring(name))
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "drain " + name}
	},
	interlockv1.WaitingForVolumesReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		withApproval(e)
		e.setMachineAnnotation(name, interlockv1.PhasePreTerminate.Annotation("check"), interlockv1.Owner)
		e.must(e.DeleteMachine(e.ctx, name))
		e.Eventually(e.machine(name)).Should(beHeld(interlockv1.WaitingForApprovalReason))

		t.Log("a pod with a volume lands during the pre-terminate hook")
		attachment := &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: "disk.example.com", NodeName: name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("data")}},
		}
		e.must(e.Workload.Create(e.ctx, attachment))
		e.must(e.Workload.EditStatus(e.ctx, attachment, func() { attachment.Status.Attached = true }))
		e.barePodOn(name, "late")
		e.approveHook(name, "check")
		e.Eventually(e.machine(name)).Should(beHeld(interlockv1.WaitingForVolumesReason, "data"))
		e.Expect(e.PodsOn(e.ctx, name)).To(BeEmpty())
		return e, advice{machine: name, first: "get volumeattachments", then: func() {
			e.Expect(e.InstanceRunning(name)).To(BeTrue())
			e.must(e.Workload.Delete(e.ctx, attachment))
		}}
	},
	interlockv1.WaitingForWorkloadsReason: func(t *testing.T) (*env, advice) {
		e, pool, name := poolOfOne(t, sandbox.Instance{}, withDrain(interlockv1.Drain{WaitForWorkloads: new(true)}))
		e.fragileOnEach(name)
		e.must(pool.SetImage(e.ctx, sandbox.CrashingImage))
		return e, advice{machine: name, first: rollBack}
	},
	interlockv1.WorkloadUnreachableReason: func(t *testing.T) (*env, advice) {
		e := newEnv(t, withOwnWorkload)
		e.newPolicy("workers")
		name := e.servingMachine("a")
		e.Eventually(e.machine(name)).Should(havePassed())
		e.Workload.Process.Kill()
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "describe cluster", then: func() { e.must(e.Workload.Process.Start(e.ctx)) }}
	},
	interlockv1.RetryingReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		var mended atomic.Bool
		e.newWorkloadWebhook(admissionregistrationv1.Update, "nodes", func(_ context.Context, r admission.Request) admission.Response {
			return admission.ValidationResponse(mended.Load() || !strings.Contains(string(r.Object.Raw), interlockv1.CordonAnnotation), "no cordons today")
		}, func(w *admissionregistrationv1.ValidatingWebhook) {
			w.NamespaceSelector, w.ObjectSelector = nil, &metav1.LabelSelector{MatchLabels: map[string]string{sim.ClusterLabel: e.Name}}
		})
		e.Eventually(func() error {
			cordon := `{"metadata":{"annotations":{"` + interlockv1.CordonAnnotation + `":"true"}}}`
			return e.Workload.Patch(e.ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, client.RawPatch(client.Merge.Type(), []byte(cordon)), client.DryRunAll)
		}).Should(MatchError(ContainSubstring("no cordons today")))
		e.must(e.DeleteMachine(e.ctx, name))
		return e, advice{machine: name, first: "describe machine", then: func() { mended.Store(true) }}
	},
	interlockv1.StateDamagedReason: func(t *testing.T) (*env, advice) {
		e, name := deletedWithHook(t, withApproval)
		e.Eventually(e.machine(name)).Should(beHeld(interlockv1.WaitingForApprovalReason))
		e.setMachineAnnotation(name, interlockv1.StateAnnotation, "{")
		e.approveHook(name, "check")
		return e, advice{machine: name, first: interlockv1.StateAnnotation + "-"}
	},
	interlockv1.StateTooNewReason: func(t *testing.T) (*env, advice) {
		e, name := twoWorkers(t)
		machine, err := e.Machine(e.ctx, name)
		e.must(err)
		e.setMachineAnnotation(name, interlockv1.StateAnnotation, `{"v":2,"data":{"future":true},"crc":1}`)
		e.must(e.DeleteMachine(e.ctx, name))
		// A record that this release can read stands in for the later release.
		return e, advice{machine: name, first: "interlock status", then: func() {
			e.setMachineAnnotation(name, interlockv1.StateAnnotation, machine.Annotations[interlockv1.StateAnnotation])
		}}
	},
}
