package manifest

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

const (
	policyYAML = "apiVersion: interlock.cluster.x-k8s.io/v1alpha1\nkind: LifecyclePolicy\nmetadata:\n  name: a\nspec:\n  machineSelector: {}\n  readiness:\n    timeoutSeconds: 60\n"
	policyJSON = `{"apiVersion": "interlock.cluster.x-k8s.io\/v1alpha1", "kind": "LifecyclePolicy", "metadata": {"name": "a"},
	"spec": {"machineSelector": {}, "readiness": {"timeoutSeconds": 60}}}`
)

func judge(t *testing.T, text string) []Verdict {
	verdicts, err := Validate(t.Context(), Parse("file", []byte(text)), "default")
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return verdicts
}

// The e2e tests compare the same files with a real API server.
func TestTestdata(t *testing.T) {
	g := NewWithT(t)
	for file, errors := range map[string]OmegaMatcher{"valid": BeEmpty(), "invalid": Not(BeEmpty())} {
		text, err := os.ReadFile("testdata/" + file + ".yaml")
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(judge(t, string(text))).To(HaveEach(And(HaveField("Kind", Not(BeEmpty())), HaveField("Skipped", false), HaveField("Errors", errors))))
	}
}

func TestSpellingsReadAlike(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(policyYAML)
	for name, tc := range map[string]struct {
		text  string
		count int
	}{
		"BOM":                 {"\ufeff" + policyYAML, 1},
		"UTF-16":              {utf16, 1},
		"CRLF":                {strings.ReplaceAll(policyYAML+"---\n"+policyYAML, "\n", "\r\n"), 2},
		"empty documents":     {"---\n# nothing\n--- # next\n" + policyYAML + "...\n---\n", 1},
		"concatenated BOMs":   {"\ufeff" + policyYAML + "---\n\ufeff" + policyYAML, 2},
		"JSON":                {"\ufeff" + policyJSON, 1},
		"JSON stream":         {policyJSON + "\r\n" + policyJSON, 2},
		"List":                {`{"apiVersion": "v1", "kind": "List", "items": [` + policyJSON + "," + policyJSON + "]}", 2},
		"flow style":          {"{apiVersion: interlock.cluster.x-k8s.io/v1alpha1, kind: LifecyclePolicy, metadata: {name: a}, spec: {machineSelector: {}, readiness: {timeoutSeconds: 60}}}", 1},
		"no final line break": {strings.TrimSpace(policyYAML), 1},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(judge(t, tc.text)).To(And(HaveLen(tc.count), HaveEach(And(
				HaveField("Errors", BeEmpty()), HaveField("Warnings", BeEmpty()),
				HaveField("Object.Spec.Mode", interlockv1.ModeEnforce), HaveField("Object.Spec.Readiness.TimeoutSeconds", HaveValue(BeEquivalentTo(60))),
			))))
		})
	}
}

func TestMistakesAreNotSkipped(t *testing.T) {
	for text, problem := range map[string]string{
		strings.Replace(policyYAML, "LifecyclePolicy", "LifeCyclePolicy", 1): "kind: Unsupported value",
		strings.Replace(policyYAML, "v1alpha1", "v1", 1):                     "apiVersion: Unsupported value",
		strings.Replace(policyYAML, "interlock.", "", 1):                     "apiVersion: Unsupported value",
		strings.Replace(policyYAML, "  name: a", "  name: 7", 1):             "metadata",
		strings.Replace(policyYAML, "metadata:\n  name: a\n", "", 1):         "metadata.name: Required",
		policyYAML + "---\nspec:\n\tmode: DryRun\n":                          "document 2: yaml: line 2",
		strings.ReplaceAll(policyYAML+"---\n"+policyYAML, "\n", "\r"):        "CR alone",
		"spec: {}":             "apiVersion and a kind",
		"[" + policyJSON + "]": "apiVersion and a kind",
	} {
		NewWithT(t).Expect(judge(t, text)).To(ContainElement(HaveField("Errors", ContainElement(ContainSubstring(problem)))), text)
	}
}

func TestOtherKindsAreSkipped(t *testing.T) {
	NewWithT(t).Expect(judge(t, "{apiVersion: s3.example.com/v1, kind: LifecyclePolicy, metadata: {name: a}}")).To(ConsistOf(HaveField("Skipped", true)))
}

func TestRepeatedKeyWarns(t *testing.T) {
	NewWithT(t).Expect(judge(t, policyYAML+"  readiness: {}\n")).To(ConsistOf(And(
		HaveField("Errors", BeEmpty()), HaveField("Warnings", ConsistOf(ContainSubstring(`key "readiness"`))))))
}
