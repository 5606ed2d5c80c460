package view

import (
	"cmp"
	"slices"

	"github.com/capi-interlock/interlock/internal/lib/text"
	"github.com/capi-interlock/interlock/internal/plugin/terminal"
	"github.com/capi-interlock/interlock/internal/status/hold"
)

// banner is a warning that is printed above a status, such as that drains are paused.
type banner struct {
	style         terminal.Style
	title, detail string
}

// banners are in the order in which they are printed. Each returns the zero banner where it does not apply.
var banners = []func(Cluster) banner{
	func(c Cluster) banner {
		if c.DrainsPaused == nil {
			return banner{}
		}
		return banner{terminal.Red, "PAUSED", cmp.Or(*c.DrainsPaused, "no reason given") + ". Nothing is drained until: kubectl interlock unpause"}
	},
	func(c Cluster) banner {
		if c.Unattended == "" {
			return banner{}
		}
		return banner{terminal.Red, "MANAGER DOWN", c.Unattended + ". What follows may be out of date. New Nodes stay tainted, and deleting Machines stay held"}
	},
	func(c Cluster) banner {
		switch {
		case !c.ExpeditedUntil.IsZero():
			return banner{terminal.Yellow, "EXPEDITED", hold.ExpediteIgnores + " are ignored until " + text.Time(c.ExpeditedUntil.Time)}
		case c.ExpediteError != "":
			return banner{terminal.Yellow, "NOT EXPEDITED", c.ExpediteError}
		default:
			return banner{}
		}
	},
	func(c Cluster) banner {
		if len(c.DryRunPolicies) == 0 {
			return banner{}
		}
		return banner{terminal.Yellow, "DRY RUN", "policy " + text.List(c.DryRunPolicies, 3) + " has mode DryRun, so it gates and holds nothing"}
	},
}

// PrintBanners prints each banner once, with the Clusters that it applies to.
func (s Status) PrintBanners(p terminal.Printer, all bool) {
	printed := false
	for _, of := range banners {
		order, clusters := groupAlike(s.Clusters, of)
		for _, b := range slices.DeleteFunc(order, func(b banner) bool { return b == banner{} }) {
			listed := maxAlike
			if printed = true; all {
				listed = len(clusters[b])
			}
			p.Line(b.style.Sprintf("%s", b.title), terminal.Plain.Sprintf(" %s: %s", text.List(clusters[b], listed), b.detail))
		}
	}
	if printed {
		p.Line()
	}
}

// groupAlike groups the Clusters' names by the result of say. order has the results in the order of first appearance.
func groupAlike[T comparable](clusters []Cluster, say func(Cluster) T) (order []T, names map[T][]string) {
	names = map[T][]string{}
	for _, c := range clusters {
		said := say(c)
		if names[said] = append(names[said], c.key()); len(names[said]) == 1 {
			order = append(order, said)
		}
	}
	return order, names
}
