package hook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/capi-interlock/interlock/internal/state"
)

const (
	requestTimeout   = 30 * time.Second
	maxResponseBytes = 64 << 10

	urlKey = "url"
	caKey  = "ca.crt"
)

// endpoint is where an http hook posts. Any part of it may be secret, so no message ever quotes it.
type endpoint struct {
	url    string
	header http.Header
	// roots is nil for the system's.
	roots *x509.CertPool
}

// answer is what one request came to. With no result, it is to be repeated.
type answer struct {
	result     state.HookResult
	detail     string
	retryAfter time.Duration
}

func newEndpoint(specURL string, secret *corev1.Secret) (endpoint, error) {
	e := endpoint{url: cmp.Or(specURL, strings.TrimSpace(string(secret.Data[urlKey]))), header: http.Header{}}
	if parsed, err := url.Parse(e.url); err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		if specURL != "" {
			return endpoint{}, errors.New("spec.http.url is not an http or https URL")
		}
		return endpoint{}, fmt.Errorf("key %s of Secret %s is missing, or not an http or https URL", urlKey, secret.Name)
	}
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		// A value that came from a file or from echo ends in a newline.
		value := strings.TrimSpace(string(secret.Data[key]))
		switch {
		case key == urlKey:
		case key == caKey:
			if e.roots = x509.NewCertPool(); !e.roots.AppendCertsFromPEM(secret.Data[key]) {
				return endpoint{}, fmt.Errorf("key %s of Secret %s holds no PEM certificate", key, secret.Name)
			}
		case !httpguts.ValidHeaderFieldValue(value):
			return endpoint{}, fmt.Errorf("key %s of Secret %s is not valid as the value of a header", key, secret.Name)
		default:
			e.header.Set(key, value)
		}
	}
	return e, nil
}

func (e endpoint) post(ctx context.Context, denied guard, facts facts, clock clock.PassiveClock) answer {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// Facts are strings, so marshalling cannot fail.
	body, _ := json.Marshal(facts)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return answer{result: state.HookFailed, detail: "the URL is not valid"}
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"interlock"}}
	maps.Copy(request.Header, e.header)
	request.Header.Set("Idempotency-Key", facts.IdempotencyKey)
	request.Host = cmp.Or(e.header.Get("Host"), request.Host)

	// A bare Transport follows no redirect. It is given no proxy, which would connect where the guard cannot see.
	transport := &http.Transport{
		DialContext:            (&net.Dialer{Control: denied.control}).DialContext,
		TLSClientConfig:        &tls.Config{RootCAs: e.roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseBytes,
	}
	defer transport.CloseIdleConnections()
	if user := request.URL.User; user != nil && request.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return answerOfError(err)
	}
	defer response.Body.Close()
	// The body is never shown, since it may echo the request's secrets. A short one is read so as not to hang up on it.
	if response.ContentLength > 0 {
		_, _ = io.CopyN(io.Discard, response.Body, min(response.ContentLength, maxResponseBytes))
	}
	return answerOfResponse(response, clock.Now())
}

func answerOfResponse(response *http.Response, now time.Time) answer {
	code := response.StatusCode
	a := answer{detail: strings.TrimSpace(fmt.Sprintf("the endpoint answered %d %s", code, http.StatusText(code)))}
	switch {
	case code == http.StatusAccepted, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= 500:
		a.retryAfter = retryAfter(response.Header.Get("Retry-After"), now)
	case code >= 200 && code < 300:
		a.result = state.HookSucceeded
	case code >= 300 && code < 400:
		a.result = state.HookFailed
		a.detail += ", and redirects are not followed"
	default:
		a.result = state.HookFailed
	}
	return a
}

func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return max(at.Sub(now), 0)
	}
	return 0
}

// answerOfError words the failure itself: Go's errors quote hosts and addresses, and ports that differ each time.
func answerOfError(err error) answer {
	var (
		dns          *net.DNSError
		verification *tls.CertificateVerificationError
		network      net.Error
	)
	switch {
	case errors.Is(err, errDenied):
		return answer{result: state.HookFailed, detail: errDenied.Error()}
	case errors.As(err, &dns):
		return answer{detail: "the endpoint's host name does not resolve"}
	case errors.As(err, &verification):
		return answer{detail: "the endpoint's certificate is expired, for another name, or not signed by a trusted CA (key " + caKey + " of the hook's Secret)"}
	case errors.As(err, &network) && network.Timeout():
		return answer{detail: "the endpoint did not answer in time"}
	case errors.Is(err, syscall.ECONNREFUSED):
		return answer{detail: "the endpoint refused the connection"}
	default:
		return answer{detail: "the connection to the endpoint failed"}
	}
}
