package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/controller/reconciling"
	"github.com/capi-interlock/interlock/internal/policy"
)

const (
	// refusedRetry is how often to try a cluster that refuses the admission policy: no event announces an upgrade.
	refusedRetry = 5 * time.Minute
	// admissionLag covers API servers, which go on applying a deleted admission policy for about a second.
	admissionLag = 3 * time.Second
)

var errNotServed = errors.New("the workload cluster does not serve MutatingAdmissionPolicy: it needs Kubernetes 1.36, " +
	"or 1.34 with the feature gate MutatingAdmissionPolicy and the API admissionregistration.k8s.io/v1beta1")

// reconcileAdmissionPolicy saves the record before it touches the workload cluster, so that an admission policy never
// exists without a record of it.
func (r *Reconciler) reconcileAdmissionPolicy(ctx context.Context, s *scope) (ctrl.Result, error) {
	wantedBy, recheck, err := r.wantingAdmissionPolicy(s)
	if err != nil {
		return ctrl.Result{}, cmp.Or(r.save(ctx, s), err)
	}
	if len(wantedBy) == 0 && len(s.record.AdmissionPolicyFor) == 0 {
		s.record.AdmissionPolicyError = ""
		return recheck, r.save(ctx, s)
	}
	wanted := len(wantedBy) > 0 && s.record.HadPassedNode
	if wanted {
		s.record.AdmissionPolicyFor = wantedBy
		r.removedAt.Delete(client.ObjectKeyFromObject(s.cluster))
	} else {
		s.record.AdmissionPolicyError = ""
	}
	if err := r.save(ctx, s); err != nil || len(s.record.AdmissionPolicyFor) == 0 {
		return ctrl.Result{}, err
	}
	if !wanted {
		return r.removeAdmissionPolicy(ctx, s)
	}

	switch err := applyAdmissionPolicy(ctx, s); {
	case err == nil:
		s.record.AdmissionPolicyError = ""
		return ctrl.Result{}, r.save(ctx, s)
	case errors.Is(err, errNotServed), apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsNotFound(err):
		return ctrl.Result{RequeueAfter: refusedRetry}, r.reportRefusal(ctx, s, err)
	default:
		return ctrl.Result{}, err
	}
}

// wantingAdmissionPolicy names the policies that ask for it. One that has gates for a Machine of this Cluster does so
// by default, but only if the workload cluster serves the API.
func (r *Reconciler) wantingAdmissionPolicy(s *scope) (names []string, recheck ctrl.Result, _ error) {
	asks := func(p policy.Policy) bool { return ptr.Deref(p.Spec.Readiness.TaintAtAdmission, false) }
	wanting := s.policies.Filter(func(p policy.Policy) bool {
		return asks(p) || (p.TaintsAtAdmissionByDefault() && slices.ContainsFunc(s.machines, func(m clusterv1.Machine) bool { return p.Selects(s.cluster, m.Labels) }))
	})
	if !s.record.HadPassedNode || len(wanting) == len(wanting.Filter(asks)) {
		return wanting.Names(), ctrl.Result{}, nil
	}
	key := client.ObjectKeyFromObject(s.cluster)
	stored, _ := r.unservedAt.Load(key)
	if at, known := stored.(time.Time); known && r.Clock.Since(at) < refusedRetry {
		return wanting.Filter(asks).Names(), reconciling.At(at.Add(refusedRetry), r.Clock.Now()), nil
	}
	c, err := s.session.Client()
	if err == nil {
		_, err = servedObjects(c.RESTMapper())
	}
	if errors.Is(err, errNotServed) {
		r.unservedAt.Store(key, r.Clock.Now())
		return wanting.Filter(asks).Names(), ctrl.Result{RequeueAfter: refusedRetry}, nil
	}
	return wanting.Names(), ctrl.Result{}, err
}

func (r *Reconciler) reportRefusal(ctx context.Context, s *scope, refusal error) error {
	message := fmt.Sprintf("%.512s", refusal)
	if s.record.AdmissionPolicyError == message {
		return nil
	}
	s.record.AdmissionPolicyError = message
	if err := r.save(ctx, s); err != nil {
		return err
	}
	r.Recorder.Eventf(s.cluster, nil, corev1.EventTypeWarning, interlockv1.AdmissionPolicyErrorReason, "TaintAtAdmission",
		"New Nodes are tainted only once Interlock sees them, and not as they register: %s", message)
	return nil
}

func applyAdmissionPolicy(ctx context.Context, s *scope) error {
	c, err := s.session.Client()
	if err != nil {
		return err
	}
	objects, err := servedObjects(c.RESTMapper())
	if err != nil {
		return err
	}
	for _, object := range objects {
		s.session.Watch(object.resource, "", "", "metadata.name="+interlockv1.AdmissionPolicyName)
	}
	for _, object := range objects {
		if _, err := controllerutil.CreateOrUpdate(ctx, client.WithFieldOwner(c, interlockv1.Owner), object.Object, object.setSpec); err != nil {
			return err
		}
	}
	return nil
}

// removeAdmissionPolicy clears the record last, because untaintUnownedNodes runs only while the record is there.
func (r *Reconciler) removeAdmissionPolicy(ctx context.Context, s *scope) (ctrl.Result, error) {
	c, err := s.session.Client()
	if err != nil {
		return ctrl.Result{}, err
	}
	objects, err := servedObjects(c.RESTMapper())
	if err != nil && !errors.Is(err, errNotServed) {
		return ctrl.Result{}, err
	}
	for _, object := range objects {
		// Only what exists is deleted, so that the waits below cause no writes.
		err := c.Get(ctx, client.ObjectKeyFromObject(object), object.Object)
		if err == nil {
			err = c.Delete(ctx, object.Object)
		}
		if client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
	}
	key := client.ObjectKeyFromObject(s.cluster)
	stored, _ := r.removedAt.LoadOrStore(key, r.Clock.Now())
	if removedAt, _ := stored.(time.Time); r.Clock.Since(removedAt) < admissionLag {
		return ctrl.Result{RequeueAfter: max(admissionLag-r.Clock.Since(removedAt), time.Millisecond)}, nil
	}
	nodes, err := s.session.Nodes()
	if err != nil {
		return ctrl.Result{}, err
	}
	if tainted := findTainted(s, nodes); len(tainted.unowned) > 0 || tainted.ofUngoverned > 0 {
		return ctrl.Result{}, nil
	}
	s.record.AdmissionPolicyFor = nil
	if err := r.save(ctx, s); err != nil {
		return ctrl.Result{}, err
	}
	r.removedAt.Delete(key)
	return ctrl.Result{}, nil
}

// servedObjects returns the admission policy and its binding in the newest version that the cluster serves.
func servedObjects(mapper meta.RESTMapper) ([]admissionObject, error) {
	for _, objects := range [][]admissionObject{v1Objects(), v1beta1Objects()} {
		resource := objects[0].resource
		_, err := mapper.RESTMapping(resource.GroupVersion().WithKind("MutatingAdmissionPolicy").GroupKind(), resource.Version)
		if err == nil {
			return objects, nil
		}
		if !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return nil, errNotServed
}
