package docs

import (
	"os"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"
)

const fluxControllers = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: kustomize-controller}
spec: {template: {spec: {containers: [{name: manager, args: [--watch-all-namespaces=true]}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: source-controller}
spec: {template: {spec: {containers: [{name: manager, args: [--watch-all-namespaces=true]}]}}}
`

// A controller that does not know a feature gate refuses to start.
func TestTheFluxPatchAddsItsFeatureGateToOneController(t *testing.T) {
	g, files := NewWithT(t), filesys.MakeFsInMemory()
	patch, err := os.ReadFile("../../config/gitops/flux-system.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(files.WriteFile("/kustomization.yaml", patch)).To(Succeed())
	g.Expect(files.WriteFile("/gotk-components.yaml", []byte(fluxControllers))).To(Succeed())
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, "/")
	g.Expect(err).NotTo(HaveOccurred())

	args := map[string][]string{}
	for _, resource := range built.Resources() {
		var deployment appsv1.Deployment
		g.Expect(yaml.Unmarshal([]byte(resource.MustYaml()), &deployment)).To(Succeed())
		args[deployment.Name] = deployment.Spec.Template.Spec.Containers[0].Args
	}
	g.Expect(args).To(Equal(map[string][]string{
		"kustomize-controller": {"--watch-all-namespaces=true", "--feature-gates=CancelHealthCheckOnNewRevision=true"},
		"source-controller":    {"--watch-all-namespaces=true"},
	}))
}
