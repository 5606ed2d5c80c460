package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/google/cel-go/cel"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	controlplanev1beta1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta1" //nolint:staticcheck // users' manifests still have it
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1" //nolint:staticcheck // users' manifests still have it
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/yaml"

	"github.com/capi-interlock/interlock/test/sandbox"
)

// This file runs the checks of config/gitops in the interpreters that Argo CD and Flux use, by those tools' rules.

// Argo CD's words, which stand for Flux's Current, InProgress and Failed too.
const (
	healthy     = "Healthy"
	progressing = "Progressing"
	degraded    = "Degraded"
	suspended   = "Suspended"
)

// health is what each tool says. Argo CD is given an object in the version of its manifest, and Flux in the preferred one.
type health struct{ ArgoCD, ArgoCDOfV1Beta1, Flux string }

// haveHealth matches an object of which both tools say this.
func haveHealth(want string) types.GomegaMatcher {
	return WithTransform(healthOf, Equal(health{want, want, want}))
}

// haveHealthInArgoCD is for what Flux has no word or no check for.
func haveHealthInArgoCD(want string) types.GomegaMatcher {
	return WithTransform(argoHealthOf, Equal(health{ArgoCD: want, ArgoCDOfV1Beta1: want}))
}

func healthOf(object client.Object) (health, error) {
	both, err := argoHealthOf(object)
	if err != nil {
		return both, err
	}
	live, err := asServed(object, object)
	if err == nil {
		both.Flux, err = healthInFlux(live)
	}
	return both, err
}

func argoHealthOf(object client.Object) (h health, _ error) {
	older, err := inV1Beta1(object)
	live, liveErr := asServed(object, object)
	liveOlder, olderErr := asServed(older, object)
	if err := errors.Join(err, liveErr, olderErr); err != nil {
		return h, err
	}
	h.ArgoCD, err = healthInArgoCD(live)
	h.ArgoCDOfV1Beta1, olderErr = healthInArgoCD(liveOlder)
	return h, errors.Join(err, olderErr)
}

// asServed gives an object the kind of another, since the scheme does not know v1beta1.
func asServed(object, ofKind client.Object) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	kind, kindErr := apiutil.GVKForObject(ofKind, sandbox.Scheme)
	live := &unstructured.Unstructured{Object: content}
	live.SetGroupVersionKind(kind)
	return live, errors.Join(err, kindErr)
}

// inV1Beta1 uses the functions of Cluster API's conversion webhook, which the sandbox does not run.
func inV1Beta1(object client.Object) (client.Object, error) {
	switch object := object.(type) {
	case *clusterv1.Cluster:
		return converted(object, clusterv1beta1.Convert_v1beta2_Cluster_To_v1beta1_Cluster)
	case *clusterv1.MachineDeployment:
		return converted(object, clusterv1beta1.Convert_v1beta2_MachineDeployment_To_v1beta1_MachineDeployment)
	case *clusterv1.MachineHealthCheck:
		return converted(object, clusterv1beta1.Convert_v1beta2_MachineHealthCheck_To_v1beta1_MachineHealthCheck)
	case *controlplanev1.KubeadmControlPlane:
		return converted(object, controlplanev1beta1.Convert_v1beta2_KubeadmControlPlane_To_v1beta1_KubeadmControlPlane)
	default:
		return object, nil
	}
}

func converted[From, To any](from *From, convert func(*From, *To, conversion.Scope) error) (*To, error) {
	to := new(To)
	return to, convert(from, to, nil)
}

func readGitOpsFile(name string, into any) error {
	text, err := os.ReadFile(sandbox.RepoPath("config", "gitops", name))
	return cmp.Or(err, yaml.Unmarshal(text, into))
}

func healthInArgoCD(object *unstructured.Unstructured) (string, error) {
	var settings corev1.ConfigMap
	if err := readGitOpsFile("argocd.yaml", &settings); err != nil {
		return "", err
	}
	// Unless told otherwise, Argo CD gives a script little more than the base library.
	interpreter := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer interpreter.Close()
	interpreter.Pop(lua.OpenBase(interpreter))
	interpreter.SetGlobal("obj", toLua(interpreter, object.Object))
	kind := object.GroupVersionKind()
	if err := interpreter.DoString(settings.Data["resource.customizations.health."+kind.Group+"_"+kind.Kind]); err != nil {
		return "", err
	}
	result, isTable := interpreter.Get(-1).(*lua.LTable)
	if !isTable {
		return "", fmt.Errorf("the script for %s returned no table", kind.Kind)
	}
	return result.RawGetString("status").String(), nil
}

func toLua(interpreter *lua.LState, value any) lua.LValue {
	table := interpreter.NewTable()
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, toLua(interpreter, item))
		}
		return table
	case []any:
		for _, item := range value {
			table.Append(toLua(interpreter, item))
		}
		return table
	case string:
		return lua.LString(value)
	case int64:
		return lua.LNumber(value)
	case bool:
		return lua.LBool(value)
	default:
		return lua.LNil
	}
}

func healthInFlux(object *unstructured.Unstructured) (string, error) {
	var kustomization struct {
		Spec struct {
			HealthCheckExprs []struct{ APIVersion, Kind, Failed, Current string }
		}
	}
	if err := readGitOpsFile("flux.yaml", &kustomization); err != nil {
		return "", err
	}
	if observed, found, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration"); found && observed != object.GetGeneration() {
		return progressing, nil
	}
	for _, check := range kustomization.Spec.HealthCheckExprs {
		if schema.FromAPIVersionAndKind(check.APIVersion, check.Kind).GroupKind() != object.GroupVersionKind().GroupKind() {
			continue
		}
		if failed, err := isTrue(cmp.Or(check.Failed, "false"), object); failed || err != nil {
			return degraded, err
		}
		if current, err := isTrue(check.Current, object); !current || err != nil {
			return progressing, err
		}
		return healthy, nil
	}
	return "", fmt.Errorf("flux.yaml has no check for %s", object.GetKind())
}

// isTrue has the object's top-level fields as variables, and checks no types.
func isTrue(expression string, object *unstructured.Unstructured) (bool, error) {
	env, err := cel.NewEnv(cel.OptionalTypes())
	if err != nil {
		return false, err
	}
	parsed, issues := env.Parse(expression)
	if issues.Err() != nil {
		return false, issues.Err()
	}
	program, err := env.Program(parsed)
	if err != nil {
		return false, err
	}
	result, _, err := program.Eval(object.Object)
	return err == nil && result.Value() == true, err
}
