package rollout

import (
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
	"github.com/capi-interlock/interlock/internal/fleet"
	"github.com/capi-interlock/interlock/internal/fleet/load"
)

// NodeOf is part of rollout.Reader.
func (p *pass) NodeOf(machine *clusterv1.Machine) (*corev1.Node, error) {
	return p.session.NodeOf(machine)
}

// ControlPlane is part of rollout.Reader.
func (p *pass) ControlPlane(pool *fleet.Pool) (revision string, change interlockv1.Change, err error) {
	template, err := load.ControlPlane(p.ctx, p.API, pool)
	if err != nil {
		p.toRetry = append(p.toRetry, err)
		return "", change, err
	}
	return template.Digest, interlockv1.Change{Release: template.Release, Version: template.Version, ControlPlane: true}, nil
}
