package main

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/capi-interlock/interlock/test/sandbox"
)

// requests counts requests, whether they succeeded or not.
type requests struct {
	writes, reads, watches int
	// probes ask for no object: the GET / with which Cluster API's clustercache checks a connection, and API discovery.
	probes int
	// machineWrites, evictions and notices, which are pods' events, are among the writes, and lists among the reads.
	machineWrites, evictions, notices, lists int
}

var requestParser = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// counter is a loopback proxy that is the manager's only way to an API server.
type counter struct {
	*sandbox.Relay

	mu   sync.Mutex
	seen requests
	// watchedNodes are those whose pods were ever watched. wideReads counts all lists and watches of more than one Node's pods.
	watchedNodes sets.Set[string]
	wideReads    int
}

func (f *fleet) newCounter(api *sandbox.APIServer, user string, groups ...string) (*counter, error) {
	c := &counter{}
	relay, err := api.NewRelay(func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		c.count(r)
		forward.ServeHTTP(w, r)
	}, user, groups...)
	if err != nil {
		return nil, err
	}
	c.Relay = relay
	f.onStop(relay.Stop)
	return c, nil
}

func (c *counter) count(r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info, err := requestParser.NewRequestInfo(r)
	switch {
	case r.Method != http.MethodGet:
		c.seen.writes++
	case err == nil && !info.IsResourceRequest:
		c.seen.probes++
	case r.URL.Query().Get("watch") == "true":
		c.seen.watches++
	default:
		c.seen.reads++
	}
	if err == nil && info.Resource == "pods" && (info.Verb == "list" || info.Verb == "watch") {
		c.notePodsRead(info.Verb, r.URL.Query().Get("fieldSelector"))
	}
	switch {
	case err != nil:
	case info.Resource == "events" && info.APIGroup == "" && info.Verb == "create":
		c.seen.notices++
	case info.Verb == "list":
		c.seen.lists++
	case info.Subresource == "eviction":
		c.seen.evictions++
	case info.Resource == "machines" && r.Method != http.MethodGet:
		c.seen.machineWrites++
	}
}

func (c *counter) notePodsRead(verb, fieldSelector string) {
	switch node, isOfOne := strings.CutPrefix(fieldSelector, "spec.nodeName="); {
	case !isOfOne:
		c.wideReads++
	case verb == "watch" && c.watchedNodes == nil:
		c.watchedNodes = sets.New(node)
	case verb == "watch":
		c.watchedNodes.Insert(node)
	}
}

// take returns the requests since it was last called.
func (c *counter) take() requests {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := c.seen
	c.seen = requests{}
	return seen
}

// countedManager is a manager whose every request is counted.
type countedManager struct {
	*manager
	management, workload *counter
}

// startCountedManager is for Clusters that share one workload API server.
func (f *fleet) startCountedManager(ctx context.Context, clusters ...*sandbox.Cluster) (m countedManager, err error) {
	cluster := clusters[0]
	if m.management, err = f.newCounter(cluster.Management, sandbox.InterlockUser); err != nil {
		return m, err
	}
	if m.workload, err = f.newCounter(cluster.Workload.APIServer, "cluster-api", "system:masters"); err != nil {
		return m, err
	}
	if err := forEach(ctx, len(clusters), func(ctx context.Context, i int) error { return clusters[i].SetKubeconfig(ctx, m.workload.Kubeconfig) }); err != nil {
		return m, err
	}
	path := filepath.Join(f.bare.Dir, f.namespace+"-counted.kubeconfig")
	if err := os.WriteFile(path, m.management.Kubeconfig, 0o600); err != nil {
		return m, err
	}
	m.manager, err = f.startManager(ctx, path)
	return m, err
}
