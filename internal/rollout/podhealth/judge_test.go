package podhealth

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/drain/surge"
	"github.com/capi-interlock/interlock/internal/lib/podstatus/kubelettest"
)

func TestJudge(t *testing.T) {
	old, bad := podOn("old"), podOn("new", looping)
	job := func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }
	probed := func(p *corev1.Pod) {
		p.Spec.Containers[0].StartupProbe = &corev1.Probe{FailureThreshold: 60, PeriodSeconds: 10}
	}
	surged := func(p *corev1.Pod) { (&surge.Deployment{}).TakeOut(p, nil) }
	initDone := func(p *corev1.Pod) {
		p.Status.InitContainerStatuses = []corev1.ContainerStatus{{RestartCount: 9, Ready: true, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
	}
	initLoops := func(p *corev1.Pod) {
		looping(p)
		p.Status.InitContainerStatuses, p.Status.ContainerStatuses = p.Status.ContainerStatuses, nil
	}
	for name, tc := range map[string]struct {
		pods  pods
		scope func(*Scope)
		want  interlockv1.CheckResult
	}{
		"no pods":                               {nil, nil, passes},
		"it works on both":                      {pods{old, podOn("new")}, nil, passes},
		"it loops on new Nodes alone":           {pods{old, bad}, nil, fails},
		"so does its init container":            {pods{old, podOn("new", initLoops)}, nil, fails},
		"one that succeeded at last is done":    {pods{old, podOn("new", initDone)}, nil, passes},
		"its only other pod is surged":          {pods{podOn("old", surged), bad}, nil, fails},
		"it was Ready when it was evicted":      {pods{bad}, moved, fails},
		"it has never been seen to work":        {pods{bad}, nil, passes},
		"a DaemonSet":                           {pods{podOn("old", ownedBy("DaemonSet", "a")), podOn("new", ownedBy("DaemonSet", "a"), looping)}, nil, fails},
		"a StatefulSet that rolls meanwhile":    {pods{podOn("old", ownedBy("StatefulSet", "a")), podOn("new", ownedBy("StatefulSet", "b"), looping)}, nil, passes},
		"a Deployment that rolls meanwhile":     {pods{old, podOn("new", revision("v2"), looping)}, moved, passes},
		"a Job":                                 {pods{podOn("old", job), podOn("new", job, looping)}, nil, passes},
		"a pod with no owner":                   {pods{old, podOn("new", looping, func(p *corev1.Pod) { p.OwnerReferences = nil })}, nil, passes},
		"one that is terminating":               {pods{old, podOn("new", looping, func(p *corev1.Pod) { p.DeletionTimestamp = new(ago(0)) })}, nil, passes},
		"it is broken everywhere":               {pods{podOn("old", looping), bad}, moved, passes},
		"an outage leaves the others unready":   {pods{podOn("old", readySince(time.Second, false)), bad}, moved, passes},
		"it fails wherever it starts":           {pods{old, old, old, podOn("old", born(time.Minute, false), looping), bad}, nil, passes},
		"one old pod has troubles of its own":   {pods{old, old, podOn("old", looping), bad}, nil, fails},
		"so has one new pod":                    {pods{old, podOn("new"), podOn("new"), bad}, nil, passes},
		"half of the new ones fail":             {pods{old, podOn("new"), bad}, nil, fails},
		"another untrusted Node is no excuse":   {pods{old, podOn("halted", looping), bad}, nil, fails},
		"nor is it evidence":                    {pods{podOn("halted"), bad}, nil, passes},
		"its other pod has yet to show":         {pods{podOn("old", born(time.Second, false)), bad}, moved, waits},
		"one restart":                           {pods{old, podOn("new", crashed(1, time.Second, 0))}, nil, passes},
		"restarts that are days apart":          {pods{old, podOn("new", crashed(7, 48*time.Hour, 0))}, nil, passes},
		"two crashes, and up for now":           {pods{old, podOn("new", crashed(2, time.Second, time.Minute))}, nil, waits},
		"and for long enough":                   {pods{old, podOn("new", crashed(2, time.Second, 3*time.Minute))}, nil, passes},
		"many crashes, and up for now":          {pods{old, podOn("new", crashed(5, time.Second, time.Minute))}, nil, fails},
		"a new pod starts":                      {pods{old, podOn("new", born(4*time.Minute, false))}, nil, passes},
		"one that a drain moved is waited for":  {pods{old, podOn("new", born(4*time.Minute, false))}, moved, waits},
		"unless another is Ready there":         {pods{old, podOn("new"), podOn("new", born(4*time.Minute, false))}, moved, passes},
		"it stays unready":                      {pods{old, podOn("new", born(5*time.Minute, false))}, nil, fails},
		"its probe allows for that":             {pods{old, podOn("new", born(14*time.Minute, false), probed)}, nil, passes},
		"but not for ever":                      {pods{old, podOn("new", born(15*time.Minute, false), probed)}, nil, fails},
		"it is as slow elsewhere":               {pods{podOn("old", readySince(24*time.Hour-8*time.Minute, true)), podOn("new", born(15*time.Minute, false))}, nil, passes},
		"an image takes a while":                {pods{old, podOn("new", pulling(9*time.Minute))}, nil, passes},
		"an image never comes":                  {pods{old, podOn("new", pulling(10*time.Minute))}, nil, fails},
		"its namespace is not selected":         {pods{old, bad}, func(s *Scope) { s.Namespaces = sets.New("bank") }, passes},
		"its namespace is":                      {pods{old, bad}, func(s *Scope) { s.Namespaces = sets.New("shop") }, fails},
		"a promotion has overruled it":          {pods{old, bad}, func(s *Scope) { s.Overruled = sets.New(web.Digest()) }, interlockv1.CheckOverruled},
		"which is no leave for other workloads": {pods{old, bad}, func(s *Scope) { s.Overruled = sets.New("other") }, fails},
	} {
		NewWithT(t).Expect(judged(tc.scope, tc.pods...).Result).To(Equal(tc.want), name)
	}
}

// row is a case of a table. says is part of the message.
type row struct {
	pods  pods
	scope change
	want  interlockv1.CheckResult
	says  string
}

func check(t *testing.T, rows map[string]row) {
	for name, tc := range rows {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(judged(tc.scope, tc.pods...)).To(And(HaveField("Result", tc.want), HaveField("Message", ContainSubstring(tc.says))))
		})
	}
}

func TestPodsThatCannotStartOrStay(t *testing.T) {
	type life = kubelettest.Life
	old := podOn("old")
	onNew := func(age time.Duration, l life, more ...trait) *corev1.Pod {
		return podOn("new", append([]trait{lives(age, l)}, more...)...)
	}
	exiting, noSandbox := life{Crashes: kubelettest.Always, Runs: 2 * time.Second}, life{NoSandbox: true}
	waiting := func(reason string) trait {
		return func(p *corev1.Pod) {
			p.Status.Conditions[1].Status, p.Status.ContainerStatuses[0].State.Waiting.Reason = corev1.ConditionTrue, reason
		}
	}
	sidecars := func(p *corev1.Pod) {
		p.Spec.InitContainers = slices.Repeat([]corev1.Container{{StartupProbe: &corev1.Probe{FailureThreshold: 30, PeriodSeconds: 10}}}, 2)
	}
	claims := func(p *corev1.Pod) {
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}}}
	}
	olderKubelet := onNodes(func(n *corev1.Node) { n.Status.NodeInfo.KubeletVersion = "v1.35.2+rke2r1" }, "new")
	check(t, map[string]row{
		"Ready for an instant is not back":       {pods{onNew(time.Second, exiting)}, moved, waits, "only just Ready"},
		"nor is it after its first restart":      {pods{onNew(3*time.Second, exiting)}, moved, waits, ""},
		"Ready for 10 seconds is":                {pods{onNew(11*time.Second, life{})}, moved, passes, ""},
		"StartError's epoch is no long run":      {pods{old, onNew(15*time.Second, life{Unstartable: true})}, nil, fails, "(StartError)"},
		"a container that cannot be created":     {pods{old, onNew(time.Minute, noSandbox, waiting("CreateContainerError"))}, nil, waits, "CreateContainerError"},
		"for two minutes":                        {pods{old, onNew(2*time.Minute, noSandbox, waiting("CreateContainerError"))}, nil, fails, ""},
		"a missing Secret is no runtime's error": {pods{old, onNew(9*time.Minute, noSandbox, waiting("CreateContainerConfigError"))}, nil, passes, ""},
		"no sandbox yet":                         {pods{old, onNew(59*time.Second, noSandbox)}, nil, passes, ""},
		"for a minute":                           {pods{old, onNew(time.Minute, noSandbox)}, nil, waits, "(no sandbox)"},
		"for three":                              {pods{old, onNew(3*time.Minute, noSandbox)}, nil, fails, "(no sandbox)"},
		"an older kubelet may be pulling":        {pods{old, onNew(9*time.Minute, noSandbox)}, olderKubelet, waits, ""},
		"but not for ever":                       {pods{old, onNew(10*time.Minute, noSandbox)}, olderKubelet, fails, ""},
		"a volume may be on its way":             {pods{old, onNew(9*time.Minute, noSandbox, claims)}, nil, passes, ""},
		"a slow starter that has restarted once": {pods{old, onNew(6*time.Minute, life{StartTakes: 4 * time.Minute, Crashes: 1, Runs: 3 * time.Minute})}, nil, passes, ""},
		"one restart elsewhere is no outage": {pods{podOn("old", lives(time.Hour, life{StartTakes: time.Minute, Crashes: 1, Runs: time.Hour - time.Second})),
			onNew(time.Hour, life{Unready: true})}, moved, waits, ""},
		"sidecars start one after another": {pods{old, onNew(14*time.Minute, life{Unready: true}, sidecars)}, nil, passes, ""},
		"within their start-up probes":     {pods{old, onNew(15*time.Minute, life{Unready: true}, sidecars)}, nil, fails, ""},
	})
}

func TestPodsThatAKubeletRefuses(t *testing.T) {
	type life = kubelettest.Life
	old := podOn("old")
	forbidden, back := rejected("new", "SysctlForbidden", time.Minute), podOn("new", lives(20*time.Second, life{}))
	outOf := func(secondsAgo ...int) (all pods) {
		for _, age := range secondsAgo {
			all = append(all, rejected("new", "OutOfcpu", time.Duration(age)*time.Second))
		}
		return append(all, old)
	}
	check(t, map[string]row{
		"what the Node does not allow":        {pods{old, forbidden}, nil, fails, "refused by its kubelet: SysctlForbidden"},
		"with no pod left anywhere":           {pods{forbidden}, moved, fails, ""},
		"and no Node allows":                  {pods{forbidden, rejected("old", "SysctlForbidden", time.Minute)}, moved, passes, ""},
		"of a new revision":                   {pods{old, podOn("new", revision("v2"), lives(time.Minute, life{Rejected: "AppArmor"}))}, moved, passes, ""},
		"until a later pod runs there":        {pods{old, forbidden, back}, nil, passes, ""},
		"before a retry":                      {pods{old, forbidden}, func(s *Scope) { s.RetriedAt = now.Add(-time.Second) }, passes, ""},
		"a burst may be chance":               {outOf(5, 6, 7, 8), nil, waits, "OutOfcpu"},
		"and is forgotten":                    {outOf(125, 126, 127), nil, passes, ""},
		"so are two, on two Nodes":            {append(outOf(300, 301), rejected("next", "OutOfcpu", 200*time.Second)), nil, passes, ""},
		"a loop is not":                       {outOf(5, 20, 35), nil, fails, ""},
		"chance elsewhere is no excuse":       {pods{old, forbidden, rejected("old", "OutOfcpu", time.Second)}, nil, fails, ""},
		"a shutdown says nothing":             {pods{old, rejected("new", "NodeShutdown", time.Second), rejected("new", "Terminated", time.Minute)}, moved, passes, ""},
		"nor does a preemption or a deadline": {pods{old, rejected("new", "Preempting", time.Second), rejected("new", "DeadlineExceeded", time.Second)}, moved, passes, ""},
		"one eviction may be chance":          {pods{old, evicted("new", time.Minute)}, nil, waits, "Evicted"},
		"and is forgotten too":                {pods{old, evicted("new", 2*time.Minute)}, nil, passes, ""},
		"two are not, though it comes back":   {pods{old, evicted("new", time.Minute), evicted("new", 5*time.Minute), back}, nil, fails, ""},
		"unless they are far apart":           {pods{old, evicted("new", 3*time.Minute), evicted("new", 11*time.Minute)}, nil, passes, ""},
		"or it is evicted everywhere":         {pods{old, evicted("new", 0), evicted("next", 0), evicted("old", 0), evicted("old", 0)}, nil, passes, ""},
		"those of two workloads add up":       {pods{old, evicted("new", 0), evicted("new", 0, revision("other"))}, nil, fails, ""},
		"but not on one Node of many":         {pods{old, evicted("new", 0), evicted("new", 0, revision("other"))}, func(s *Scope) { s.New.Insert("third") }, waits, ""},
	})
}

// A Node that has evicted a pod takes no other for five minutes, so a second eviction may never come.
func TestAnEvictionOfTheOnlyMovedPod(t *testing.T) {
	old, only, db := podOn("old"), evicted("new", 5*time.Minute), ownedBy("StatefulSet", "a")
	alsoMoved := func(kind string) change {
		return all(moved, func(s *Scope) { s.Moved.Insert(Template{kind, web.Namespace, "db", "a"}.Digest()) })
	}
	nodeIsDown := onNodes(func(node *corev1.Node) { goesDown(node, now) }, "next")
	check(t, map[string]row{
		"fails the check":                     {pods{old, only}, moved, fails, "refused by its kubelet: Evicted"},
		"also if it has no successor":         {pods{only}, moved, fails, ""},
		"or if an agent stays":                {pods{old, only, podOn("new", ownedBy("DaemonSet", "a"))}, alsoMoved("DaemonSet"), fails, ""},
		"or a pod that was not moved":         {pods{old, only, podOn("new", db)}, moved, fails, ""},
		"not if another moved pod stays":      {pods{old, only, podOn("new", db)}, alsoMoved("StatefulSet"), passes, ""},
		"even on a Node that is down":         {pods{old, only, podOn("next", db)}, all(alsoMoved("StatefulSet"), nodeIsDown), waits, "Nodes that are down"},
		"nor if its successor is there":       {pods{old, only, podOn("next", born(time.Minute, true))}, moved, passes, ""},
		"nor if old Nodes evict it too":       {pods{old, only, evicted("old", 0), evicted("old", time.Minute)}, moved, passes, ""},
		"nor after a retry":                   {pods{old, only}, all(moved, func(s *Scope) { s.RetriedAt = now.Add(-time.Minute) }), passes, ""},
		"an agent's eviction is not the same": {pods{podOn("old", ownedBy("DaemonSet", "a")), evicted("new", 5*time.Minute, ownedBy("DaemonSet", "a"))}, alsoMoved("DaemonSet"), passes, ""},
	})
}

func TestJobs(t *testing.T) {
	ran := func(node string, code int32, since time.Duration, more ...trait) *corev1.Pod {
		return podOn(node, append([]trait{ofJob("report"), lives(since+time.Second, kubelettest.Life{EndsAt: time.Second, ExitCode: code})}, more...)...)
	}
	before, bad := ran("old", 0, time.Hour), ran("new", 1, time.Minute)
	retried := func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyOnFailure }
	deleted := func(since time.Duration) trait { return func(p *corev1.Pod) { p.DeletionTimestamp = new(ago(since)) } }
	disrupted := func(p *corev1.Pod) {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue})
	}
	newImage := func(p *corev1.Pod) { p.Spec.Containers[0].Image = "report:2" }
	check(t, map[string]row{
		"fails there, and succeeds elsewhere": {pods{before, bad, bad, bad}, nil, fails, "Job shop/report fails on new Nodes, but has succeeded"},
		"on a Node that has gone since":       {pods{ran("gone", 0, time.Hour), bad, bad, bad}, nil, fails, ""},
		"restarted in place":                  {pods{before, podOn("new", ofJob("report"), retried, crashed(2, time.Second, 0))}, nil, fails, ""},
		"the runs of a CronJob": {pods{ran("old", 0, time.Hour, ofJob("tick-29000001")), ran("new", 1, 0, ofJob("tick-29000002")), ran("new", 1, 0, ofJob("tick-29000003")),
			ran("new", 1, 0, ofJob("tick-29000004"))}, nil, fails, "CronJob shop/tick"},
		"deleted after they failed":     {pods{before, bad, bad, ran("new", 1, time.Minute, deleted(0))}, nil, fails, ""},
		"but not ended by a deletion":   {pods{before, bad, bad, ran("new", 143, time.Minute, deleted(time.Minute))}, nil, waits, ""},
		"nor by a disruption":           {pods{before, bad, bad, ran("new", 143, time.Minute, disrupted)}, nil, waits, ""},
		"twice may be chance":           {pods{before, bad, bad}, nil, waits, ""},
		"and is forgotten":              {pods{before, ran("new", 1, 2*time.Minute)}, nil, passes, ""},
		"it has succeeded there":        {pods{before, bad, bad, bad, ran("next", 0, 0)}, nil, passes, ""},
		"it has never succeeded":        {pods{bad, bad, bad}, nil, passes, ""},
		"it now fails elsewhere too":    {pods{before, before, ran("old", 1, 0), bad, bad, bad}, nil, passes, ""},
		"it is another program by now":  {pods{ran("old", 0, time.Hour, newImage), bad, bad, bad}, nil, passes, ""},
		"it runs, and is never Ready":   {pods{before, podOn("new", ofJob("report"), born(time.Hour, false))}, nil, passes, ""},
		"it gets no sandbox":            {pods{before, podOn("new", ofJob("report"), lives(time.Hour, kubelettest.Life{NoSandbox: true}))}, nil, fails, "no sandbox"},
		"the kubelet does not allow it": {pods{before, podOn("new", ofJob("report"), lives(0, kubelettest.Life{Rejected: "AppArmor"}))}, nil, fails, "AppArmor"},
	})
}

func TestPodsThatFitNoNewNode(t *testing.T) {
	selects := func(key, value string) trait {
		return func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{key: value} }
	}
	requires := func(keys ...string) trait {
		return func(p *corev1.Pod) {
			var term corev1.NodeSelectorTerm
			for _, key := range keys {
				term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpExists})
			}
			p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
			}}
		}
	}
	gpu := corev1.ResourceList{"example.com/gpu": resource.MustParse("1")}
	wantsGPU := func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests = gpu }
	picky, pending := selects("disk", "ssd"), func(more ...trait) *corev1.Pod {
		return podOn("", append(more, born(time.Minute, false), unschedulable)...)
	}
	onNew := func(edit func(*corev1.Node)) change { return all(moved, onNodes(edit, "new", "next")) }
	tainted := func(key string) change {
		return onNew(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}} })
	}
	lostLabel := onNew(func(n *corev1.Node) { n.Labels = nil })
	aged := func(age time.Duration) change { return onNew(func(n *corev1.Node) { n.CreationTimestamp = ago(age) }) }
	oldHasGPU := all(moved, onNodes(func(n *corev1.Node) { n.Status.Allocatable = gpu }, "old"))
	check(t, map[string]row{
		"a label is gone":                  {pods{pending(picky)}, lostLabel, fails, "Node new lacks the label disk=ssd"},
		"though an old Node still has it":  {pods{podOn("old", picky)}, lostLabel, fails, ""},
		"or no old Node is left":           {pods{pending(picky)}, all(lostLabel, func(s *Scope) { s.Nodes = s.Nodes[2:] }), fails, ""},
		"it may yet be set":                {pods{podOn("old", picky)}, all(lostLabel, aged(time.Minute)), waits, "fits no new Node"},
		"another pool has it":              {pods{podOn("old", picky)}, all(lostLabel, func(s *Scope) { s.Nodes = append(s.Nodes, nodeNamed("other")) }), passes, ""},
		"the pod was not moved":            {pods{podOn("old", picky)}, all(lostLabel, func(s *Scope) { s.Moved = nil }), passes, ""},
		"it never fitted this pool":        {pods{podOn("gone", selects("gpu", "yes"))}, moved, passes, ""},
		"an affinity beside a zone":        {pods{podOn("old", requires("disk", corev1.LabelTopologyZone))}, lostLabel, fails, "node affinity"},
		"a zone alone is no image's fault": {pods{podOn("old", requires(corev1.LabelTopologyZone))}, moved, passes, ""},
		"a new taint":                      {pods{podOn("old")}, tainted("dedicated"), fails, "has the taint dedicated"},
		"one that will go":                 {pods{podOn("old")}, tainted(interlockv1.RolloutTaint), passes, ""},
		"a device is gone":                 {pods{pending(wantsGPU)}, oldHasGPU, fails, "has 0 of example.com/gpu, and the pod requests 1"},
		"its plugin may yet come":          {pods{pending(wantsGPU)}, all(oldHasGPU, aged(9*time.Minute)), waits, ""},
		"lack of room only holds":          {pods{pending()}, moved, waits, "has yet to find room"},
		"not if it had none before":        {pods{podOn("", unschedulable)}, moved, passes, ""},
		"nor if another runs on new Nodes": {pods{pending(), podOn("new")}, moved, passes, ""},
		"nor if it is tied to one Node":    {pods{pending(selects(corev1.LabelHostname, "gone"))}, moved, passes, ""},
		"nor beside a pod that is surged":  {pods{pending(), podOn("old", func(p *corev1.Pod) { (&surge.Deployment{}).TakeOut(p, nil) })}, moved, passes, ""},
	})
}

func TestNodesThatDie(t *testing.T) {
	down := func(since time.Duration, names ...string) change {
		return onNodes(func(n *corev1.Node) { goesDown(n, now.Add(-since)) }, names...)
	}
	diedBefore := func(s *Scope) { s.Deaths.Died = []string{"earlier"} }
	both, agent := pods{podOn("new"), podOn("next")}, ownedBy("DaemonSet", "a")
	const twice = "new Nodes keep dying after they take pods"
	check(t, map[string]row{
		"one holds, while it has pods":   {both, down(time.Minute, "new"), waits, "pods are on new Nodes that are down: new"},
		"and no longer":                  {pods{podOn("new", func(p *corev1.Pod) { p.DeletionTimestamp = new(ago(0)) })}, down(time.Minute, "new"), passes, ""},
		"two fail":                       {both, down(time.Minute, "new", "next"), fails, twice + ": new, next"},
		"one after another":              {both, all(diedBefore, down(time.Minute, "new")), fails, twice},
		"one is remediated, and Ready":   {both, all(diedBefore, func(s *Scope) { s.Unhealthy = sets.New("new") }), fails, twice},
		"one is gone":                    {both, all(diedBefore, func(s *Scope) { s.Nodes = s.Nodes[:3] }), fails, twice},
		"a blip is no death":             {both, down(29*time.Second, "new", "next"), waits, ""},
		"one death is counted once":      {both, all(down(time.Hour-time.Second, "new"), func(s *Scope) { s.Deaths = interlockv1.NodeDeaths{Died: []string{"new"}, Down: []string{"new"}} }), waits, ""},
		"they had only agents":           {pods{podOn("new", agent), podOn("next", agent)}, down(time.Minute, "new", "next"), passes, ""},
		"they were never Ready":          {both, down(time.Hour, "new", "next"), passes, ""},
		"the old Nodes went down too":    {both, down(time.Minute, "old", "new", "next"), waits, ""},
		"one that did long ago is not":   {both, all(down(10*time.Minute, "old"), down(time.Minute, "new", "next")), fails, twice},
		"someone has taken them down":    {both, all(down(time.Minute, "new", "next"), func(s *Scope) { s.Watched = nil }), passes, ""},
		"a promotion has overruled that": {both, all(down(time.Minute, "new", "next"), func(s *Scope) { s.Overruled = sets.New(DeadNodes) }), interlockv1.CheckOverruled, twice},
	})

	g := NewWithT(t)
	var deaths interlockv1.NodeDeaths
	for _, isDown := range []bool{true, true, false, true} {
		deaths = judged(func(s *Scope) {
			if s.Deaths = deaths; isDown {
				down(time.Minute, "new")(s)
			}
		}, both...).Deaths
	}
	g.Expect(deaths.Died).To(Equal([]string{"new", "new"}), "a Node that comes back and dies again counts twice")
}

func TestDeletedPodsStayEvidenceForAWhile(t *testing.T) {
	g, departed := NewWithT(t), &DeletedPods{}
	for i := range 1000 {
		pod := podOn("new", ownedBy("StatefulSet", "a"), lives(time.Duration(1000-i)*time.Second, kubelettest.Life{Rejected: "OutOfpods"}))
		departed.Add(Observe(pod), now)
		departed.Add(Observe(podOn("next", revision(fmt.Sprint(i)))), now)
	}
	kept := append(departed.List(now), new(Observe(podOn("old", ownedBy("StatefulSet", "a")))))
	g.Expect(kept).To(HaveLen(maxAlike + 2))
	nodes := []*corev1.Node{nodeNamed("old"), nodeNamed("new")}
	g.Expect(Judge(kept, Scope{Now: now, Nodes: nodes, New: sets.New("new"), Watched: sets.New("next")})).To(And(
		HaveField("Result", fails), HaveField("Message", ContainSubstring("StatefulSet shop/db")), HaveField("Deaths.Died", ConsistOf("next"))))
	g.Expect(departed.List(now.Add(deletedPodTTL))).To(BeEmpty())
}

func TestAVerdictNamesTheWorkloadItsPodsAndTheirNodes(t *testing.T) {
	verdict := judged(nil, append(slices.Repeat([]*corev1.Pod{podOn("new", looping)}, 4), podOn("old"), podOn("new", pulling(time.Hour)))...)
	NewWithT(t).Expect(verdict).To(Equal(Verdict{
		Result: interlockv1.CheckFailed, Culprits: []string{web.Digest()},
		Message: "Deployment shop/web fails on new Nodes, but is Ready on other Nodes: pod p0 on Node new (crash-looping), " +
			"pod p1 on Node new (crash-looping), pod p2 on Node new (crash-looping) and 2 more",
	}))
}

func TestReadyTemplates(t *testing.T) {
	var pods []*Pod
	for _, pod := range []*corev1.Pod{podOn("old"), podOn("old"), podOn("old", revision("v2"), looping), podOn("new", revision("v3"))} {
		pods = append(pods, new(Observe(pod)))
	}
	NewWithT(t).Expect(ReadyTemplates(pods, "old")).To(ConsistOf(web.Digest()))
}

func BenchmarkJudge50000Pods(b *testing.B) {
	scope := Scope{Now: now, New: sets.New[string]()}
	for i := range 1000 {
		if scope.Nodes = append(scope.Nodes, nodeNamed(fmt.Sprint("node-", i))); i%2 == 0 {
			scope.New.Insert(scope.Nodes[i].Name)
		}
	}
	var pods []*Pod
	for i := range 50_000 {
		node := fmt.Sprint("node-", i%1000)
		pods = append(pods, new(Observe(podOn(node, revision(fmt.Sprint(i/10))))))
	}
	for b.Loop() {
		Judge(pods, scope)
	}
}
