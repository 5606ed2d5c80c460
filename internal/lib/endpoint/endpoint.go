// Package endpoint reaches the HTTP servers that users name, for hooks and checks. Any part of an endpoint may be
// secret, so no message ever quotes it.
package endpoint

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
)

const (
	urlKey         = "url"
	caKey          = "ca.crt"
	maxHeaderBytes = 64 << 10
)

// Endpoint is a server, and what to send it with each request.
type Endpoint struct {
	URL    string
	header http.Header
	// roots is nil for the system's.
	roots *x509.CertPool
}

// New reads an endpoint from a Secret. A hook's specURL, if there is one, stands in for the Secret's own.
func New(specURL string, secret *corev1.Secret) (Endpoint, error) {
	e := Endpoint{URL: cmp.Or(specURL, strings.TrimSpace(string(secret.Data[urlKey]))), header: http.Header{}}
	if parsed, err := url.Parse(e.URL); err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		if specURL != "" {
			return Endpoint{}, errors.New("spec.http.url is not an http or https URL")
		}
		return Endpoint{}, fmt.Errorf("key %s of Secret %s is missing, or not an http or https URL", urlKey, secret.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		// A value that came from a file or from echo ends in a newline.
		value := strings.TrimSpace(string(secret.Data[key]))
		switch {
		case key == urlKey:
		case key == caKey:
			if e.roots = x509.NewCertPool(); !e.roots.AppendCertsFromPEM(secret.Data[key]) {
				return Endpoint{}, fmt.Errorf("key %s of Secret %s holds no PEM certificate", key, secret.Name)
			}
		case !httpguts.ValidHeaderFieldValue(value):
			return Endpoint{}, fmt.Errorf("key %s of Secret %s is not valid as the value of a header", key, secret.Name)
		default:
			e.header.Set(key, value)
		}
	}
	return e, nil
}

// Sign adds the Secret's headers and the URL's credentials to a request.
func (e Endpoint) Sign(request *http.Request) {
	request.Header.Set("User-Agent", "interlock")
	maps.Copy(request.Header, e.header)
	request.Host = cmp.Or(e.header.Get("Host"), request.Host)
	if user := request.URL.User; user != nil && request.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
}

// Send makes one request. It follows no redirect.
func (e Endpoint) Send(request *http.Request, guard Guard) (*http.Response, error) {
	transport := &http.Transport{
		Proxy:                  guard.proxyFor,
		DialContext:            (&net.Dialer{Control: guard.control}).DialContext,
		TLSClientConfig:        &tls.Config{RootCAs: e.roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	return transport.RoundTrip(request)
}

// Echoed reports whether a text from the server repeats part of what the Secret had it sent.
func (e Endpoint) Echoed(text string) bool {
	secrets := slices.Concat(slices.Collect(maps.Values(e.header))...)
	if parsed, err := url.Parse(e.URL); err == nil {
		password, _ := parsed.User.Password()
		secrets = append(secrets, password, parsed.Host)
		secrets = append(secrets, strings.Split(parsed.Path, "/")...)
		secrets = append(secrets, slices.Concat(slices.Collect(maps.Values(parsed.Query()))...)...)
	}
	// Shorter words, such as Bearer or api, are no secret, and would be found in many an honest message. Nor is
	// "prometheus", which is in many a URL and many a label.
	const shortest = 8
	return slices.ContainsFunc(strings.Fields(strings.Join(secrets, " ")), func(word string) bool {
		return len(word) >= shortest && word != "prometheus" && strings.Contains(text, word)
	})
}

// Describe words a failure of Send. Go's errors quote hosts and addresses, and ports that differ each time.
func Describe(err error) string {
	var (
		dns          *net.DNSError
		verification *tls.CertificateVerificationError
		network      net.Error
		operation    *net.OpError
	)
	switch {
	case errors.Is(err, ErrDenied):
		return ErrDenied.Error()
	case errors.As(err, &operation) && operation.Op == "proxyconnect":
		return "the proxy cannot be reached"
	case errors.As(err, &dns):
		return "the endpoint's host name does not resolve"
	case errors.As(err, &verification):
		return "the endpoint's certificate is expired, for another name, or not signed by a trusted CA (key " + caKey + " of its Secret)"
	case errors.As(err, &network) && network.Timeout():
		return "the endpoint did not answer in time"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the endpoint refused the connection"
	default:
		return "the connection to the endpoint failed"
	}
}
