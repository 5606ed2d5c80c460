package hook

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
)

// DefaultDeniedRanges are link-local addresses, and the metadata services that clouds keep outside them.
var DefaultDeniedRanges = []string{
	"169.254.0.0/16",
	"fe80::/10",
	"fd00:ec2::/32",      // AWS
	"fd20:ce::254/128",   // Google Cloud
	"168.63.129.16/32",   // Azure
	"100.100.100.200/32", // Alibaba Cloud
	"192.0.0.192/32",     // Oracle Cloud
}

var (
	errDenied = errors.New("the endpoint's address is in a range that --http-hook-denied-ranges refuses")
	nat64     = netip.MustParsePrefix("64:ff9b::/96")
)

// guard is the ranges that a hook may not connect to.
type guard []netip.Prefix

// control runs after the name is resolved and before the connection is made, so no DNS answer gets round it.
func (g guard) control(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err != nil || g.denies(target.Addr()) {
		return errDenied
	}
	return nil
}

func (g guard) denies(address netip.Addr) bool {
	// A prefix contains neither an address with a zone nor an IPv4 address in IPv6 dress.
	address = address.WithZone("").Unmap()
	if bytes := address.As16(); nat64.Contains(address) && g.denies(netip.AddrFrom4([4]byte(bytes[12:]))) {
		return true
	}
	return slices.ContainsFunc(g, func(denied netip.Prefix) bool { return denied.Contains(address) })
}
