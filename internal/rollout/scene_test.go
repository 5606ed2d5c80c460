package rollout

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/stage"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout/podhealth"
)

var noon = time.Date(2026, time.March, 6, 12, 0, 0, 0, time.UTC)

// scene is a fleet. Acts are about its Cluster "prod", unless they are within in.
type scene struct {
	t        *testing.T
	now      time.Time
	clusters []*site
	*site
	// blind is why no wave can be seen.
	blind error
	// announced has the reason of each event so far.
	announced []string
}

// site is one Cluster, with what its checks say and its last Outcome.
type site struct {
	Cluster
	Outcome
	pool    *Pool
	results map[string]interlockv1.CheckResult
	// takenAt is when the readings were taken, if that is not now.
	takenAt   time.Time
	podsKnown bool
	lacksRoom bool
	witness   podhealth.Witness
	// dead are the Nodes that the workloads check has just found dead, with pods on them.
	dead   []string
	trials []Trial
	born   int
}

type act func(*scene)

func all(acts ...act) act {
	return func(s *scene) {
		for _, act := range acts {
			act(s)
		}
	}
}

// in makes the Cluster if need be, with a pool of four Machines of the set and release v1. Its label ring is its name's start.
func in(name string, acts ...act) act {
	return func(s *scene) {
		before := s.site
		at := slices.IndexFunc(s.clusters, func(c *site) bool { return c.Name == name })
		if at < 0 {
			s.site = &site{results: map[string]interlockv1.CheckResult{}, podsKnown: true, witness: podhealth.Witnessed}
			s.Name, s.Labels = name, map[string]string{"ring": name[:3]}
			s.clusters = append(s.clusters, s.site)
			addPool("workers")(s)
		} else {
			s.site = s.clusters[at]
		}
		all(acts...)(s)
		s.site = cmp.Or(before, s.site)
	}
}

// addPool makes the pool that the acts after it are about.
func addPool(name string) act {
	return func(s *scene) {
		pool := Pool{Owner: record.Owner{Kind: "MachineDeployment", Name: name}, Revision: "v1", Change: interlockv1.Change{Release: "v1", Version: "1.34"}, Desired: 4, Governed: true}
		if s.pool != nil {
			pool.Rules = s.pool.Rules
		}
		s.Pools = append(s.Pools, pool)
		s.pool = &s.Pools[len(s.Pools)-1]
		all(surges, surges, surges, surges)(s)
	}
}

func onPool(i int) act { return func(s *scene) { s.pool = &s.Pools[i] } }

// looks is one reconcile. The record goes through MachineRollouts and their JSON, as it does on its way to the API server.
func looks(s *scene) {
	failsToRemoveRequests(s)
	s.Cluster.Record, s.Promote, s.Retry = WithoutRequests(s.Cluster.Record), nil, nil
}

// failsToRemoveRequests is a reconcile that ends before it has taken the annotations of promote and retry off the Cluster.
func failsToRemoveRequests(s *scene) {
	s.Now, s.Checks, s.Directory, s.trials = s.now, s.site, s, nil
	owner := &clusterv1.Cluster{}
	given, _ := json.Marshal(s.Cluster.Record.Objects(owner))
	s.Outcome = Advance(s.Cluster)
	for _, event := range s.Events {
		s.announced = append(s.announced, event.Reason)
	}
	g := NewWithT(s.t)
	g.Expect(json.Marshal(s.Cluster.Record.Objects(owner))).To(Equal(given), "Advance has changed its input")
	stored, _ := json.Marshal(s.Record.Objects(owner))
	var objects []interlockv1.MachineRollout
	g.Expect(json.Unmarshal(stored, &objects)).To(Succeed())
	s.Cluster.Record, s.Cluster.Soaks = record.ReadRollouts(owner, objects), s.Outcome.Soaks
}

func after(d time.Duration) act { return func(s *scene) { s.now = s.now.Add(d) } }

// watched lets time pass with a look at each Interval.
func watched(d time.Duration) act {
	return func(s *scene) {
		for end := s.now.Add(d); s.now.Before(end); looks(s) {
			after(min(Interval, end.Sub(s.now)))(s)
		}
	}
}

// restarts is a new manager, which has only the record.
func restarts(s *scene) { s.Cluster.Soaks = nil }

func (s *site) Read(trial Trial) Reading {
	s.trials = append(s.trials, trial)
	at := cmp.Or(s.takenAt, s.Now)
	reading := Reading{Result: cmp.Or(s.results[trial.Check.Name], interlockv1.CheckPassed), Message: "it says so", At: at, FreshUntil: at.Add(2 * Interval), NextAt: at.Add(Interval)}
	if trial.Check.Workloads != nil {
		reading.Deaths, reading.LostPods = &interlockv1.NodeDeaths{Died: slices.Concat(trial.Deaths.Died, s.dead), Down: slices.Concat(trial.Deaths.Down, s.dead)}, len(s.dead) > 0
		s.dead, reading.LacksRoom = nil, s.lacksRoom
	}
	if trial.Check.Workloads != nil && reading.Result != interlockv1.CheckPassed {
		if reading.Culprits = []string{"web"}; slices.Contains(trial.Overruled, "web") {
			reading.Result = interlockv1.CheckOverruled
		}
	}
	return reading
}

func (s *site) ReadyOn(node string) ([]string, Hold, bool) {
	return []string{"on " + node}, Hold{Reason: interlockv1.WorkloadUnreachableReason}, s.podsKnown
}

func (s *site) Witness(Trial) podhealth.Witness { return s.witness }

func (s *scene) SoaksAfter(peer Peer) (soaks []time.Duration) {
	for _, c := range s.clusters {
		for _, wave := range c.pool.Rules.Waves {
			if wave.Clusters.Matches(labels.Set(peer.Labels)) {
				soaks = append(soaks, wave.Soak)
			}
		}
	}
	return soaks
}

func (s *scene) Selected(wave policy.Wave) (peers []Peer, _ error) {
	for _, c := range s.clusters {
		if wave.Clusters.Matches(labels.Set(c.Labels)) {
			peers = append(peers, c.Peer)
		}
	}
	return peers, s.blind
}

func (s *scene) WavesOf(peer Peer) []policy.Wave {
	return s.clusters[slices.IndexFunc(s.clusters, func(c *site) bool { return c.Name == peer.Name })].pool.Rules.Waves
}

func (s *scene) Neighbours(Peer) []Peer {
	peers, _ := s.Selected(policy.Wave{Clusters: labels.Everything()})
	return peers
}

// The rules.

func stepOf(replaced string, soak time.Duration, pause bool) interlockv1.CanaryStep {
	return interlockv1.CanaryStep{Replaced: intstr.Parse(replaced), SoakSeconds: int32(soak.Seconds()), Pause: pause}
}

func canary(steps ...interlockv1.CanaryStep) act {
	return func(s *scene) {
		s.pool.Rules.Steps = steps
		s.pool.Rules.Checks = []interlockv1.CanaryCheck{{Name: "apps", Workloads: &interlockv1.WorkloadsCheck{}}, {Name: "errors", PromQL: &interlockv1.PromQLCheck{}}}
	}
}

func follows(ring string, soak time.Duration) act {
	return func(s *scene) {
		s.pool.Rules.Waves = append(s.pool.Rules.Waves, policy.Wave{Policy: "after-" + ring, Clusters: labels.SelectorFromSet(labels.Set{"ring": ring}), Soak: soak})
	}
}

func limitedTo(n int) act {
	return func(s *scene) { s.pool.Rules.ClusterLimits = []policy.ClusterLimit{{Policy: "fleet", Limit: n}} }
}

// What Cluster API, the Machines and people do.

// ships has a look before the change, and one after it.
func ships(revision, release string) act { return all(looks, edits(revision, release), looks) }

func edits(revision, release string) act {
	return func(s *scene) {
		s.pool.Revision, s.pool.Change.Release = revision, release
		for i := range s.pool.Machines {
			m := &s.pool.Machines[i]
			m.Outdated = m.Set != revision || (m.Outdated && m.Stage.Deleting())
		}
	}
}

// surges adds a Machine that has passed. They are named m1, m2 and so on.
func surges(s *scene) {
	s.born++
	name := fmt.Sprint("m", s.born)
	s.pool.Machines = append(s.pool.Machines, Machine{Name: name, Node: name, Set: s.pool.Revision, Version: s.pool.Change.Version, Created: metav1.NewTime(s.now), AvailableAt: metav1.NewTime(s.now), Passed: true, Works: true})
}

func with(name string, change func(*Machine)) act {
	return func(s *scene) {
		change(&s.pool.Machines[slices.IndexFunc(s.pool.Machines, func(m Machine) bool { return m.Name == name })])
	}
}

func at(name string, st stage.Stage) act { return with(name, func(m *Machine) { m.Stage = st }) }

func gone(name string) act {
	return func(s *scene) {
		s.pool.Machines = slices.DeleteFunc(s.pool.Machines, func(m Machine) bool { return m.Name == name })
	}
}

func drains(name string) act { return all(surges, at(name, stage.Leaving), looks) }

func replaces(names ...string) act {
	return func(s *scene) {
		for _, name := range names {
			all(drains(name), gone(name), looks)(s)
		}
	}
}

// rolls replaces all that is outdated.
func rolls(s *scene) {
	for _, m := range slices.Clone(s.pool.Machines) {
		if m.Outdated {
			replaces(m.Name)(s)
		}
	}
}

func says(check string, result interlockv1.CheckResult) act {
	return func(s *scene) { s.results[check] = result }
}

func halts(check string) act {
	return all(says(check, interlockv1.CheckFailed), looks, after(Interval), looks, after(Interval), looks)
}

func promoted(pools string) act { return func(s *scene) { s.Promote = ParseRequest(pools) } }
func retried(s *scene)          { s.Retry = ParseRequest("") }
func expedited(s *scene)        { s.Expedited = true }
func isPaused(s *scene)         { s.Paused = true }
func cannotSee(s *scene)        { s.blind = errors.New("it is a shard") }

// story is one row of a table: what happens before the last look, and what must be so after it.
type story struct {
	act  act
	want []types.GomegaMatcher
}

func when(acts ...act) story { return story{act: all(acts...)} }

func (st story) expect(want ...types.GomegaMatcher) story { return story{st.act, want} }

func tell(t *testing.T, stories map[string]story) {
	for name, st := range stories {
		t.Run(name, func(t *testing.T) {
			s := &scene{t: t, now: noon}
			all(in("prod"), st.act, looks)(s)
			for _, want := range st.want {
				NewWithT(t).Expect(s).To(want)
			}
		})
	}
}

func of[T any](part func(*scene) T, want any) types.GomegaMatcher {
	matcher, isMatcher := want.(types.GomegaMatcher)
	if !isMatcher {
		matcher = Equal(want)
	}
	return WithTransform(part, matcher)
}

// hold is what the planner would hold a Machine for, after so many more turns.
func (s *scene) hold(name string, turns int) string {
	pace, v := s.Paces[s.pool.Owner], s.Verdicts[name]
	hold := pace.Holds(v, turns, s.now)
	if hold.Reason == "" && !v.SkipsPacing {
		hold = pace.ClusterLimit
	}
	return hold.Reason + ": " + hold.Message
}

func holds(name, reason, part string) types.GomegaMatcher {
	return of(func(s *scene) string { return s.hold(name, 0) }, And(HavePrefix(reason+": "), ContainSubstring(part)))
}

func lets(name string) types.GomegaMatcher { return holds(name, "", "") }

// allows matches by how many more turns may be given, up to 9.
func allows(n int) types.GomegaMatcher {
	return of(func(s *scene) (turns int) {
		for turns < 9 && s.hold("unknown", turns) == ": " {
			turns++
		}
		return turns
	}, n)
}

func verdict(name, field string, want any) types.GomegaMatcher {
	return of(func(s *scene) Verdict { return s.Verdicts[name] }, HaveField(field, want))
}

func closes(names ...string) types.GomegaMatcher {
	return of(func(s *scene) (closed []string) {
		for name, v := range s.Verdicts {
			if v.TaintValue != "" {
				closed = append(closed, name)
			}
		}
		return closed
	}, ConsistOf(names))
}

func onRecord(field string, want any) types.GomegaMatcher {
	return of(func(s *scene) interlockv1.PoolRollout { return s.Record.Pools[s.pool.Owner] }, HaveField(field, want))
}

func stalled(want bool) types.GomegaMatcher {
	return of(func(s *scene) bool { return s.Record.Pools[s.pool.Owner].Wait.IsStalled(s.now) }, want)
}

func wakesIn(d time.Duration) types.GomegaMatcher {
	return of(func(s *scene) time.Duration { return s.RecheckAt.Sub(s.now) }, d)
}

var (
	finished, unfinished = onRecord("Finished", true), onRecord("Finished", false)
	sleeps               = of(func(s *scene) time.Time { return s.RecheckAt }, BeZero())
	readsNothing         = of(func(s *scene) []Trial { return s.trials }, BeEmpty())
)
