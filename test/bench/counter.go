package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/cluster-api/util/secret"

	"github.com/capi-interlock/interlock/test/sandbox"
)

// requests counts requests, whether they succeeded or not.
type requests struct {
	writes, reads, watches int
	// probes are the GET / with which Cluster API's clustercache checks a connection.
	probes int
	// machineWrites and evictions are among the writes, and lists among the reads.
	machineWrites, evictions, lists int
}

var requestParser = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// counter is a loopback proxy that is the manager's only way to an API server.
type counter struct {
	kubeconfig []byte

	mu   sync.Mutex
	seen requests
}

func (f *fleet) newCounter(api *sandbox.APIServer, user string, groups ...string) (*counter, error) {
	kubeconfig, err := api.NewKubeconfig(user, groups...)
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(config.Host)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		return nil, err
	}

	c := &counter{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.count(r)
		proxy.ServeHTTP(w, r)
	}))
	f.onStop(func() {
		server.CloseClientConnections()
		server.Close()
	})
	c.kubeconfig, err = clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"counter": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"counter": {Cluster: "counter"}},
		CurrentContext: "counter",
	})
	return c, err
}

func (c *counter) count(r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case r.Method != http.MethodGet:
		c.seen.writes++
	case r.URL.Path == "/":
		c.seen.probes++
	case r.URL.Query().Get("watch") == "true":
		c.seen.watches++
	default:
		c.seen.reads++
	}
	switch info, err := requestParser.NewRequestInfo(r); {
	case err != nil:
	case info.Verb == "list":
		c.seen.lists++
	case info.Subresource == "eviction":
		c.seen.evictions++
	case info.Resource == "machines" && r.Method != http.MethodGet:
		c.seen.machineWrites++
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

func (f *fleet) startCountedManager(ctx context.Context, cluster *sandbox.Cluster) (m countedManager, err error) {
	if m.management, err = f.newCounter(cluster.Management, sandbox.InterlockUser); err != nil {
		return m, err
	}
	if m.workload, err = f.newCounter(cluster.Workload.APIServer, "cluster-api", "system:masters"); err != nil {
		return m, err
	}
	stored := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: secret.Name(cluster.Name, secret.Kubeconfig)}}
	if err := cluster.Management.Edit(ctx, stored, func() { stored.Data[secret.KubeconfigDataName] = m.workload.kubeconfig }); err != nil {
		return m, err
	}
	path := filepath.Join(f.bare.Dir, f.namespace+"-counted.kubeconfig")
	if err := os.WriteFile(path, m.management.kubeconfig, 0o600); err != nil {
		return m, err
	}
	m.manager, err = f.startManager(ctx, path)
	return m, err
}
