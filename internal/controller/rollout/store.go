package rollout

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/metrics"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// errStale means that a write was refused because the pass began with an outdated object.
var errStale = errors.New("the cache is behind")

func isStale(err error) bool { return errors.Is(err, errStale) }

func markStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%w: %w", errStale, err)
	}
	return err
}

// readRollouts fills in p.rollouts, and returns what they say.
func (p *pass) readRollouts() (record.Rollouts, error) {
	cached, err := load.Rollouts(p.ctx, p.Client, client.InNamespace(p.key.Namespace), client.MatchingFields{load.ClusterIndex: p.key.Name})
	p.memory.dropDelivered(p.key, cached[p.key])
	objects := p.memory.newestRollouts(p.key, cached[p.key])
	p.rollouts = map[string]interlockv1.MachineRollout{}
	for _, object := range objects {
		p.rollouts[object.Name] = object
	}
	return record.ReadRollouts(p.cluster, objects), err
}

// store writes the MachineRollouts first, and then takes off the Cluster what they have made needless: requests that
// were carried out, and rollouts that an earlier release kept there. So a crash in between loses nothing.
func (p *pass) store(outcome rollout.Outcome) error {
	if err := p.writeRollouts(outcome.Record, outcome.Events); err != nil {
		return err
	}
	if outcome.TookPlace != nil {
		if err := p.confirmPlace(outcome.Record, outcome.TookPlace); err != nil {
			return err
		}
	}
	if changed, err := p.tidyCluster(); !changed || err != nil {
		return err
	}
	return p.writeRollouts(rollout.WithoutRequests(outcome.Record), nil)
}

// writeRollouts tries each pool, so that one that cannot be written does not keep another's halt from the record.
// A pool's events are recorded once its MachineRollout is stored.
func (p *pass) writeRollouts(all record.Rollouts, events []rollout.Event) error {
	wanted, unwanted := all.Objects(p.cluster), maps.Clone(p.rollouts)
	p.memory.willWrite(p.key, wanted)
	var errs []error
	// Pools that hold the place come first. Other Clusters then never see it free while it passes between two pools.
	for _, holdsPlace := range []bool{true, false} {
		for _, object := range wanted {
			if (object.Place != nil) != holdsPlace {
				continue
			}
			delete(unwanted, object.Name)
			if err := p.writeRollout(object); err != nil {
				errs = append(errs, fmt.Errorf("writing MachineRollout %s: %w", object.Name, markStale(err)))
			} else {
				p.recordEvents(record.Owner(object.Pool), events)
			}
		}
	}
	for name, object := range unwanted {
		if err := p.Client.Delete(p.ctx, &object); client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("deleting MachineRollout %s: %w", name, err))
			continue
		}
		delete(p.rollouts, name)
		p.memory.dropRollout(p.key, name)
	}
	return errors.Join(errs...)
}

// writeRollout leaves others' labels and annotations, and fails if the object has changed since it was read.
func (p *pass) writeRollout(wanted interlockv1.MachineRollout) error {
	stored, exists := p.rollouts[wanted.Name]
	if exists && sameRollout(&stored, &wanted) {
		return nil
	}
	object := wanted.DeepCopy()
	var err error
	if exists {
		object.ObjectMeta = *stored.ObjectMeta.DeepCopy()
		object.Labels, object.OwnerReferences = labels.Merge(stored.Labels, wanted.Labels), slices.Clone(wanted.OwnerReferences)
		err = p.Client.Update(p.ctx, object)
	} else {
		err = p.Client.Create(p.ctx, object)
	}
	if err != nil {
		if apierrors.IsNotFound(err) {
			p.memory.dropRollout(p.key, wanted.Name)
		}
		return err
	}
	object.ManagedFields = nil
	p.rollouts[object.Name] = *object
	p.memory.wroteRollout(p.key, *object)
	return nil
}

// sameRollout compares the parts that Interlock writes.
func sameRollout(stored, wanted *interlockv1.MachineRollout) bool {
	a, b := *stored, *wanted
	for _, object := range []*interlockv1.MachineRollout{&a, &b} {
		object.TypeMeta, object.ObjectMeta = metav1.TypeMeta{}, metav1.ObjectMeta{OwnerReferences: object.OwnerReferences}
	}
	return stored.Labels[clusterv1.ClusterNameLabel] == wanted.ClusterName && equality.Semantic.DeepEqual(a, b)
}

// tidyCluster is locked to the Cluster as it was read, so that a request which has come since is not removed unseen.
func (p *pass) tidyCluster() (changed bool, err error) {
	if !hasRequest(p.cluster) && !record.HasUnmigrated(p.cluster) {
		return false, nil
	}
	tidy := p.cluster.DeepCopy()
	delete(tidy.Annotations, interlockv1.PromoteAnnotation)
	delete(tidy.Annotations, interlockv1.RetryRolloutAnnotation)
	delete(tidy.Annotations, interlockv1.RequestReasonAnnotation)
	// A damaged record is left for the cluster controller, which writes a new one.
	if stored, err := record.Read[record.Cluster](tidy); err == nil {
		stored.Unmigrated = nil
		record.Write(tidy, stored)
	}
	if maps.Equal(tidy.Annotations, p.cluster.Annotations) {
		return false, nil
	}
	if err := p.Client.Patch(p.ctx, tidy, reconciling.LockedTo(p.cluster)); err != nil {
		return false, fmt.Errorf("patching the Cluster: %w", markStale(err))
	}
	p.cluster = tidy
	p.memory.wroteCluster(tidy)
	return true, nil
}

func hasRequest(cluster *clusterv1.Cluster) bool {
	return metav1.HasAnnotation(cluster.ObjectMeta, interlockv1.PromoteAnnotation) || metav1.HasAnnotation(cluster.ObjectMeta, interlockv1.RetryRolloutAnnotation)
}

func (p *pass) recordEvents(pool record.Owner, events []rollout.Event) {
	for _, event := range events {
		if event.Pool != pool {
			continue
		}
		kind := corev1.EventTypeNormal
		if event.Warning {
			kind = corev1.EventTypeWarning
		}
		if event.Reason == interlockv1.RolloutHaltedReason {
			metrics.RolloutHalted()
		}
		ctrl.LoggerFrom(p.ctx).Info(event.Message, "reason", event.Reason)
		reconciling.Event(p.Recorder, p.cluster, kind, event.Reason, event.Message)
		if event.ForHistory != "" {
			p.recordInHistory(event)
		}
	}
}

func (p *pass) recordInHistory(event rollout.Event) {
	kept := interlockv1.HistoryEvent{
		At: metav1.NewTime(p.Clock.Now()).Rfc3339Copy(), What: event.Reason, Pool: interlockv1.PoolReference(event.Pool), Message: event.ForHistory,
	}
	if event.Reason != interlockv1.HistoryRolloutHalted {
		kept.Reason = p.cluster.Annotations[interlockv1.RequestReasonAnnotation]
	}
	p.History(p.key, kept)
}
