package sandbox

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/cluster-api/util/secret"
)

// Relay is a loopback proxy to an API server.
type Relay struct {
	Kubeconfig []byte
	server     *httptest.Server
}

// NewRelay has serve handle each request. What that forwards reaches the API server as from this user.
func (a *APIServer) NewRelay(serve func(w http.ResponseWriter, r *http.Request, forward http.Handler), user string, groups ...string) (*Relay, error) {
	kubeconfig, err := a.NewKubeconfig(user, groups...)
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

	relay := &Relay{server: httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, proxy) }))}
	relay.Kubeconfig, err = clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"relay": {Server: relay.server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"relay": {Cluster: "relay"}},
		CurrentContext: "relay",
	})
	return relay, err
}

// Stop also ends the watches that go through it.
func (r *Relay) Stop() {
	// Otherwise a client could open a new watch, which Close would wait for.
	_ = r.server.Listener.Close()
	r.server.CloseClientConnections()
	r.server.Close()
}

// SetKubeconfig changes how Cluster API and Interlock reach the workload cluster.
func (c *Cluster) SetKubeconfig(ctx context.Context, kubeconfig []byte) error {
	stored := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: secret.Name(c.Name, secret.Kubeconfig)}}
	return c.Management.Edit(ctx, stored, func() { stored.Data[secret.KubeconfigDataName] = kubeconfig })
}
