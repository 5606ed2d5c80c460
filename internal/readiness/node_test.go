package readiness_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-interlock/interlock/internal/readiness"
	"github.com/capi-interlock/interlock/internal/record"
)

func TestAPassOutlastsLearningTheVersionButNotChangingIt(t *testing.T) {
	g, node := NewWithT(t), &corev1.Node{}
	record.Write(node, record.Node{Scope: record.Scope{Machine: "m"}, PassedAt: metav1.Now()})

	learned := readiness.RecordOf(node, record.Scope{Machine: "m", Version: "v1.34.3"})
	g.Expect(learned.PassedAt.IsZero()).To(BeFalse())

	record.Write(node, learned)
	upgraded := readiness.RecordOf(node, record.Scope{Machine: "m", Version: "v1.35.0"})
	g.Expect(upgraded.PassedAt.IsZero()).To(BeTrue())
	g.Expect(upgraded.PassedBefore).To(BeTrue())
}
