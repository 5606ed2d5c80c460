package sandbox

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// port is a TCP port on the loopback interface.
type port int

func (p port) String() string  { return strconv.Itoa(int(p)) }
func (p port) address() string { return net.JoinHostPort(loopback, p.String()) }

// reservePorts finds ports that stay free while their process is down for a restart. They lie below the range that
// the kernel hands to clients, and holding the UDP port of the same number keeps other sandboxes off them.
func (s *Sandbox) reservePorts(ports ...*port) error {
	for attempts := 0; len(ports) > 0; attempts++ {
		if attempts == 1000 {
			return errors.New("found no free port on " + loopback)
		}
		candidate := port(20000 + rand.IntN(10000))
		reservation, err := net.ListenPacket("udp", candidate.address())
		if err != nil {
			continue
		}
		s.onStop(func() { reservation.Close() })
		if listener, err := net.Listen("tcp", candidate.address()); err == nil {
			listener.Close()
			*ports[0], ports = candidate, ports[1:]
		}
	}
	return nil
}
