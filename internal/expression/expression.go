// Package expression evaluates users' CEL over a Node, its Machine and its Cluster.
package expression

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// CostLimit bounds one evaluation. It is the limit that Kubernetes sets on one validation rule.
const CostLimit = celconfig.PerCallLimit

const cachedPrograms = 1024

// Input is what an expression sees. A nil object is null.
type Input struct {
	Node    *corev1.Node
	Machine *clusterv1.Machine
	Cluster *clusterv1.Cluster
}

// Check reports why source cannot be evaluated, or is not boolean.
func Check(source string) error {
	_, err := program(source)
	return err
}

// Eval reports whether source is true of in.
func Eval(ctx context.Context, source string, in Input) (bool, error) {
	compiled, err := program(source)
	if err != nil {
		return false, err
	}
	value, _, err := compiled.ContextEval(ctx, map[string]any{
		"node":    convertOnUse(in.Node),
		"machine": convertOnUse(in.Machine),
		"cluster": convertOnUse(in.Cluster),
	})
	var cancelled interpreter.EvalCancelledError
	if errors.As(err, &cancelled) && cancelled.Cause == interpreter.CostLimitExceeded {
		return false, fmt.Errorf("it exceeds the cost limit of %d", CostLimit)
	}
	if err != nil {
		return false, err
	}
	result, isBool := value.(types.Bool)
	if !isBool {
		return false, fmt.Errorf("its result is of type %s, not bool", value.Type().TypeName())
	}
	return bool(result), nil
}

// convertOnUse returns a binding that CEL calls at most once, and only if the expression reads it.
func convertOnUse[T any](object *T) func() ref.Val {
	return func() ref.Val {
		if object == nil {
			return types.NullValue
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return types.WrapErr(err)
		}
		return types.DefaultTypeAdapter.NativeToValue(fields)
	}
}

type compilation struct {
	program cel.Program
	err     error
}

var compilations = lru.New(cachedPrograms)

func program(source string) (cel.Program, error) {
	if cached, found := compilations.Get(source); found {
		if c, ok := cached.(compilation); ok {
			return c.program, c.err
		}
	}
	compiled, err := compile(source)
	compilations.Add(source, compilation{compiled, err})
	return compiled, err
}

// kubernetesEnv has the libraries and the cost limit of Kubernetes. The version is fixed so that updating a
// dependency does not change what stored expressions mean.
var kubernetesEnv = sync.OnceValues(func() (*cel.Env, error) {
	base := environment.MustBaseEnvSet(version.MajorMinor(1, 36)).NewExpressionsEnv()
	objects := newObjectTypes(base.CELTypeProvider())
	return base.Extend(
		cel.Variable("node", objects.declare(reflect.TypeFor[corev1.Node]())),
		cel.Variable("machine", objects.declare(reflect.TypeFor[clusterv1.Machine]())),
		cel.Variable("cluster", objects.declare(reflect.TypeFor[clusterv1.Cluster]())),
		cel.CustomTypeProvider(objects),
	)
})

func compile(source string) (cel.Program, error) {
	env, err := kubernetesEnv()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, describe(issues.Errors()[0])
	}
	if result := ast.OutputType(); !result.IsExactType(cel.BoolType) {
		return nil, fmt.Errorf("must be true or false, but is of type %s: compare it with something, as in `... == 'value'`", result)
	}
	return env.Program(ast, cel.InterruptCheckFrequency(celconfig.CheckFrequency))
}

// describe puts a compiler's error on one line, since it ends up in conditions.
func describe(issue *cel.Error) error {
	message := strings.TrimSuffix(issue.Message, " (in container '')")
	for _, name := range uncachedFields {
		if message == "undefined field '"+name+"'" {
			message += ": Interlock does not keep node.status.images or metadata.managedFields in its cache"
		}
	}
	if issue.Location.Line() < 1 {
		return errors.New(message)
	}
	return fmt.Errorf("line %d, column %d: %s", issue.Location.Line(), issue.Location.Column()+1, message)
}
