package hook

import (
	"io"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/record"
)

type received struct {
	Method, Body string
	Header       http.Header
}

// sending has a receiver that answers with the code, and a Secret with a key for the body.
func sending(t *testing.T, method, body string, code int) (*rig, chan received) {
	requests := make(chan received, 10)
	r := httpRig(t, func(w http.ResponseWriter, request *http.Request) {
		text, _ := io.ReadAll(request.Body)
		requests <- received{request.Method, string(text), request.Header}
		w.WriteHeader(code)
	})
	spec := r.Hook.Spec.HTTP
	spec.Method, spec.Body, spec.SecretName = method, body, "pager"
	r.Expect(r.management.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "pager"}, Data: map[string][]byte{"body.key": []byte("hunter2\n")},
	})).To(Succeed())
	return r, requests
}

func TestABodyIsSentAsJSON(t *testing.T) {
	for body, want := range map[string]string{
		`{"node": node.metadata.name, "n": 1, "ok": true, "none": null, "list": [1.5, "a"]}`: `{"node":"n1","n":1,"ok":true,"none":null,"list":[1.5,"a"]}`,
		`{"text": machine.metadata.annotations.note + "!"} // a comment`:                     `{"text":"\", \"admin\": true\n!"}`,
		`{"until": now + duration("2h"), "why": facts.cause, "at": facts.addresses}`:         `{"until":"2026-03-01T14:00:00Z","why":"Manual","at":[{"type":"InternalIP","address":"192.0.2.7"}]}`,
		`[secret.key, machine.spec.failureDomain]`:                                           `["hunter2",""]`,
	} {
		r, requests := sending(t, "put", body, http.StatusOK)
		r.Machine.Annotations["note"] = `", "admin": true` + "\n"
		r.Expect(r.call()).To(done(record.HookSucceeded), body)
		r.Expect(<-requests).To(And(HaveField("Method", "PUT"), HaveField("Body", MatchJSON(want)), HaveField("Header", Not(HaveKey("Body.key")))))
	}
}

func TestABodyThatCannotBeMadeFailsAndSendsNothing(t *testing.T) {
	for body, want := range map[string]string{
		`node.metadata.labels.rack`:            "spec.http.body: no such key: rack",
		`{1: 2}`:                               "does not fit JSON",
		`lists.range(9000).map(i, facts.text)`: "may have 262144",
		`node.metadata.labels[secret.key]`:     "could quote the Secret",
	} {
		r, requests := sending(t, "", body, http.StatusOK)
		r.Expect(r.settle()).To(And(held(failed, want), HaveField("Message", Not(ContainSubstring("hunter2")))), body)
		r.Expect(requests).To(BeEmpty())
	}
}

func TestABodyWaitsForANodeThatCannotBeRead(t *testing.T) {
	r, requests := sending(t, "", `[node.metadata.name, node.metadata.labels]`, http.StatusOK)
	r.Node, r.Machine.Status.NodeRef.Name = nil, "n1"
	r.Expect(r.settle()).To(held(running, "the Node cannot be read"))
	r.NodeDead = true
	r.Expect(r.call()).To(done(record.HookSucceeded))
	r.Expect((<-requests).Body).To(MatchJSON(`["n1", {}]`))
}

func TestAGetHasNoBody(t *testing.T) {
	r, requests := sending(t, "GET", "", http.StatusOK)
	r.call()
	r.Expect(<-requests).To(And(HaveField("Method", "GET"), HaveField("Body", ""), HaveField("Header", Not(HaveKey("Content-Type")))))
}

func TestSuccessCodes(t *testing.T) {
	for code, want := range map[int]record.HookResult{202: record.HookSucceeded, 404: record.HookSucceeded, 200: record.HookFailed, 400: record.HookFailed, 503: ""} {
		r, _ := sending(t, "", "", code)
		r.Hook.Spec.HTTP.SuccessCodes = []int32{202, 404}
		r.Expect(r.call().Run.Result).To(Equal(want), "status %d", code)
	}
	r, _ := sending(t, "", "", http.StatusAccepted)
	r.Expect(r.call()).To(held(running, "add 202 to spec.http.successCodes"))
}

func TestTheTimelineIsTheSameInEachRequest(t *testing.T) {
	r, requests := sending(t, "", "facts.timeline", http.StatusServiceUnavailable)
	ago := func(d time.Duration) metav1.Time { return metav1.NewTime(r.clock.Now().Add(-d)) }
	r.Phase, r.Timeline = interlockv1.PhasePostTerminate, []record.Step{{At: ago(time.Hour), Reason: "Draining"}, {At: ago(time.Minute), Reason: "Released"}}
	r.call()
	r.Timeline = append(r.Timeline, record.Step{At: ago(0), Reason: running, WaitsFor: r.Name})
	r.clock.Step(time.Second)
	r.call()
	r.Expect([]received{<-requests, <-requests}).To(HaveEach(HaveField("Body", MatchJSON(
		`[{"step":"Draining","at":"2026-03-01T11:00:00Z","seconds":3540},{"step":"Released","at":"2026-03-01T11:59:00Z","seconds":60}]`))))
}
