package record_test

import (
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

func annotated(text string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Annotations: map[string]string{interlockv1.StateAnnotation: text}}
}

func sealed(data string) *metav1.ObjectMeta {
	return annotated(fmt.Sprintf(`{"v":1,"data":%s,"crc":%d}`, data, crc32.ChecksumIEEE([]byte(data))))
}

func heldForExclusion() record.Machine {
	return record.Machine{
		Policies: []string{"workers"},
		Deletion: &record.Deletion{Cause: interlockv1.CauseRollout, Outdated: true, OutcomeMessage: `<"ü">`},
		SetAside: &record.SetAside{Owner: record.Owner{Kind: "MachineDeployment", Name: "workers"}, ForExclusion: true, Outdated: true},
	}
}

func TestARecordComesBackAsWritten(t *testing.T) {
	g := NewWithT(t)
	object := &metav1.ObjectMeta{}
	g.Expect(record.Read[record.Machine](object)).To(BeZero())

	record.Write(object, heldForExclusion())
	g.Expect(record.Read[record.Machine](object)).To(Equal(heldForExclusion()))

	record.Write(object, record.Machine{})
	g.Expect(record.Has(object)).To(BeFalse())
}

// These texts are on users' objects. They must read for ever.
func TestFormatOneStillReads(t *testing.T) {
	g := NewWithT(t)
	at := metav1.NewTime(time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC).Local())

	g.Expect(record.Read[record.Machine](sealed(`{"policies":["p"],"added":["k"],"addedGate":true,"round":2,` +
		`"hooks":{"PreDrain/h":{"startedAt":"2026-01-02T03:04:05Z","result":"Succeeded"}},` +
		`"deletion":{"cause":"Rollout","outdated":true,"drainHook":true,"removed":["k"],"outcome":"Drained"},` +
		`"setAside":{"owner":{"kind":"MachineSet","name":"s"},"labels":{"a":"b"},"forExclusion":true,"cause":"Rollout","outdated":true},` +
		`"maintenance":{"requests":["m"],"startedAt":"2026-01-02T03:04:05Z"},"fromALaterRelease":1}`))).To(Equal(record.Machine{
		Policies: []string{"p"}, Added: []string{"k"}, AddedGate: true, Round: 2,
		Hooks:    map[string]record.HookRun{"PreDrain/h": {StartedAt: at, Result: record.HookSucceeded}},
		Deletion: &record.Deletion{Cause: "Rollout", Outdated: true, DrainHook: true, Removed: []string{"k"}, Outcome: "Drained"},
		SetAside: &record.SetAside{
			Owner: record.Owner{Kind: "MachineSet", Name: "s"}, Labels: map[string]string{"a": "b"}, ForExclusion: true, Cause: "Rollout", Outdated: true,
		},
		Maintenance: &record.Maintenance{Requests: []string{"m"}, StartedAt: at},
	}))
	g.Expect(record.Read[record.Node](sealed(`{"scope":{"machine":"m","nodeUID":"u","version":"v1.34.3","round":1},` +
		`"passedAt":"2026-01-02T03:04:05Z","adopted":true,"gates":["g"]}`))).To(Equal(record.Node{
		Scope: record.Scope{Machine: "m", NodeUID: "u", Version: "v1.34.3", Round: 1}, PassedAt: at, Adopted: true, Gates: []string{"g"},
	}))
	g.Expect(record.Read[record.Cluster](sealed(`{"hadPassedNode":true,"admissionPolicyFor":["p"],` +
		`"remediations":{"MachineSet s":{"revision":"r","count":2,"machine":"m","at":"2026-01-02T03:04:05Z"}}}`))).To(Equal(record.Cluster{
		HadPassedNode: true, AdmissionPolicyFor: []string{"p"},
		Remediations: map[string]record.Streak{"MachineSet s": {Revision: "r", Count: 2, Machine: "m", At: at}},
	}))
}

func TestWhatIsNotARecordIsDamaged(t *testing.T) {
	for _, text := range []string{"", "null", "{}", "[]", `{"v":1}`, `{"v":0,"data":{},"crc":2745614147}`, `{"v":1,"data":{},"crc":1}`} {
		stored, err := record.Read[record.Machine](annotated(text))
		NewWithT(t).Expect(err).To(MatchError(record.ErrDamaged), text)
		NewWithT(t).Expect(stored).To(BeZero(), text)
	}
}

// A splice anywhere in a record either leaves its meaning alone or is reported. It never reads as other progress.
func FuzzDamageIsNoticed(f *testing.F) {
	object := &metav1.ObjectMeta{}
	record.Write(object, heldForExclusion())
	intact := object.Annotations[interlockv1.StateAnnotation]
	for at := range intact {
		f.Add(uint(at), uint(1), "")
		f.Add(uint(at), uint(4), "null")
	}
	f.Fuzz(func(t *testing.T, at, cut uint, insert string) {
		start := int(at % uint(len(intact)))
		end := start + int(min(cut, uint(len(intact)-start)))
		damaged := annotated(intact[:start] + insert + intact[end:])
		if stored, err := record.Read[record.Machine](damaged); err != nil {
			NewWithT(t).Expect(err).To(Or(MatchError(record.ErrDamaged), MatchError(record.ErrTooNew)))
			NewWithT(t).Expect(stored).To(BeZero())
		} else {
			NewWithT(t).Expect(stored).To(Equal(heldForExclusion()))
		}
	})
}

func TestALaterFormatIsNeverOverwritten(t *testing.T) {
	for _, text := range []string{`{"v":2,"data":{},"crc":1}`, `{"v":10,"crc":"of another type"}`, `{ "data": [], "v": 2 }`} {
		g, object := NewWithT(t), annotated(text)
		_, err := record.Read[record.Machine](object)
		g.Expect(err).To(MatchError(record.ErrTooNew), text)
		record.Write(object, record.Machine{Round: 1})
		record.Write(object, record.Machine{})
		g.Expect(object).To(Equal(annotated(text)))
	}
}
