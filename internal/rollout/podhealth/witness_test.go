package podhealth

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-interlock/interlock/internal/drain/surge"
)

func TestFindWitness(t *testing.T) {
	agent, starting := ownedBy("DaemonSet", "a"), born(time.Second, false)
	agentMoved := func(s *Scope) { s.Moved = sets.New(Template{"DaemonSet", web.Namespace, "db", "a"}.Digest()) }
	for name, tc := range map[string]struct {
		pods  pods
		scope change
		want  Witness
	}{
		"no pods":                            {nil, nil, NoWitness},
		"only agents":                        {pods{podOn("old", agent), podOn("new", agent)}, agentMoved, NoWitness},
		"only Jobs":                          {pods{podOn("old", ofJob("report")), podOn("new", ofJob("report"))}, nil, NoWitness},
		"a moved pod is Ready there":         {pods{podOn("new")}, moved, Witnessed},
		"or crashes there":                   {pods{podOn("new", looping)}, moved, Witnessed},
		"or is starting there":               {pods{podOn("old"), podOn("new", starting)}, moved, WitnessAwaited},
		"or has no Node":                     {pods{podOn("old"), podOn("", starting, unschedulable)}, moved, WitnessAwaited},
		"unless that is overruled":           {pods{podOn("", starting, unschedulable)}, all(moved, func(s *Scope) { s.Overruled = s.Moved }), NoWitness},
		"a rejected pod has not run":         {pods{podOn("old"), rejected("new", "OutOfcpu", time.Second)}, moved, WitnessAwaited},
		"nor has it once that is forgotten":  {pods{podOn("old"), rejected("new", "OutOfcpu", 2*time.Minute)}, moved, WitnessOnOldNode},
		"a lasting rejection keeps the wait": {pods{podOn("old"), rejected("new", "SysctlForbidden", time.Hour)}, moved, WitnessAwaited},
		"an evicted pod cannot be watched":   {pods{podOn("old"), evicted("new", time.Minute)}, moved, WitnessAwaited},
		"its successor can":                  {pods{evicted("new", time.Minute), podOn("new")}, moved, Witnessed},
		"it went to an old Node":             {pods{podOn("old")}, moved, WitnessOnOldNode},
		"one that was not moved is none":     {pods{podOn("old"), podOn("new")}, nil, WitnessOnOldNode},
		"nor is one on an untrusted Node":    {pods{podOn("halted")}, moved, NoWitness},
		"nor one that is left out":           {pods{podOn("new")}, all(moved, func(s *Scope) { s.Namespaces = sets.New("other") }), NoWitness},
		"a broken one would show nothing":    {pods{podOn("old", looping)}, nil, NoWitness},
	} {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(FindWitness(observed(tc.scope, tc.pods...))).To(Equal(tc.want)) })
	}
}

func TestToEvict(t *testing.T) {
	taint := corev1.Taint{Key: "closed", Effect: corev1.TaintEffectNoSchedule}
	for name, tc := range map[string]struct {
		pod       *corev1.Pod
		evicted   bool
		recheckIn time.Duration
	}{
		"it crash-loops":                 {podOn("new", looping), true, 0},
		"so does a StatefulSet's":        {podOn("new", ownedBy("StatefulSet", "a"), looping), true, 0},
		"it has not been Ready for long": {podOn("new", born(time.Hour, false)), true, 0},
		"it works":                       {podOn("new"), false, 0},
		"it has restarted once":          {podOn("new", crashed(1, time.Second, time.Minute)), false, 0},
		"it is starting":                 {podOn("new", born(time.Minute, false)), false, 4 * time.Minute},
		"it is no suspect":               {podOn("new", revision("v2"), looping), false, 0},
		"nothing would make it again":    {podOn("new", looping, func(p *corev1.Pod) { p.OwnerReferences = nil }), false, 0},
		"its successor has its place":    {podOn("new", looping, func(p *corev1.Pod) { (&surge.Deployment{}).TakeOut(p, nil) }), false, 0},
		"it is a DaemonSet's":            {podOn("new", ownedBy("DaemonSet", "a"), looping), false, 0},
		"it is a Job's":                  {podOn("new", ofJob("report"), looping), false, 0},
		"it could come back":             {podOn("new", looping, func(p *corev1.Pod) { p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} }), false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			g, node := NewWithT(t), nodeNamed("new")
			suspects := []string{web.Digest()}
			if template, found := templateOf(tc.pod); found && template.Kind != web.Kind {
				suspects = append(suspects, template.Digest())
			}
			evict, recheckAt := ToEvict(pods{tc.pod}, node, taint, suspects, now)
			g.Expect(slices.Contains(evict, tc.pod)).To(Equal(tc.evicted))
			g.Expect(max(0, recheckAt.Sub(now))).To(Equal(tc.recheckIn))

			goesDown(node, now)
			evict, _ = ToEvict(pods{tc.pod}, node, taint, suspects, now)
			g.Expect(evict).To(BeEmpty(), "a Node that is down says nothing about its pods")
		})
	}
}

func TestAPodThatIsAboutToCountIsReadAgainThen(t *testing.T) {
	NewWithT(t).Expect(judged(moved, podOn("new", born(3*time.Second, true)))).To(And(
		HaveField("Result", waits), HaveField("SteadyAt", BeTemporally("~", now.Add(7*time.Second), time.Second))))
}

func TestLackOfRoomIsReportedOnlyByItself(t *testing.T) {
	g, pending := NewWithT(t), func(d time.Duration) *corev1.Pod { return podOn("", born(d, false), unschedulable) }
	g.Expect(judged(moved, pending(3*time.Minute))).To(HaveField("LacksRoom", true))
	g.Expect(judged(moved, pending(time.Minute))).To(And(HaveField("Result", waits), HaveField("LacksRoom", false)))
	db, unsteady := ownedBy("StatefulSet", "a"), crashed(2, time.Second, time.Second)
	g.Expect(judged(moved, pending(3*time.Minute), podOn("old", db), podOn("new", db, unsteady))).To(And(HaveField("Result", waits), HaveField("LacksRoom", false)))
}
