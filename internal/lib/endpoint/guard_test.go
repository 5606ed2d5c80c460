package endpoint

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"testing"

	. "github.com/onsi/gomega"
)

// The guard is only asked about these addresses: nothing connects to them.
func TestDefaultGuard(t *testing.T) {
	var defaults Guard
	for _, prefix := range DefaultDeniedRanges {
		defaults.Denied = append(defaults.Denied, netip.MustParsePrefix(prefix))
	}
	for address, denied := range map[string]bool{
		"169.254.169.254": true, "::ffff:169.254.169.254": true, "64:ff9b::a9fe:a9fe": true, "fe80::1%eth0": true,
		"fd00:ec2::254": true, "100.100.100.200": true, "168.63.129.16": true,
		"169.255.0.1": false, "10.0.0.1": false, "2001:db8::1": false, "64:ff9b::c000:207": false,
	} {
		NewWithT(t).Expect(defaults.denies(netip.MustParseAddr(address))).To(Equal(denied), address)
	}
}

func TestAProxyIsUsedOnlyIfAsked(t *testing.T) {
	answering := func(code int) *httptest.Server {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }))
		t.Cleanup(server.Close)
		return server
	}
	target, proxy := answering(http.StatusOK), answering(http.StatusAccepted)
	viaProxy := func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }
	send := func(guard Guard) string {
		response, err := Endpoint{}.Send(httptest.NewRequest(http.MethodGet, target.URL, nil), guard)
		if err != nil {
			return Describe(err)
		}
		defer response.Body.Close()
		return response.Status
	}
	g := NewWithT(t)
	g.Expect(send(Guard{})).To(Equal("200 OK"))
	g.Expect(send(Guard{Proxy: viaProxy})).To(Equal("202 Accepted"))

	denying := Guard{Proxy: viaProxy, Denied: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}}
	_, err := denying.proxyFor(httptest.NewRequest(http.MethodGet, target.URL, nil))
	g.Expect(err).To(MatchError(ErrDenied), "the proxy is not asked for what is denied")

	proxy.Close()
	g.Expect(send(Guard{Proxy: viaProxy})).To(Equal("the proxy cannot be reached"))
}
