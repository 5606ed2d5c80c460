package sandbox

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-interlock/interlock/test/sandbox/sim"
)

// clusterctlLabel marks the CRDs whose objects `clusterctl move` looks at. `clusterctl init` would add it.
const clusterctlLabel = "clusterctl.cluster.x-k8s.io"

func (s *Sandbox) startManagement(ctx context.Context) (err error) {
	if s.Management, err = s.startAPIServer(ctx, "management", s.options.ManagementArgs...); err != nil {
		return err
	}
	if err := s.installCRDs(ctx); err != nil {
		return err
	}
	// Only now, or the garbage collector takes half a minute to notice the CRDs.
	if _, err := s.startControllerManager(ctx, s.Management, "--controllers=garbagecollector,namespace,job,ttl-after-finished,podgc"); err != nil {
		return err
	}
	steps := []func(context.Context) error{s.startSimProvider}
	if !s.options.NoClusterAPI {
		steps = append(steps, s.startClusterAPI)
	}
	if !s.options.NoInterlock {
		steps = append(steps, func(ctx context.Context) (err error) {
			s.Interlock, err = s.StartInterlock(ctx, s.options.Interlock)
			return err
		})
	}
	return together(ctx, steps...)
}

func (s *Sandbox) startSimProvider(ctx context.Context) error {
	mgr, err := s.newManager(s.Management, nil)
	if err != nil {
		return err
	}
	if err := sim.AddProvider(mgr, s.Cloud); err != nil {
		return err
	}
	_, err = s.runManager(ctx, mgr)
	return err
}

func (s *Sandbox) installCRDs(ctx context.Context) error {
	folders := []string{RepoPath("test", "sandbox", "sim", "crds")}
	if !s.options.NoInterlockCRDs {
		folders = append(folders, RepoPath("config", "crd", "bases"))
	}
	for _, provider := range s.clusterAPIProviders() {
		folders = append(folders, provider.config("crd", "bases"))
	}

	var crds []*apiextensionsv1.CustomResourceDefinition
	for _, folder := range folders {
		objects, err := readManifests(filepath.Join(folder, "*.yaml"))
		if err != nil {
			return err
		}
		for _, object := range objects {
			crd, ok := object.(*apiextensionsv1.CustomResourceDefinition)
			if !ok {
				return fmt.Errorf("%s holds a %T", folder, object)
			}
			// With only the stored version there is nothing to convert, and less for the API server to compile.
			crd.Spec.Versions = slices.DeleteFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Storage })
			version := crd.Spec.Versions[0].Name
			metav1.SetMetaDataLabel(&crd.ObjectMeta, "cluster.x-k8s.io/v1beta2", version)
			metav1.SetMetaDataLabel(&crd.ObjectMeta, clusterctlLabel, "")
			if err := s.Management.createAll(ctx, crd); err != nil {
				return err
			}
			crds = append(crds, crd)
		}
	}
	for _, crd := range crds {
		if err := WaitFor(ctx, "CRD "+crd.Name, func(ctx context.Context) error { return s.Management.serves(ctx, crd) }); err != nil {
			return err
		}
	}
	return nil
}

func (a *APIServer) serves(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition) error {
	if err := a.Get(ctx, client.ObjectKeyFromObject(crd), crd); err != nil {
		return err
	}
	if !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		return fmt.Errorf("not established: %v", crd.Status.Conditions)
	}
	_, err := a.RESTMapper().RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, crd.Spec.Versions[0].Name)
	return err
}
