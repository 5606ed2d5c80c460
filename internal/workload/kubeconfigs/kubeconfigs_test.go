package kubeconfigs

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestChecked(t *testing.T) {
	refused := MatchError(And(ContainSubstring("is refused"), Not(ContainSubstring("hush"))))
	for kubeconfig, want := range map[string]OmegaMatcher{
		`users: [{name: a, user: {token: hush}}]`:                       Succeed(),
		`users: [{name: a, user: {tokenFile: hush}}]`:                   refused,
		`users: [{name: a, user: {client-key: hush}}]`:                  refused,
		`users: [{name: a, user: {client-certificate: hush}}]`:          refused,
		`users: [{name: a, user: {exec: {command: hush}}}]`:             refused,
		`users: [{name: a, user: {auth-provider: {name: hush}}}]`:       refused,
		`clusters: [{name: a, cluster: {certificate-authority: hush}}]`: refused,
		`users: hush`: MatchError("the kubeconfig in Secret ns/prod does not parse"),
	} {
		stored := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "prod"}, Data: map[string][]byte{secret.KubeconfigDataName: []byte(kubeconfig)}}
		err := Checked{fake.NewClientBuilder().WithObjects(stored).Build()}.Get(t.Context(), client.ObjectKeyFromObject(stored), &corev1.Secret{})
		NewWithT(t).Expect(err).To(want, kubeconfig)
	}
}
