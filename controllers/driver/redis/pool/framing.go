package pool

import (
	"net"
	"syscall"
)

// separateCommands has a connection send an empty line, which every server skips, after each command.
//
// Valkey 9.0 and 9.1 otherwise parse ahead. If a command then blocks, as SETSLOT and any paused
// write do, a later one that was read in two parts never runs.
func separateCommands(conn net.Conn) net.Conn {
	separated := &separatedConn{Conn: conn}
	if socket, ok := conn.(syscall.Conn); ok { // go-redis uses it to spot a closed connection.
		return struct {
			net.Conn
			syscallConn
		}{separated, socket}
	}
	return separated
}

type syscallConn = syscall.Conn

type separatedConn struct {
	net.Conn
	// number is the length being read; arguments and payload are what is left of a command and of its argument.
	number, arguments, payload int
	// oneWord commands get no empty line, which would use up an ASKING.
	oneWord bool
}

func (c *separatedConn) Write(p []byte) (int, error) {
	out, copied := make([]byte, 0, len(p)+len(p)/8), 0
	for i := 0; i < len(p); {
		if c.payload > 0 {
			n := min(c.payload, len(p)-i)
			i, c.payload = i+n, c.payload-n
			if c.payload == 0 && c.arguments == 0 && !c.oneWord {
				out, copied = append(append(out, p[copied:i]...), "\r\n"...), i
			}
			continue
		}
		switch b := p[i]; {
		case b >= '0' && b <= '9':
			c.number = 10*c.number + int(b-'0')
		case b == '\n' && c.arguments == 0:
			c.arguments, c.oneWord, c.number = c.number, c.number == 1, 0
		case b == '\n':
			c.arguments, c.payload, c.number = c.arguments-1, c.number+len("\r\n"), 0
		}
		i++
	}
	if _, err := c.Conn.Write(append(out, p[copied:]...)); err != nil {
		return 0, err
	}
	return len(p), nil
}
