package podhealth

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/podstatus/kubelettest"
)

// This file plays a canary's first step in made-up clusters, with the model of the kubelet. docs/internals/mechanisms.md
// describes the noise and has the figures, which `make test-noise` prints.

const (
	// A reading is taken every 10 seconds of the drain, the default soak, and the wait for a good reading after it.
	interval, soak, longest = 10 * time.Second, 5 * time.Minute, 20 * time.Minute
	failuresToHalt          = 3
	forever                 = 1000 * time.Hour
	// Kubernetes notices a dead kubelet after this long, and evicts its pods so much later.
	noticedAfter, evictedAfter = 50 * time.Second, 5 * time.Minute
)

// drainedAt is when the first drain began. The times below count from there.
var drainedAt = now

// life is one pod's. It is on the Node "new", "next" or "old", or on none.
type life struct {
	kubelettest.Life
	workload, node   string
	created, deleted time.Duration
	job, needsSSD    bool
}

// at returns the pod as the watch has it.
func (l life) at(t time.Duration) *Pod {
	if t < l.created {
		return &Pod{}
	}
	pod := podOn(l.node, revision(l.workload))
	pod.CreationTimestamp.Time = drainedAt.Add(l.created)
	if pod.Status = l.StatusAt(pod.CreationTimestamp.Time, t-l.created); l.node == "" {
		unschedulable(pod)
	}
	if l.job {
		ofJob(l.workload)(pod)
	}
	if l.needsSSD {
		pod.Spec.NodeSelector = ssd
	}
	if t >= l.deleted {
		pod.DeletionTimestamp = &pod.CreationTimestamp
	}
	return new(Observe(pod))
}

// nextChange is the earliest time at which the pod can differ from what it is now. Most need not be made again.
func (l life) nextChange(p *Pod, t time.Duration) time.Duration {
	switch {
	case t < l.created:
		return l.created
	case p.hasEnded():
		return forever
	case !p.ready, l.Crashes > 1 && t >= l.created+l.CrashesFrom:
		return t
	}
	next := l.deleted
	for _, age := range []time.Duration{l.CrashesFrom + l.Runs, l.UnreadyFrom, l.EvictedAt, l.EndsAt} {
		if l.created+age > t {
			next = min(next, l.created+age)
		}
	}
	return next
}

// world is a cluster in its canary's first step.
type world struct {
	random *rand.Rand
	lives  []life
	moved  sets.Set[string]
	// diesAt has the new Nodes that die.
	diesAt map[string]time.Duration
	// lostLabel is set if new Nodes lack the label that some pods select.
	lostLabel bool
}

func (w *world) between(a, b time.Duration) time.Duration {
	return a + time.Duration(w.random.Int64N(int64(b-a)))
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// newWorld has 20 workloads, each with one pod that the drain has moved to the new Node, and up to five elsewhere.
// The first life is that pod of a workload that has no fault, for a bad image to strike.
func newWorld(random *rand.Rand, sickPods float64) *world {
	w := &world{random: random, moved: sets.New[string](), diesAt: map[string]time.Duration{}}
	for i := range 20 {
		base := life{workload: fmt.Sprint("w", i), node: "old", created: -24 * time.Hour, deleted: forever}
		if base.StartTakes = w.between(time.Second, 30*time.Second); w.oneIn(20) {
			base.StartTakes = w.between(time.Minute, 4*time.Minute)
		}
		switch {
		case i == 0:
			w.addReplicas(base, func(l *life) {
				if l.node == "old" {
					w.addPodNoise(l, sickPods)
				}
			})
		case w.oneIn(20):
			base.created, base.Crashes, base.Runs = -20*time.Minute, kubelettest.Always, time.Second
			w.addReplicas(base, func(*life) {})
			continue
		case w.oneIn(20):
			w.addJob(base.workload, kubelettest.Always, false)
			continue
		case w.oneIn(20):
			w.addJob(base.workload, 1+random.IntN(2), true)
			continue
		case w.oneIn(20):
			w.addOutage(base)
		default:
			if w.oneIn(10) {
				w.addRevision(base)
			}
			w.addReplicas(base, func(l *life) { w.addPodNoise(l, sickPods) })
		}
		w.moved.Insert(Template{Kind: web.Kind, Namespace: web.Namespace, Name: web.Name, Revision: base.workload}.Digest())
	}
	return w
}

// addReplicas adds the moved pod first, and lets change have its way with each.
func (w *world) addReplicas(base life, change func(*life)) {
	for i := range 1 + w.random.IntN(6) {
		l := base
		if i == 0 {
			l.node, l.created = "new", 0
		}
		change(&l)
		w.lives = append(w.lives, l)
	}
}

// addPodNoise is what befalls single pods, whatever the image.
func (w *world) addPodNoise(l *life, sickPods float64) {
	age := max(l.created, 0) + w.between(0, soak) - l.created
	switch {
	case w.random.Float64() < sickPods:
		l.Crashes, l.CrashesFrom, l.Runs = kubelettest.Always, age, time.Second
	case w.oneIn(20):
		l.Crashes, l.CrashesFrom, l.Runs = 1, age, time.Second
	case l.node == "new" && w.oneIn(50):
		// It crashes until what it needs is there.
		l.Crashes, l.Runs = 2, time.Second
	case l.node == "new" && w.oneIn(50):
		// It waits for an autoscaler.
		pending := *l
		pending.node, pending.deleted = "", w.between(time.Minute, 4*time.Minute)
		w.lives, l.created = append(w.lives, pending), pending.deleted
	case l.node == "new" && w.oneIn(100):
		// The kubelet turns a few away, while it still counts a pod that has gone.
		for range 1 + w.random.IntN(5) {
			rejected := *l
			rejected.Rejected = "OutOfcpu"
			w.lives, l.created = append(w.lives, rejected), l.created+time.Second
		}
		l.node = []string{"new", "old"}[w.random.IntN(2)]
	}
}

// addOutage has something that a workload needs break, for all its pods at once. It has at least one elsewhere.
func (w *world) addOutage(base life) {
	begins := w.between(0, soak)
	strike := func(l *life) {
		if w.oneIn(2) {
			l.Crashes, l.CrashesFrom, l.Runs = kubelettest.Always, begins-l.created, time.Second
		} else {
			l.Unready, l.UnreadyFrom = true, begins-l.created
		}
	}
	w.addReplicas(base, strike)
	strike(&base)
	w.lives = append(w.lives, base)
}

// addRevision has a workload roll meanwhile. One new revision in three is broken, in any of the ways that an image can break one.
func (w *world) addRevision(base life) {
	base.workload, base.node, base.created = base.workload+"next", "new", w.between(0, soak)
	if w.oneIn(3) {
		base.Life = []kubelettest.Life{{Crashes: kubelettest.Always}, {Unready: true}, {Unstartable: true}, {NoSandbox: true}, {Rejected: "SysctlForbidden"}}[w.random.IntN(5)]
	}
	w.lives = append(w.lives, base)
}

// addJob adds a Job whose pods fail so many times on the new Node, with the Job controller's back-off, and then succeed.
func (w *world) addJob(name string, failures int, succeededBefore bool) {
	run := life{workload: name, node: "old", created: -time.Hour, deleted: forever, job: true, Life: kubelettest.Life{EndsAt: w.between(time.Second, 20*time.Second)}}
	if succeededBefore {
		w.lives = append(w.lives, run)
	}
	run.node, run.created = "new", w.between(0, time.Minute)
	for n := 0; n <= min(failures, 6); n++ {
		if run.ExitCode = 1; n == failures {
			run.ExitCode = 0
		}
		w.lives = append(w.lives, run)
		run.created += run.EndsAt + 10*time.Second<<n
	}
}

// evict has the kubelet evict a pod, and returns its successor on that Node.
func (w *world) evict(i int, after time.Duration, to string) int {
	successor := w.lives[i]
	w.lives[i].EvictedAt = after
	successor.node, successor.created = to, successor.created+after
	w.lives = append(w.lives, successor)
	return len(w.lives) - 1
}

// kill has a Node die, and returns when its pods start again on another.
func (w *world) kill(node string, at time.Duration, to string) time.Duration {
	w.diesAt[node] = at
	moved := at + noticedAfter + evictedAfter
	for i, l := range w.lives {
		if l.node == node && !l.job && l.created < at {
			w.lives[i].deleted, l.node, l.created = moved, to, moved
			w.lives = append(w.lives, l)
		}
	}
	return moved
}

// addNodeNoise is what befalls a new Node, whatever its image.
func (w *world) addNodeNoise() {
	switch {
	case w.oneIn(50):
		w.kill("new", w.between(0, soak), "next")
	case w.oneIn(20):
		if i := 1 + w.random.IntN(len(w.lives)-1); w.lives[i].Life == (kubelettest.Life{StartTakes: w.lives[i].StartTakes}) && w.lives[i].node != "" {
			w.evict(i, max(w.lives[i].created, 0)+w.between(time.Second, soak)-w.lives[i].created, "old")
		}
	}
}

func (w *world) nodesAt(t time.Duration) []*corev1.Node {
	nodes := []*corev1.Node{nodeNamed("old"), nodeNamed("new"), nodeNamed("next")}
	for _, node := range nodes {
		if at, dies := w.diesAt[node.Name]; dies && t >= at+noticedAfter {
			goesDown(node, drainedAt.Add(at+noticedAfter))
		}
		if w.lostLabel && node.Name != "old" {
			node.Labels = nil
		}
	}
	return nodes
}

// halts reports whether the step ends in a halt, rather than in a good reading after its soak.
func (w *world) halts() bool {
	fresh := sets.New("new", "next")
	scope := Scope{Since: drainedAt, New: fresh, Watched: fresh, Untrusted: fresh, Old: sets.New("old"), Moved: w.moved}
	failures, soaked, pods, changes := 0, time.Duration(0), make([]*Pod, len(w.lives)), make([]time.Duration, len(w.lives))
	for t := time.Duration(0); t < longest; t += interval {
		for i, l := range w.lives {
			if t >= changes[i] {
				pods[i] = l.at(t)
				changes[i] = l.nextChange(pods[i], t)
			}
		}
		scope.Now, scope.Nodes = drainedAt.Add(t), w.nodesAt(t)
		verdict := Judge(pods, scope)
		scope.Deaths = verdict.Deaths
		if verdict.Result == interlockv1.CheckFailed {
			failures++
		}
		if verdict.Result == interlockv1.CheckFailed || verdict.LostPods {
			soaked = 0
		}
		if failures == failuresToHalt || (soaked >= soak && verdict.Result == interlockv1.CheckPassed) {
			return failures == failuresToHalt
		}
		if verdict.Result == interlockv1.CheckPassed {
			soaked += interval
		}
	}
	return false
}

// The figures in docs/internals/mechanisms.md are of 1,000, which `make test-noise` plays.
var rollouts = flag.Int("rollouts", 100, "how many rollouts TestNoise plays for each row")

func TestNoise(t *testing.T) {
	t.Parallel()
	fares := func(how kubelettest.Life) func(*world) {
		return func(w *world) { w.lives[0].Life = how }
	}
	crashesAfter := func(a, b time.Duration) func(*world) {
		return func(w *world) { w.lives[0].Crashes, w.lives[0].Runs = kubelettest.Always, w.between(a, b) }
	}
	for i, tc := range []struct {
		name     string
		sickPods float64
		// bad is nil for a good image.
		bad func(*world)
		// atMost bounds the wrong verdicts in 1,000 rollouts.
		atMost int
	}{
		{"good", 0, nil, 1},
		{"good, and one pod in 1,000 starts to loop by itself", 0.001, nil, 35},
		{"crashes at once", 0, fares(kubelettest.Life{Crashes: kubelettest.Always}), 5},
		{"crashes at once, and one pod in 1,000 starts to loop by itself", 0.001, fares(kubelettest.Life{Crashes: kubelettest.Always}), 5},
		{"is Ready for 2 s between crashes", 0, fares(kubelettest.Life{Crashes: kubelettest.Always, Runs: 2 * time.Second}), 5},
		{"crashes after 10 to 90 s", 0, crashesAfter(10*time.Second, 90*time.Second), 5},
		{"fails its probe", 0, fares(kubelettest.Life{Unready: true}), 5},
		{"cannot start", 0, fares(kubelettest.Life{Unstartable: true}), 5},
		{"gets no sandbox", 0, fares(kubelettest.Life{NoSandbox: true}), 5},
		{"is rejected", 0, fares(kubelettest.Life{Rejected: "SysctlForbidden"}), 5},
		{"is evicted", 0, func(w *world) {
			after := w.between(15*time.Second, 90*time.Second)
			w.evict(w.evict(0, after, "next"), after, "old")
		}, 5},
		{"fits no new Node", 0, func(w *world) {
			w.lostLabel, w.lives[0].node = true, []string{"", "old"}[w.random.IntN(2)]
			for i := range w.lives {
				w.lives[i].needsSSD = w.lives[i].workload == "w0"
			}
		}, 5},
		{"fails as a Job", 0, func(w *world) { w.addJob("report", kubelettest.Always, true) }, 5},
		{"kills its Node", 0, func(w *world) {
			after := w.between(15*time.Second, 3*time.Minute)
			w.kill("next", w.kill("new", after, "next")+after, "old")
		}, 5},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			wrong := 0
			for seed := range uint64(*rollouts) {
				w := newWorld(rand.New(rand.NewPCG(seed, uint64(i))), tc.sickPods) //nolint:gosec // It must be repeatable.
				if tc.bad != nil {
					tc.bad(w)
				}
				if len(w.diesAt) == 0 {
					w.addNodeNoise()
				}
				if w.halts() != (tc.bad != nil) {
					wrong++
				}
			}
			t.Logf("%s: wrong in %d of %d rollouts", tc.name, wrong, *rollouts)
			NewWithT(t).Expect(wrong).To(BeNumerically("<=", math.Ceil(float64(tc.atMost**rollouts)/1000)))
		})
	}
}
