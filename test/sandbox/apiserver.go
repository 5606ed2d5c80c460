package sandbox

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// APIServer is a kube-apiserver, and a client of it with every right and no cache or rate limit.
type APIServer struct {
	client.WithWatch
	Process *Process
	Config  *rest.Config
	// Kubeconfig is the path of a file that holds Config.
	Kubeconfig string

	name string
	port port
	ca   *authority
}

// startEtcd starts the one etcd in which each API server has its own prefix.
func (s *Sandbox) startEtcd(ctx context.Context) error {
	var clients, peers port
	if err := s.reservePorts(&clients, &peers); err != nil {
		return err
	}
	s.etcdURL = "http://" + clients.address()
	peerURL := "http://" + peers.address()
	etcd := s.newTool("etcd", "etcd",
		"--data-dir="+s.etcdDir(),
		"--listen-client-urls="+s.etcdURL,
		"--advertise-client-urls="+s.etcdURL,
		"--listen-peer-urls="+peerURL,
		"--initial-advertise-peer-urls="+peerURL,
		"--initial-cluster=default="+peerURL,
		"--quota-backend-bytes=8000000000",
		"--unsafe-no-fsync",
	)
	// The setting has another name from etcd 3.6 on. An unknown flag is an error, and an unknown variable is not.
	etcd.env = append(etcd.env, "ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL=5s", "ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL=5s")
	etcd.ready = probe(http.DefaultClient, s.etcdURL+"/health")
	return etcd.Start(ctx)
}

func (s *Sandbox) etcdDir() string { return filepath.Join(s.Dir, "etcd") }

func (s *Sandbox) startAPIServer(ctx context.Context, name string, extraArgs ...string) (*APIServer, error) {
	features, err := featureArgs()
	if err != nil {
		return nil, err
	}
	ca, err := newAuthority(name)
	if err != nil {
		return nil, err
	}
	a := &APIServer{name: name, ca: ca, Kubeconfig: filepath.Join(s.Dir, name+".kubeconfig")}
	if err := s.reservePorts(&a.port); err != nil {
		return nil, err
	}
	certs := filepath.Join(s.Dir, name+"-certs")
	if err := ca.writeServingCerts(certs); err != nil {
		return nil, err
	}
	if err := a.WriteKubeconfig(a.Kubeconfig, "admin", "system:masters"); err != nil {
		return nil, err
	}
	if a.Config, err = clientcmd.BuildConfigFromFlags("", a.Kubeconfig); err != nil {
		return nil, err
	}
	a.Config.QPS = -1
	a.Config.WarningHandler = rest.NoWarnings{}
	httpClient, err := rest.HTTPClientFor(a.Config)
	if err != nil {
		return nil, err
	}
	if a.WithWatch, err = client.NewWithWatch(a.Config, client.Options{Scheme: Scheme, HTTPClient: httpClient}); err != nil {
		return nil, err
	}

	a.Process = s.newTool(name+"-apiserver", "kube-apiserver", slices.Concat([]string{
		"--bind-address=" + loopback,
		"--advertise-address=" + loopback,
		"--secure-port=" + a.port.String(),
		"--endpoint-reconciler-type=none",
		"--etcd-servers=" + s.etcdURL,
		"--etcd-prefix=/" + name,
		"--tls-cert-file=" + filepath.Join(certs, "tls.crt"),
		"--tls-private-key-file=" + filepath.Join(certs, "tls.key"),
		"--client-ca-file=" + filepath.Join(certs, "ca.crt"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + filepath.Join(certs, "tls.key"),
		"--service-account-signing-key-file=" + filepath.Join(certs, "tls.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
		"--authorization-mode=RBAC",
		"--allow-privileged",
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
		// No container runs, so pods need not wait for a service account.
		"--disable-admission-plugins=ServiceAccount",
		"--enable-priority-and-fairness=false",
		"--max-requests-inflight=0",
		"--max-mutating-requests-inflight=0",
	}, features, extraArgs)...)
	a.Process.ready = probe(httpClient, a.Config.Host+"/readyz")
	return a, a.Process.Start(ctx)
}

// CA is the authority that signs the server's certificate and those of its clients.
func (a *APIServer) CA() KeyPair { return a.ca.KeyPair }

// NewKubeconfig returns a kubeconfig with a fresh certificate for a user.
func (a *APIServer) NewKubeconfig(user string, groups ...string) ([]byte, error) {
	pair, err := a.ca.issue(user, groups...)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{a.name: {Server: "https://" + a.port.address(), CertificateAuthorityData: a.ca.Cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*clientcmdapi.Context{a.name: {Cluster: a.name, AuthInfo: user}},
		CurrentContext: a.name,
	})
}

// WriteKubeconfig writes the result of NewKubeconfig to a file.
func (a *APIServer) WriteKubeconfig(path, user string, groups ...string) error {
	kubeconfig, err := a.NewKubeconfig(user, groups...)
	if err != nil {
		return err
	}
	return os.WriteFile(path, kubeconfig, 0o600)
}

// startControllerManager runs some of Kubernetes' own controllers against an API server.
func (s *Sandbox) startControllerManager(ctx context.Context, api *APIServer, args ...string) (*Process, error) {
	p := s.newTool(api.name+"-controller-manager", "kube-controller-manager", append([]string{
		"--kubeconfig=" + api.Kubeconfig,
		"--secure-port=0",
		"--leader-elect=false",
		"--kube-api-qps=1000",
		"--kube-api-burst=2000",
	}, args...)...)
	return p, p.Start(ctx)
}
