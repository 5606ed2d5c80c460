package rollout

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet/inspect"
	"github.com/capi-interlock/interlock/internal/fleet/load"
	"github.com/capi-interlock/interlock/internal/policy"
	"github.com/capi-interlock/interlock/internal/record"
	"github.com/capi-interlock/interlock/internal/rollout"
)

// parsedRecords has a parsedRecord by Cluster, since each of a fleet's Clusters reads those of all the others.
var parsedRecords = lru.New(10_000)

type parsedRecord struct {
	text   string
	pacing record.Pacing
}

// peerOf shares the record, which must not be changed.
func (r *Reconciler) peerOf(cluster *clusterv1.Cluster) rollout.Peer {
	key, text := client.ObjectKeyFromObject(cluster), cluster.Annotations[interlockv1.StateAnnotation]
	found, _ := parsedRecords.Get(key)
	parsed, _ := found.(parsedRecord)
	if parsed.text != text {
		// A record that cannot be read proves nothing, and holds no place.
		stored, _ := record.Read[record.Cluster](cluster)
		parsed = parsedRecord{text, stored.Pacing}
		parsedRecords.Add(key, parsed)
	}
	return rollout.Peer{
		Namespace: cluster.Namespace, Name: cluster.Name, Labels: cluster.Labels, Record: parsed.pacing,
		Paused: inspect.DrainsArePaused(cluster), Elsewhere: !r.Serves(cluster),
	}
}

func (p *pass) peers(reader client.Reader, options ...client.ListOption) (peers []rollout.Peer, _ error) {
	var clusters clusterv1.ClusterList
	if err := reader.List(p.ctx, &clusters, append(options, client.UnsafeDisableDeepCopy)...); err != nil {
		return nil, fmt.Errorf("listing Clusters: %w", err)
	}
	for i := range clusters.Items {
		if cluster := &clusters.Items[i]; cluster.DeletionTimestamp.IsZero() {
			peers = append(peers, p.peerOf(p.memory.newest(cluster)))
		}
	}
	slices.SortFunc(peers, func(a, b rollout.Peer) int { return strings.Compare(a.Key(), b.Key()) })
	return peers, nil
}

// Selected is part of rollout.Directory.
func (p *pass) Selected(wave policy.Wave) ([]rollout.Peer, error) {
	p.memory.follow(p.key, func(f *following) { f.waves = append(f.waves, wave.Clusters) })
	selected := client.MatchingLabelsSelector{Selector: wave.Clusters}
	switch {
	case wave.Namespaces == nil:
		return p.retrying(p.peers(p.Client, client.InNamespace(wave.Namespace), selected))
	case !p.CrossNamespace:
		return nil, errors.New("it has a namespaceSelector. To go on, start the manager with --allow-cross-namespace-waves")
	case p.Namespace != "":
		return nil, fmt.Errorf("this manager sees only namespace %s. To go on, shard with --watch-filter instead of --namespace", p.Namespace)
	}
	namespaces := &metav1.PartialObjectMetadataList{}
	namespaces.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NamespaceList"))
	if err := p.Client.List(p.ctx, namespaces, client.MatchingLabelsSelector{Selector: wave.Namespaces}, client.UnsafeDisableDeepCopy); err != nil {
		return p.retrying(nil, fmt.Errorf("listing namespaces: %w", err))
	}
	names := sets.New[string]()
	for i := range namespaces.Items {
		names.Insert(namespaces.Items[i].Name)
	}
	peers, err := p.peers(p.Client, selected)
	return p.retrying(slices.DeleteFunc(peers, func(peer rollout.Peer) bool { return !names.Has(peer.Namespace) }), err)
}

func (p *pass) retrying(peers []rollout.Peer, err error) ([]rollout.Peer, error) {
	p.toRetry = append(p.toRetry, err)
	return peers, err
}

// WavesOf is part of rollout.Directory.
func (p *pass) WavesOf(peer rollout.Peer) (waves []policy.Wave) {
	policies, err := load.Policies(p.ctx, p.Client, peer.Namespace)
	p.toRetry = append(p.toRetry, err)
	for _, other := range policies {
		if wave, found := other.Wave(); found && other.Enforces() && other.SelectsLabels(peer.Labels) {
			waves = append(waves, wave)
		}
	}
	return waves
}

// Neighbours is part of rollout.Directory. If they cannot be listed, confirmPlace keeps the limit.
func (p *pass) Neighbours(self rollout.Peer) []rollout.Peer {
	p.memory.follow(p.key, func(f *following) { f.places = true })
	if place := self.Record.Place; place == nil || !place.Taken {
		line, _ := p.lines.LoadOrStore(self.Namespace, &sync.Mutex{})
		line.(*sync.Mutex).Lock()
		p.unlock = line.(*sync.Mutex).Unlock
	}
	peers, _ := p.retrying(p.peers(p.Client, client.InNamespace(self.Namespace)))
	return peers
}

// confirmPlace gives a place back that another manager, or one before this, has taken at the same time.
func (p *pass) confirmPlace(stored record.Cluster, limits []policy.ClusterLimit) error {
	live, err := p.peers(p.API, client.InNamespace(p.key.Namespace))
	if err == nil && !rollout.Overbooked(p.peerOf(p.cluster), live, limits) {
		return nil
	}
	place := *stored.Pacing.Place
	place.Taken, stored.Pacing.Place = false, &place
	changed := p.cluster.DeepCopy()
	record.Write(changed, stored)
	if err := errors.Join(err, p.write(changed)); err != nil {
		return err
	}
	return apierrors.NewConflict(clusterv1.GroupVersion.WithResource("clusters").GroupResource(), p.key.Name, errors.New("its place was taken"))
}
