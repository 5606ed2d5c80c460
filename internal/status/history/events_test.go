package history

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/fleettest"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestPausesAndExpedites(t *testing.T) {
	type annotations = map[string]string
	paused := func(reason string) annotations { return annotations{interlockv1.PausedAnnotation: reason} }
	expedited := func(until int, reason string) annotations {
		value := text.Time(at(until).Time)
		return annotations{interlockv1.ExpediteUntilAnnotation: value, interlockv1.ExpediteReasonAnnotation: value + " " + reason}
	}
	// The Cluster is seen with each of these in turn, a minute apart.
	for want, seen := range map[string][]annotations{
		"":                                      {nil, nil, {interlockv1.ExpediteUntilAnnotation: "soon"}},
		"Paused INC-7, Unpaused":                {paused("INC-7"), paused("INC-7"), nil, nil},
		"Paused, Unpaused, Paused":              {paused(""), nil, paused("")},
		"Paused INC-7, Paused INC-8":            {paused("INC-7"), paused("INC-8")},
		"Expedited CVE-1":                       {expedited(90, "CVE-1"), expedited(90, "CVE-1"), expedited(90, "CVE-1"), nil},
		"Expedited CVE-1, Unexpedited":          {expedited(900, "CVE-1"), nil, nil},
		"Expedited CVE-1, Expedited CVE-1":      {expedited(900, "CVE-1"), expedited(1800, "CVE-1")},
		"Expedited a, Unexpedited, Expedited a": {expedited(900, "a"), nil, expedited(900, "a")},
	} {
		var events []interlockv1.HistoryEvent
		for i, annotations := range seen {
			events = AddEvents(events, OfCluster(&clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}}, at(60*i).Time), 10)
		}
		var got []string
		for _, event := range events {
			got = append(got, strings.TrimSpace(event.What+" "+event.Reason))
		}
		NewWithT(t).Expect(strings.Join(got, ", ")).To(Equal(want))
	}
}

func TestRolloutsBeginAndEnd(t *testing.T) {
	template := func(name string) interlockv1.HistoryTemplate {
		return interlockv1.HistoryTemplate{Infrastructure: name}
	}
	replacing := func(from, to string) Rollout { return Rollout{From: template(from), To: template(to), Replacing: true} }
	soaking := func(to string) Rollout { return Rollout{To: template(to)} }
	complete := func(to string) Rollout { return Rollout{To: template(to), Complete: true} }
	renamed := replacing("a", "b")
	renamed.To.Release = "r2"
	for name, tc := range map[string]struct {
		seen []Rollout
		want string
	}{
		"a pool that is created or scaled": {[]Rollout{soaking("a"), complete("a"), soaking("a"), complete("a")}, ""},
		"a rollout":                        {[]Rollout{replacing("a", "b"), replacing("a", "b"), soaking("b"), complete("b"), complete("b")}, "Started a b, Finished a b 180"},
		"a new release name in it":         {[]Rollout{replacing("a", "b"), renamed}, "Started a b"},
		"a rollback":                       {[]Rollout{replacing("a", "b"), replacing("b", "a"), complete("a")}, "Started a b, Started b a, Finished b a 60"},
		"a rollback that is over at once":  {[]Rollout{replacing("a", "b"), complete("a")}, "Started a b, Started b a, Finished b a 0"},
		"the same template again":          {[]Rollout{replacing("a", "a"), complete("a"), replacing("a", "a")}, "Started a a, Finished a a 60, Started a a"},
		"a control plane's second":         {[]Rollout{replacing("", "b"), complete("b"), replacing("", "c")}, "Started  b, Finished  b 60, Started b c"},
	} {
		var events []interlockv1.HistoryEvent
		for i, rollout := range tc.seen {
			events = AddEvents(events, RolloutEvents(events, []Rollout{rollout}, at(60*i).Time), 10)
		}
		var got []string
		for _, e := range events {
			line := fmt.Sprint(strings.TrimPrefix(e.What, "Rollout"), " ", e.From.Infrastructure, " ", e.To.Infrastructure)
			if e.What == interlockv1.HistoryRolloutFinished {
				line += fmt.Sprint(" ", e.Seconds)
			}
			got = append(got, line)
		}
		g := NewWithT(t)
		g.Expect(strings.Join(got, ", ")).To(Equal(tc.want), name)
		g.Expect(AnyUnderWay(events, tc.seen[:1])).To(Equal(len(got) > 0 && strings.HasPrefix(got[len(got)-1], "Started")), name)
	}
}

func TestWhichPoolsAreReplacingMachines(t *testing.T) {
	expired := fleettest.Recording(record.Machine{Renewal: interlockv1.CauseExpiry})
	rollouts := func(governed bool, m clusterv1.Machine) []Rollout {
		objects := fleettest.Rollout(1, 1, m)
		if governed {
			objects.Policies = policy.NewSet([]interlockv1.LifecyclePolicy{{ObjectMeta: metav1.ObjectMeta{Name: "all"}}})
		}
		return Rollouts(fleet.New(objects), nil, fleettest.Noon)
	}
	g := NewWithT(t)
	g.Expect(rollouts(true, fleettest.Machine("a", "v1"))).To(ConsistOf(Rollout{
		Pool: interlockv1.PoolReference(fleettest.Workers), Replacing: true,
		From: interlockv1.HistoryTemplate{MachineSet: "v1", Version: "v1"}, To: interlockv1.HistoryTemplate{Version: "v2"},
	}))
	g.Expect(rollouts(true, fleettest.Machine("a", "v2", fleettest.Deleted, expired))).To(ConsistOf(HaveField("Replacing", false)))
	g.Expect(rollouts(false, fleettest.Machine("a", "v1"))).To(BeEmpty())
}

func TestAnEntryNamesItsTemplates(t *testing.T) {
	g, workers, set := NewWithT(t), interlockv1.PoolReference(fleettest.Workers), &fleettest.Rollout(1, 1).Sets[0]
	from, to := interlockv1.HistoryTemplate{MachineSet: "v1", Version: "v1"}, interlockv1.HistoryTemplate{Version: "v2"}
	events := []interlockv1.HistoryEvent{{What: interlockv1.HistoryRolloutStarted, Pool: workers, From: from, To: to}}
	bare := interlockv1.HistoryEntry{Cause: "Rollout", Pool: interlockv1.PoolReference{Kind: "MachineSet", Name: "v1"}, From: interlockv1.HistoryTemplate{MachineSet: "v1"}}
	whole := interlockv1.HistoryEntry{Cause: "Rollout", Pool: workers, From: from, To: to}
	g.Expect(WithTemplates(bare, set, events)).To(Equal(whole))
	g.Expect(WithTemplates(bare, nil, events)).To(Equal(whole), "its MachineSet is gone")
	g.Expect(Add([]interlockv1.HistoryEntry{whole}, []interlockv1.HistoryEntry{bare}, 10)).To(ConsistOf(whole), "it is gone by the second entry")
	bare.Cause = "ScaleDown"
	g.Expect(WithTemplates(bare, set, events).To).To(BeZero())
}

func TestEventsStayWithinTheirBounds(t *testing.T) {
	g := NewWithT(t)
	var events []interlockv1.HistoryEvent
	for i := range 300 {
		events = AddEvents(events, []interlockv1.HistoryEvent{{At: at(i), What: interlockv1.HistoryRolloutHalted, Message: strings.Repeat("x", 1<<20)}}, 500)
	}
	encoded, err := json.Marshal(events)
	g.Expect(len(encoded), err).To(BeNumerically("~", MaxEventBytes-1000, 1000))
	g.Expect(AddEvents(events, nil, 3)).To(HaveExactElements(HaveField("At", at(297)), HaveField("At", at(298)), HaveField("At", at(299))))
}
