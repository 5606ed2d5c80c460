package remote

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSecretsMayNotUseThisComputer(t *testing.T) {
	g := NewWithT(t)
	withUser := func(user string) []byte {
		return []byte(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://cluster.invalid"}}], users: [{name: u, user: ` + user + `}]}`)
	}
	const exec = "{exec: {apiVersion: client.authentication.k8s.io/v1, command: login, interactiveMode: Never}}"
	for _, user := range []string{exec, "{tokenFile: token}", "{client-key: key}", "{auth-provider: {name: oidc}}"} {
		g.Expect(new(Dialer).restConfig(withUser(user))).Error().To(MatchError(ContainSubstring("--trust-kubeconfig-secrets")), user)
	}
	g.Expect((&Dialer{TrustSecrets: true}).restConfig(withUser(exec))).To(HaveField("ExecProvider.Command", "login"))
	g.Expect(new(Dialer).restConfig(withUser("{token: hunter2}"))).To(HaveField("BearerToken", "hunter2"))
	g.Expect(new(Dialer).restConfig([]byte("hunter2"))).Error().To(MatchError("does not parse"))
}

func TestWhichEvictionsAreRefused(t *testing.T) {
	pod := func(phase corev1.PodPhase, ready corev1.ConditionStatus) *corev1.Pod {
		return &corev1.Pod{Status: corev1.PodStatus{Phase: phase, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}}}
	}
	budget := func(healthy, desired int32, change ...func(*policyv1.PodDisruptionBudget)) policyv1.PodDisruptionBudget {
		b := policyv1.PodDisruptionBudget{
			Spec:   policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}},
			Status: policyv1.PodDisruptionBudgetStatus{CurrentHealthy: healthy, DesiredHealthy: desired, DisruptionsAllowed: max(healthy-desired, 0)},
		}
		for _, change := range change {
			change(&b)
		}
		return b
	}
	type budgets = []policyv1.PodDisruptionBudget
	ready, unready := pod(corev1.PodRunning, corev1.ConditionTrue), pod(corev1.PodRunning, corev1.ConditionFalse)
	for name, tc := range map[string]struct {
		pod     *corev1.Pod
		budgets budgets
		refused bool
	}{
		"room":                     {ready, budgets{budget(3, 2)}, false},
		"no room":                  {ready, budgets{budget(2, 2)}, true},
		"two budgets with room":    {ready, budgets{budget(3, 2), budget(3, 1)}, true},
		"another namespace":        {ready, budgets{budget(2, 2, func(b *policyv1.PodDisruptionBudget) { b.Namespace = "other" })}, false},
		"no selector":              {ready, budgets{budget(2, 2, func(b *policyv1.PodDisruptionBudget) { b.Spec.Selector = nil })}, false},
		"pending":                  {pod(corev1.PodPending, corev1.ConditionFalse), budgets{budget(0, 2)}, false},
		"unready, budget is met":   {unready, budgets{budget(2, 2)}, false},
		"unready, budget is short": {unready, budgets{budget(1, 2)}, true},
		"unready, always allowed": {unready, budgets{budget(1, 2, func(b *policyv1.PodDisruptionBudget) {
			b.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
		})}, false},
	} {
		refusing, _ := refusedBy(tc.pod, tc.budgets)
		NewWithT(t).Expect(refusing != nil).To(Equal(tc.refused), name)
	}
}
