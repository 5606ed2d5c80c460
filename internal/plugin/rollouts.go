package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/fleet/strategy"
	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/plugin/view"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// takenWithin is how long a command waits for the manager to act on its request.
const takenWithin = 10 * time.Second

var errNoPool = errors.New("no Cluster or pool")

// rolloutRequest describes a promote or a retry.
type rolloutRequest struct {
	annotation, done string
	// applies reports whether the request ends a wait of that reason. otherwise names those waits, for an error.
	applies   func(reason string) bool
	otherwise string
	// asks is set if the user has to agree before a check is overruled.
	asks   bool
	reason string
}

var retryRequest = rolloutRequest{
	annotation: interlockv1.RetryRolloutAnnotation, done: "Retried",
	applies: func(reason string) bool { return reason == interlockv1.RolloutHaltedReason }, otherwise: "halted",
}

func (e *env) promoteCommand() *cobra.Command {
	var overrule bool
	request := rolloutRequest{annotation: interlockv1.PromoteAnnotation, done: "Promoted", applies: rollout.CanPromote, otherwise: "soaking, paused or halted"}
	command := &cobra.Command{
		Use:   "promote POOL|CLUSTER",
		Short: "End a canary's step, or overrule its halt",
		Long: `End the soak or pause of a pool's canary, or of all those in a Cluster, and go on to the next step.
If a check holds or has halted the rollout, it asks first. What that check found is then ignored until the next template.`,
		Example: "  kubectl interlock promote prod-workers\n  kubectl interlock promote cluster/prod --overrule --reason 'INC-4711: not the image'",
		Args:    cobra.ExactArgs(1),

		PreRunE:           func(*cobra.Command, []string) error { return validateReason(request.reason) },
		ValidArgsFunction: e.completeArgs(clusterKind),
		RunE: e.connected(func(ctx context.Context, args []string) error {
			request.asks = !overrule
			return e.request(ctx, args[0], request)
		}),
	}
	command.Flags().BoolVar(&overrule, "overrule", false, "Do not ask before overruling a check or a halt")
	command.Flags().StringVar(&request.reason, "reason", "", "Why, for the event and the history")
	return command
}

// objections says what a promotion of the pool would overrule.
func objections(pool record.Owner, r interlockv1.PoolRollout) (lines []string) {
	for _, reading := range rollout.OverruledByPromotion(r) {
		lines = append(lines, fmt.Sprintf("%s: check %s: %s: %s", pool, reading.Check, reading.Result, reading.Message))
	}
	if len(lines) == 0 && r.Halted() {
		return []string{fmt.Sprintf("%s: %s", pool, r.Halt.Message)}
	}
	return lines
}

func (e *env) request(ctx context.Context, arg string, request rolloutRequest) error {
	f, named, err := e.findPool(ctx, arg)
	if err != nil {
		return err
	}
	pools := []*fleet.Pool{named}
	if named == nil {
		pools = f.SortedPools()
	}
	var names, told, overruled []string
	for _, pool := range pools {
		if r, _ := f.RolloutOf(pool); r.Wait != nil && request.applies(r.Wait.Reason) {
			names, told = append(names, pool.Owner.Kind+"/"+pool.Owner.Name), append(told, fmt.Sprintf("%s, which was %s", pool.Owner, r.Wait.Reason))
			overruled = append(overruled, objections(pool.Owner, r)...)
		}
	}
	if len(names) == 0 {
		return fmt.Errorf("no canary of %s is %s. See: kubectl interlock status %s -n %s", arg, request.otherwise, f.Cluster.Name, f.Cluster.Namespace)
	}
	if request.asks && len(overruled) > 0 {
		for _, line := range overruled {
			terminal.NewPrinter(e.ErrOut).Linef("%s", line)
		}
		if err := e.confirm("Overrule that, and replace more Nodes with this template?", "--overrule"); err != nil {
			return err
		}
	}

	cluster, signed := f.Cluster.DeepCopy(), e.signed(ctx, request.reason)
	if pending, asked := cluster.Annotations[request.annotation]; asked {
		names = append(names, rollout.ParseRequest(pending).Pools...)
	}
	slices.Sort(names)
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, request.annotation, strings.Join(slices.Compact(names), ","))
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, interlockv1.RequestReasonAnnotation, signed)
	if err := e.client.Patch(ctx, cluster, client.MergeFrom(f.Cluster)); err != nil {
		return err
	}
	e.leaveEvent(ctx, cluster, corev1.EventTypeNormal, request.done, fmt.Sprintf("%s %s: %s", request.done, text.List(told, 5), signed))
	if err := wait.PollUntilContextTimeout(ctx, refreshInterval/5, takenWithin, true, func(ctx context.Context) (bool, error) {
		fresh := &clusterv1.Cluster{}
		err := e.client.Get(ctx, client.ObjectKeyFromObject(cluster), fresh)
		return err == nil && !metav1.HasAnnotation(fresh.ObjectMeta, request.annotation), nil
	}); err != nil {
		e.warnf("no manager has acted on this yet. It stays on the Cluster, as the annotation %s, until one does", request.annotation)
	}
	for _, line := range told {
		e.printer().Linef("%s %s", request.done, line)
	}
	return nil
}

// findPool takes the name of a Cluster or of a pool, bare or as kubectl prints it. For a Cluster it returns no pool.
func (e *env) findPool(ctx context.Context, arg string) (found *fleet.Fleet, named *fleet.Pool, err error) {
	fleets, err := load.All(ctx, e.client, e.namespace, "")
	if err != nil {
		return nil, nil, err
	}
	kind, name := splitResource(arg)
	var matches []string
	for _, f := range fleets {
		if f.Cluster.Name == name && slices.Contains([]string{"", "cluster", "cl"}, kind) {
			found, named, matches = f, nil, append(matches, "cluster/"+name+" -n "+f.Cluster.Namespace)
		}
		for _, pool := range f.SortedPools() {
			if pool.Owner.Name == name && isKindOf(pool, kind) {
				found, named, matches = f, pool, append(matches, view.PoolArgument(pool.Owner)+" -n "+f.Cluster.Namespace)
			}
		}
	}
	switch len(matches) {
	case 0:
		return nil, nil, fmt.Errorf("%w in %s is named %q", errNoPool, e.scope(), arg)
	case 1:
		return found, named, nil
	default:
		return nil, nil, fmt.Errorf("%q could be any of these: %s", arg, text.List(matches, 10))
	}
}

func isKindOf(pool *fleet.Pool, kind string) bool {
	short := "md"
	if pool.Kind == strategy.ControlPlane {
		short = "kcp"
	}
	return kind == "" || kind == short || strings.EqualFold(kind, pool.Owner.Kind)
}
