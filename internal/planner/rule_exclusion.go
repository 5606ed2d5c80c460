package planner

import (
	interlockv1 "github.com/capi-interlock/interlock/api/v1alpha1"
)

func (p *planner) exclusion(m *Machine) *Decision {
	if m.Exclusion == "" || m.OverCap || !m.Outdated || m.Marked {
		return nil
	}
	held := &Decision{Reason: interlockv1.ExcludedReason, Message: m.Exclusion}
	if m.SetAside != ForExclusion && (m.SetAside != NotAside || p.pools[m.Owner].Kind.CanSetAside()) {
		held.SetAside = ForExclusion
	}
	return held
}
