package redistest

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"time"
)

// Delayed returns an address at which a tool sees the cluster across a link with
// that round trip. Each server gets a twin address, and the proxies swap the two
// in all that passes, so traffic between the servers is not delayed.
func (c *Cluster) Delayed(roundTrip time.Duration) string {
	direct := fmt.Sprintf("127.%d.%d.", c.subnet[0], c.subnet[1])
	twin := fmt.Sprintf("127.%d.%d.", c.subnet[0], c.subnet[1]+100)
	for _, address := range c.Addresses() {
		listener, err := net.Listen("tcp", strings.Replace(address, direct, twin, 1))
		c.Must(err)
		c.t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for {
				tool, err := listener.Accept()
				if err != nil {
					return
				}
				server, err := net.Dial("tcp", address)
				if err != nil {
					_ = tool.Close()
					continue
				}
				go relay(server, tool, twin, direct, roundTrip/2)
				go relay(tool, server, direct, twin, roundTrip/2)
			}
		}()
	}
	return strings.Replace(c.Addresses()[0], direct, twin, 1)
}

func relay(to, from net.Conn, old, replacement string, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	wire := make(chan packet, 1024)
	go func() {
		for p := range wire {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // The reader of a broken connection ends the relay.
		}
		_ = to.Close()
	}()
	defer close(wire)
	for buffer := make([]byte, 1<<18); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		wire <- packet{bytes.ReplaceAll(buffer[:n], []byte(old), []byte(replacement)), time.Now().Add(delay)}
	}
}
