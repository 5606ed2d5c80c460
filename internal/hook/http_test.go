package hook

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/lib/endpoint"
	"github.com/capi-interlock/interlock/internal/record"
)

func httpRig(t *testing.T, handler http.HandlerFunc) *rig {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return newRig(t, interlockv1.MachineHookSpec{HTTP: &interlockv1.HTTPHook{URL: server.URL}})
}

// call lets the request that is due be made and answered.
func (r *rig) call() Progress {
	r.t.Helper()
	r.settle()
	r.Eventually(r.woken, 10*time.Second).Should(Receive())
	return r.settle()
}

func TestStatusCodes(t *testing.T) {
	for code, want := range map[int]record.HookResult{
		200: record.HookSucceeded, 204: record.HookSucceeded, 202: "", 408: "", 429: "", 500: "", 503: "",
		307: record.HookFailed, 400: record.HookFailed, 404: record.HookFailed,
	} {
		r := httpRig(t, func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path != "/elsewhere" {
				w.Header().Set("Location", "/elsewhere")
				w.WriteHeader(code)
			}
		})
		r.Expect(r.call().Run.Result).To(Equal(want), "status %d", code)
	}
}

func TestRetriesKeepTheirKeyAndTheirDistance(t *testing.T) {
	keys := make(chan string, 10)
	r := httpRig(t, func(w http.ResponseWriter, request *http.Request) {
		switch keys <- request.Header.Get("Idempotency-Key"); len(keys) {
		case 1, 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 3:
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	for _, pause := range []time.Duration{time.Second, 2 * time.Second} {
		progress := r.call()
		r.Expect(progress).To(held(running, "503 Service Unavailable"))
		r.Expect(progress.RecheckAt.Sub(r.clock.Now())).To(Equal(pause))
		r.clock.Step(pause)
	}
	r.call()
	r.restart()
	r.Expect(r.after(29 * time.Second)).To(held(running, "asked to wait until 2026-03-01T12:00:33Z"))
	r.clock.Step(time.Second)
	r.settle()
	r.Eventually(r.woken, 10*time.Second).Should(Receive())
	r.Expect(r.try()).To(done(record.HookSucceeded))
	r.Expect(r.step()).To(done(record.HookSucceeded), "a result that was not stored is not lost")

	r.Expect(keys).To(HaveLen(4))
	first := <-keys
	r.Expect(first).To(HaveLen(32))
	r.Expect([]string{<-keys, <-keys, <-keys}).To(HaveEach(first))
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "Sun, 01 Mar 2026 12:01:00 GMT": time.Minute, "Sun, 01 Mar 2026 11:00:00 GMT": 0,
		"": 0, "-1": 0, "soon": 0, "99999999999999999999": (1<<31 - 1) * time.Second,
	} {
		NewWithT(t).Expect(retryAfter(value, now)).To(Equal(want), value)
	}
}

func TestHangingEndpointIsHungUpOnAtTheTimeout(t *testing.T) {
	arrived, left := make(chan struct{}), make(chan struct{})
	r := httpRig(t, func(_ http.ResponseWriter, request *http.Request) {
		_ = json.NewDecoder(request.Body).Decode(&facts{})
		close(arrived)
		<-request.Context().Done()
		close(left)
	})
	r.Expect(r.settle().Reason).To(Equal(running))
	r.Eventually(arrived, 10*time.Second).Should(BeClosed())
	r.Expect(r.after(time.Minute)).To(held(failed, "timed out"))
	r.Eventually(left, 10*time.Second).Should(BeClosed())
}

func TestSecretSuppliesURLHeadersAndCA(t *testing.T) {
	bodies := make(chan map[string]any, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer hunter2" || request.URL.Path != "/hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		var body map[string]any
		_ = json.NewDecoder(request.Body).Decode(&body)
		bodies <- body
	}))
	t.Cleanup(server.Close)
	r := newRig(t, interlockv1.MachineHookSpec{HTTP: &interlockv1.HTTPHook{SecretName: "chat"}})
	discreet := HaveField("Message", Not(Or(ContainSubstring("hunter2"), ContainSubstring("127.0.0.1"))))

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: "chat"}, Data: map[string][]byte{
		"url": []byte(server.URL + "/hunter2\n"), "Authorization": []byte("Bearer\nhunter2"),
	}}
	r.Expect(r.management.Create(t.Context(), secret.DeepCopy())).To(Succeed())
	r.Expect(r.settle()).To(held(running, "Secret team/chat does not exist"))

	secret.Namespace = "team"
	r.Expect(r.management.Create(t.Context(), secret)).To(Succeed())
	r.Expect(r.settle()).To(And(held(running, "key Authorization of Secret chat"), discreet))

	secret.Data["Authorization"] = []byte("Bearer hunter2\n")
	r.Expect(r.management.Update(t.Context(), secret)).To(Succeed())
	r.Expect(r.call()).To(And(held(running, "trusted CA"), discreet))

	secret.Data["ca.crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	r.Expect(r.management.Update(t.Context(), secret)).To(Succeed())
	r.clock.Step(time.Second)
	r.Expect(r.call()).To(done(record.HookSucceeded))
	r.Expect(<-bodies).To(And(
		HaveKeyWithValue("text", "Machine team/m1 of Cluster prod is about to be terminated (Node: n1, cause: Manual, drain: Drained)"),
		HaveKeyWithValue("providerID", "sim://m1"),
	))
}

func TestGuardIsAskedBeforeDialling(t *testing.T) {
	r := httpRig(t, func(http.ResponseWriter, *http.Request) { t.Error("the request got through") })
	r.guard = endpoint.Guard{Denied: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}}
	r.restart()
	r.Expect(r.call()).To(held(failed, "--http-hook-denied-ranges"))
}
