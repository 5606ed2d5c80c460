package validation

import (
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/hook"
	"github.com/capi-interlock/interlock/internal/lib/expression"
)

// Hook returns what is wrong with a MachineHook.
func Hook(machineHook *interlockv1.MachineHook) field.ErrorList {
	spec, path := &machineHook.Spec, field.NewPath("spec")
	switch {
	case spec.Script != nil:
		return checkScript(spec.Script, path.Child("script"))
	case spec.Job != nil:
		return checkJobTemplate(&spec.Job.Template, path.Child("job", "template"))
	case spec.HTTP != nil:
		return checkHTTP(spec.HTTP, path.Child("http"))
	case spec.Wait != nil:
		return checkExpression(spec.Wait.Expression, path.Child("wait", "expression"))
	default:
		return nil
	}
}

func checkScript(script *interlockv1.ScriptHook, path *field.Path) field.ErrorList {
	errs := slices.Concat(checkImage(script.Image, path.Child("image")), checkEnv(script.Env, path.Child("env")))
	if name := script.ServiceAccountName; name != "" {
		errs = append(errs, checkText(name, path.Child("serviceAccountName"), validation.IsDNS1123Subdomain)...)
	}
	return errs
}

// checkJobTemplate catches the usual slips. The API server that gets the Job checks the rest when the hook runs.
func checkJobTemplate(template *batchv1.JobTemplateSpec, path *field.Path) field.ErrorList {
	pod, podPath := &template.Spec.Template, path.Child("spec", "template")
	errs := slices.Concat(
		checkMetadata(&template.ObjectMeta, path.Child("metadata")),
		checkMetadata(&pod.ObjectMeta, podPath.Child("metadata")),
	)
	specPath := podPath.Child("spec")
	allowed := []corev1.RestartPolicy{corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure}
	if policy := pod.Spec.RestartPolicy; policy != "" && !slices.Contains(allowed, policy) {
		errs = append(errs, field.NotSupported(specPath.Child("restartPolicy"), policy, allowed))
	}
	if len(pod.Spec.Containers) == 0 {
		errs = append(errs, field.Required(specPath.Child("containers"), "a Job needs a container"))
	}
	names := sets.New[string]()
	return slices.Concat(errs,
		checkContainers(pod.Spec.InitContainers, names, specPath.Child("initContainers")),
		checkContainers(pod.Spec.Containers, names, specPath.Child("containers")),
	)
}

func checkContainers(containers []corev1.Container, names sets.Set[string], path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, container := range containers {
		at := path.Index(i)
		if names.Has(container.Name) {
			errs = append(errs, field.Duplicate(at.Child("name"), container.Name))
		}
		names.Insert(container.Name)
		errs = slices.Concat(errs,
			checkText(container.Name, at.Child("name"), validation.IsDNS1123Label),
			checkImage(container.Image, at.Child("image")),
			checkEnv(container.Env, at.Child("env")),
		)
	}
	return errs
}

func checkMetadata(metadata *metav1.ObjectMeta, path *field.Path) field.ErrorList {
	return slices.Concat(
		checkEach(metadata.Labels, path.Child("labels"), metav1validation.ValidateLabels),
		checkEach(metadata.Annotations, path.Child("annotations"), apivalidation.ValidateAnnotations),
	)
}

func checkImage(image string, path *field.Path) field.ErrorList {
	switch {
	case image == "":
		return field.ErrorList{field.Required(path, "")}
	case strings.TrimSpace(image) != image:
		return field.ErrorList{field.Invalid(path, image, "must not start or end with white space")}
	default:
		return nil
	}
}

func checkEnv(env []corev1.EnvVar, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, variable := range env {
		errs = append(errs, checkText(variable.Name, path.Index(i).Child("name"), validation.IsRelaxedEnvVarName)...)
		if variable.Value != "" && variable.ValueFrom != nil {
			errs = append(errs, field.Forbidden(path.Index(i).Child("valueFrom"), "cannot be set together with value"))
		}
	}
	return errs
}

func checkHTTP(spec *interlockv1.HTTPHook, path *field.Path) (errs field.ErrorList) {
	if spec.URL != "" {
		errs = checkURL(spec.URL, path.Child("url"))
	}
	methods := []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodGet}
	if !slices.Contains(methods, hook.Method(spec)) {
		errs = append(errs, field.NotSupported(path.Child("method"), spec.Method, methods))
	}
	switch at := path.Child("body"); {
	case spec.Body == "":
	case hook.Method(spec) == http.MethodGet:
		errs = append(errs, field.Forbidden(at, "a GET has no body"))
	case spec.SecretName == "" && hook.Body.Check(spec.Body) == nil && expression.Reads(spec.Body, "secret"):
		errs = append(errs, field.Required(path.Child("secretName"), "the body reads secret"))
	default:
		if err := hook.Body.Check(spec.Body); err != nil {
			errs = append(errs, field.Invalid(at, field.OmitValueType{}, err.Error()))
		}
	}
	return errs
}

// checkURL does not repeat the URL, which may hold a token.
func checkURL(text string, path *field.Path) field.ErrorList {
	var problem string
	switch parsed, err := url.Parse(text); {
	case err != nil, parsed.Scheme != "http" && parsed.Scheme != "https", parsed.Hostname() == "":
		problem = "must be an http or https URL with a host"
	case parsed.User != nil:
		problem = "must not hold credentials: put an Authorization header in the Secret"
	case !isPort(parsed.Port()):
		problem = "must have a port from 1 to 65535"
	default:
		return nil
	}
	return field.ErrorList{field.Invalid(path, field.OmitValueType{}, problem)}
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return text == "" || (err == nil && port > 0)
}

func checkText(text string, path *field.Path, check func(string) []string) field.ErrorList {
	if text == "" {
		return field.ErrorList{field.Required(path, "")}
	}
	var errs field.ErrorList
	for _, problem := range check(text) {
		errs = append(errs, field.Invalid(path, text, problem))
	}
	return errs
}
