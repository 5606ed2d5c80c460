package podhealth

import (
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/cluster-api/controllers/noderefutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/wake"
)

// Scope says which pods to compare with which.
type Scope struct {
	Now time.Time
	// Since is when the rollout's first drain began. Pods that failed before RetriedAt are ignored.
	Since, RetriedAt time.Time
	// Nodes are all Nodes of the cluster. The sets below hold Node names.
	Nodes []*corev1.Node
	// New are the pool's Nodes of its new template that may run pods, and Going its old ones that are to be replaced.
	New, Old sets.Set[string]
	// Untrusted are the Nodes of any pool whose template is still being checked, or has failed. Their pods are not used
	// for comparison.
	Untrusted sets.Set[string]
	// Watched are the new Nodes, broken ones included, that are not being shut down on purpose. Unhealthy are the
	// watched Nodes that have failed a MachineHealthCheck. Deaths comes from the previous Verdict.
	Watched, Unhealthy sets.Set[string]
	Deaths             interlockv1.NodeDeaths
	// Namespaces is nil for all.
	Namespaces sets.Set[string]
	// Moved and Overruled hold digests of templates. Moved had Ready pods on a Node that was then drained. What is
	// found about Overruled holds nothing.
	Moved, Overruled sets.Set[string]
}

// Verdict is what the pods show.
type Verdict struct {
	Result  interlockv1.CheckResult
	Message string
	// Culprits are the digests of the templates that keep the check from passing, or DeadNodes.
	Culprits []string
	// Deaths must be stored and passed in the next Scope, because a remediated Node leaves no trace.
	Deaths interlockv1.NodeDeaths
	// LostPods is set while pods are on a new Node that is down, and so have yet to be tried on another Node.
	LostPods bool
	// LacksRoom is set if the only culprits are templates whose pods have found no room for roomTimeout.
	LacksRoom bool
	// SteadyAt is set if the result is Unknown, to when the next pod on a new Node will have been Ready for long enough.
	SteadyAt time.Time
}

// Judge fails the check if new Nodes keep dying, or if a template's pods fail on new Nodes while there is evidence that
// they work on other Nodes.
func Judge(pods []*Pod, scope Scope) Verdict {
	j := newJudge(scope)
	deaths, ofNodes := j.judgeNodes(pods)
	ofNodes = j.unlessOverruled(ofNodes)
	findings, judged := []finding{ofNodes}, 0
	for _, t := range j.evidenceOf(pods) {
		judged += len(t.onNew.running)
		findings = append(findings, j.unlessOverruled(j.judgeTemplate(t)))
	}
	verdict := verdictOf(findings, judged)
	verdict.Deaths, verdict.LostPods = deaths, ofNodes.holds() || len(deaths.Died) > len(scope.Deaths.Died)
	if verdict.Result == interlockv1.CheckUnknown {
		verdict.SteadyAt, verdict.LacksRoom = j.nextSteady(pods), j.roomless.HasAll(verdict.Culprits...)
	}
	return verdict
}

func (j *judge) nextSteady(pods []*Pod) (next time.Time) {
	for _, p := range pods {
		if p.ready && p.steadyAt > j.now && j.New.Has(p.Node) {
			next = wake.Earliest(next, time.Unix(p.steadyAt, 0))
		}
	}
	return next
}

func (j *judge) unlessOverruled(f finding) finding {
	if j.Overruled.Has(f.culprit) {
		f.result = interlockv1.CheckOverruled
	}
	return f
}

// judge is the working state of one call to Judge.
type judge struct {
	Scope
	now   int64
	nodes map[string]*corev1.Node
	// ready are the Nodes whose pods' status can be believed. On the others, pods look unready whatever the image.
	ready sets.Set[string]
	// reportsSandbox are the Nodes whose kubelets report a pod's sandbox as soon as it exists, and not only after
	// pulling the images.
	reportsSandbox sets.Set[string]
	// evictions counts the kubelet's recent evictions on each new Node.
	evictions map[string]int
	// hasWitness is set if a pod that can be a witness is on a new Node, and has not ended.
	hasWitness bool
	// roomless has the digests of the templates whose pods have found no room for roomTimeout.
	roomless sets.Set[string]
	groups   nodeGroups
}

var firstToReportSandbox = version.MajorMinor(1, 36)

func newJudge(scope Scope) *judge {
	j := &judge{
		Scope: scope, now: scope.Now.Unix(), nodes: map[string]*corev1.Node{},
		ready: sets.New[string](), reportsSandbox: sets.New[string](), roomless: sets.New[string](), evictions: map[string]int{},
	}
	for _, node := range scope.Nodes {
		if j.nodes[node.Name] = node; noderefutil.IsNodeReady(node) {
			j.ready.Insert(node.Name)
		}
		if v, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && v.AtLeast(firstToReportSandbox) {
			j.reportsSandbox.Insert(node.Name)
		}
	}
	return j
}

// evidence is what is known about one template's pods.
type evidence struct {
	Template
	digest             string
	moved, job, daemon bool
	// unbound is set if a pod that was created since the rollout began has no Node.
	unbound bool
	needs   needs
	// unschedulable are its pods, created since the rollout began, that the scheduler has found no Node for.
	unschedulable    []*Pod
	onNew, elsewhere podGroup
}

// podGroup has a template's pods on the new Nodes, or on the trusted Nodes.
type podGroup struct{ running, ended []*Pod }

func (j *judge) evidenceOf(pods []*Pod) map[unique.Handle[Template]]*evidence {
	byTemplate := map[unique.Handle[Template]]*evidence{}
	for _, p := range pods {
		if !p.hasTemplate() || p.phase == removed || (j.Namespaces != nil && !j.Namespaces.Has(p.Namespace)) {
			continue
		}
		t := byTemplate[p.template]
		if t == nil {
			t = &evidence{Template: p.template.Value(), digest: p.template.Value().Digest(), job: p.job, daemon: p.daemon, needs: p.needs}
			t.moved, byTemplate[p.template] = j.Moved.Has(t.digest), t
		}
		on := &t.elsewhere
		switch {
		case p.phase == unbound:
			recent := p.created >= j.Since.Unix()
			if t.unbound = t.unbound || recent; recent && p.unschedulable {
				t.unschedulable = append(t.unschedulable, p)
			}
			continue
		case j.New.Has(p.Node):
			on, j.hasWitness = &t.onNew, j.hasWitness || (t.canWitness() && !p.hasEnded())
		case j.Untrusted.Has(p.Node):
			continue
		}
		switch {
		case !p.hasEnded() && j.ready.Has(p.Node):
			on.running = append(on.running, p)
		case p.hasEnded() && (p.phase == succeeded || p.changed >= j.RetriedAt.Unix()):
			if on.ended = append(on.ended, p); on == &t.onNew && j.isRecentEviction(p) {
				j.evictions[p.Node]++
			}
		}
	}
	return byTemplate
}

// judgeTemplate returns the worst finding about a template.
func (j *judge) judgeTemplate(t *evidence) finding {
	if t.job {
		return worse(j.judgeJob(t), j.judgePods(t))
	}
	return worse(j.judgePods(t), j.judgePlacement(t))
}
