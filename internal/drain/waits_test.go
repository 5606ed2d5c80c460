package drain

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain/consent"
	"github.com/capi-interlock/interlock/internal/record"
)

func asking(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value) }
}

var (
	undisturbed = asking(interlockv1.DoNotDisruptAnnotation, "true")
	atTwo       = asking(interlockv1.DrainWindowAnnotation, "14:00-15:00")
)

// newAskingRig lets pods wait for a day.
func newAskingRig(t *testing.T, mode Mode, objects ...client.Object) *rig {
	r := newRig(t, mode, objects...)
	r.Notice.Of, r.Terms = "deletion", consent.Terms{Deadline: start.Add(24 * time.Hour)}
	return r
}

// events are those that pods have got, each as "pod reason: message".
func (r *rig) events() (all []string) {
	list := &corev1.EventList{}
	r.Expect(r.client.List(r.t.Context(), list)).To(Succeed())
	for _, event := range list.Items {
		all = append(all, event.InvolvedObject.Name+" "+event.Reason+": "+event.Message)
	}
	return all
}

func TestPodsThatWait(t *testing.T) {
	shop := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Annotations: map[string]string{interlockv1.DoNotDisruptAnnotation: "true"}}}
	completing := labelled(clusterv1.PodDrainLabel, "wait-completed")
	for name, tc := range map[string]struct {
		mode              Mode
		objects           []client.Object
		writes            []string
		awaits, onlyWaits bool
		message           string
	}{
		"the others go":                      {Evict, []client.Object{pod("db", atTwo), pod("web")}, []string{"evict web"}, true, false, "pod shop/db of ReplicaSet db stays until 2026-03-01T14:00:00Z"},
		"then it only waits":                 {Evict, []client.Object{pod("db", atTwo)}, nil, true, true, "next allows an eviction then"},
		"but not while one terminates":       {Evict, []client.Object{pod("db", atTwo), pod("web", goingAt(time.Hour, 30))}, nil, true, false, "terminating"},
		"the Namespace asks for all":         {Evict, []client.Object{shop, pod("db"), pod("web", asking(interlockv1.DoNotDisruptAnnotation, "false"))}, []string{"evict web"}, true, false, "shop/db"},
		"later pods stay behind it":          {Evict, []client.Object{pod("db", atTwo), pod("disk"), rule("disk", last)}, nil, true, true, "later in the drain order: pod shop/disk"},
		"earlier ones go before it":          {Evict, []client.Object{pod("web"), pod("disk", atTwo), rule("disk", last)}, []string{"evict web"}, true, false, "shop/disk"},
		"force spares it":                    {Force, []client.Object{pod("db", atTwo), pod("web")}, []string{"delete web"}, true, false, "shop/db"},
		"a pod that is left to complete":     {Evict, []client.Object{pod("job", completing)}, nil, false, true, "to finish, with no deadline"},
		"does not stop force":                {Force, []client.Object{pod("job", completing)}, []string{"delete job"}, false, false, "by force"},
		"unless it asks to stay":             {Force, []client.Object{pod("job", completing, undisturbed)}, nil, true, true, "do-not-disrupt"},
		"a survey waits for any":             {Survey, []client.Object{pod("db", atTwo), pod("web")}, nil, true, true, "shop/db"},
		"and says if they never agree":       {Survey, []client.Object{pod("db", atTwo), pod("web", asking(interlockv1.DrainWindowAnnotation, "16:00-17:00"))}, nil, true, true, "never all open"},
		"one that is not Ready does not ask": {Evict, []client.Object{pod("db", undisturbed, func(p *corev1.Pod) { p.Status.Conditions = nil })}, []string{"evict db"}, false, false, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newAskingRig(t, tc.mode, tc.objects...)
			r.Expect(r.pass()).To(And(HaveField("Awaits", tc.awaits), HaveField("OnlyWaits", tc.onlyWaits), HaveField("Message", ContainSubstring(tc.message))))
			r.Expect(r.writes).To(Equal(tc.writes))
		})
	}
}

func TestAWindowOpensAndClosesAgain(t *testing.T) {
	r := newAskingRig(t, Evict, pod("db", atTwo))
	r.refuse["db"] = errors.New("a webhook says no")
	opens := r.pass().RecheckAt
	r.Expect(opens).To(BeTemporally("==", start.Add(2*time.Hour)))

	r.Now = opens
	r.Expect(r.pass()).To(And(HaveField("Blocked", true), HaveField("Awaits", false)))
	r.Expect(r.writes).To(ConsistOf("evict db"))

	r.Now = opens.Add(time.Hour)
	r.Expect(r.pass()).To(And(HaveField("OnlyWaits", true), HaveField("RecheckAt", BeTemporally("==", r.Terms.Deadline))))
	r.Expect(r.writes).To(BeEmpty())

	r.Now = r.Terms.Deadline
	r.Expect(r.pass().Overruled).To(Equal("pod shop/db"))
	r.Expect(r.writes).To(ConsistOf("evict db"))
	r.Expect(r.events()).To(ContainElement(HavePrefix("db MaxPodWaitReached: ")))
}

func TestAWaitingPodKeepsItsTraffic(t *testing.T) {
	r := newAskingRig(t, DryRun, pod("web", atTwo), pod("other"), ingress(corev1.ServiceExternalTrafficPolicyLocal))
	r.Expect(r.pass().DryRunPassed).To(BeFalse())
	r.Expect(r.writes).To(ConsistOf("evict other"))

	t.Log("the Node leaves load balancers if that cuts off no such pod")
	r = newAskingRig(t, DryRun, pod("db", atTwo), pod("other"), ingress(corev1.ServiceExternalTrafficPolicyLocal))
	r.Expect(r.pass().DryRunPassed).To(BeTrue())
}

func TestAnIdlePassRepeatsNoRequest(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"a pod changes": func(r *rig) {
			r.Expect(r.client.Patch(r.t.Context(), pod("db"), client.RawPatch(client.Merge.Type(), []byte(`{"metadata":{"labels":{"a":"b"}}}`)))).To(Succeed())
		},
		"a pod comes": func(r *rig) { r.Expect(r.client.Create(r.t.Context(), pod("late"))).To(Succeed()) },
		"its Namespace is new": func(r *rig) {
			r.Expect(r.client.Create(r.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})).To(Succeed())
		},
		"a rule comes":     func(r *rig) { r.Expect(r.client.Create(r.t.Context(), rule("db", skip))).To(Succeed()) },
		"the terms change": func(r *rig) { r.Terms.Deadline = start.Add(time.Hour) },
		"its window opens": func(r *rig) { r.Now = start.Add(2 * time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newAskingRig(t, Observe, pod("db", atTwo))
			first := r.pass()
			r.pass()
			lists := r.podLists
			r.Now = r.Now.Add(time.Hour)
			r.Expect(r.pass()).To(Equal(first))
			r.Expect(r.podLists).To(Equal(lists))

			change(r)
			r.pass()
			r.Expect(r.podLists).To(Equal(lists + 1))
		})
	}
}

func TestEachPodIsToldOnce(t *testing.T) {
	agent := pod("agent")
	r := newAskingRig(t, Announce, pod("web"), pod("db", atTwo), pod("typo", asking(interlockv1.DrainWindowAnnotation, "noon")), agent, rule("agent", skip))
	r.Node.Spec.Unschedulable = false
	r.Notice.NotBefore = start.Add(time.Hour)
	r.Expect(r.pass()).To(And(HaveField("Asked", true), HaveField("Empty", false)))
	r.Expect(r.writes).To(BeEmpty())
	told := r.events()
	r.Expect(told).To(ConsistOf(
		"web DrainPlanned: Node n1 is to be removed. This pod will be evicted, not before 2026-03-01T13:00:00Z",
		And(HavePrefix("db DrainPlanned: "), ContainSubstring("not before 2026-03-01T14:00:00Z: its drain-window")),
		HavePrefix("typo DrainPlanned: "),
		And(HavePrefix("typo DrainRequestInvalid: This pod stays until 2026-03-02T12:00:00Z"), ContainSubstring(`"noon" must look like`))))

	t.Log("not again by a new process that does not know of that")
	r.Memo = &Memo{}
	r.pass()
	r.Expect(r.events()).To(ConsistOf(told))

	t.Log("once those events have expired, only a pod that has come since is told")
	r.Expect(r.client.DeleteAllOf(t.Context(), &corev1.Event{}, client.InNamespace("shop"))).To(Succeed())
	r.Expect(r.client.Create(t.Context(), pod("late", func(p *corev1.Pod) { p.CreationTimestamp.Time = r.Now }))).To(Succeed())
	r.Memo, r.Notice.GivenAt = &Memo{}, start
	r.pass()
	r.Expect(r.events()).To(And(ContainElement(HavePrefix("late DrainPlanned")), Not(ContainElement(HavePrefix("web"))), Not(ContainElement(HavePrefix("db")))))
}

func TestRulesSelectAMachineThatIsSetAside(t *testing.T) {
	completes := rule("job", clusterv1.MachineDrainRuleDrainConfig{Behavior: clusterv1.MachineDrainRuleDrainBehaviorWaitCompleted})
	pool := map[string]string{clusterv1.MachineDeploymentNameLabel: "batch"}
	completes.Spec.Machines = []clusterv1.MachineDrainRuleMachineSelector{{Selector: &metav1.LabelSelector{MatchLabels: pool}}}
	r := newRig(t, Evict, pod("job"), completes)
	record.Write(r.Machine, record.Machine{SetAside: &record.SetAside{Labels: pool, ForPods: true}})
	r.Expect(r.pass().OnlyWaits).To(BeTrue())
	r.Expect(r.writes).To(BeEmpty())
}
