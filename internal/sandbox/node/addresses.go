package node

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// addresses hands out loopback addresses, each only once. It takes them from
// random 127.a.b.0/24 blocks, and holds a listener in each block so that no
// other sandbox on the machine takes the same one.
type addresses struct {
	mu    sync.Mutex
	block string
	last  int
	held  []net.Listener
}

func (a *addresses) next() (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.block == "" || a.last == 254 {
		if err := a.reserveBlock(); err != nil {
			return "", err
		}
	}
	a.last++
	return fmt.Sprintf("%s.%d", a.block, a.last), nil
}

func (a *addresses) reserveBlock() (err error) {
	for range 100 {
		block := fmt.Sprintf("127.%d.%d", 1+rand.IntN(254), rand.IntN(256))
		var listener net.Listener
		if listener, err = net.Listen("tcp4", block+".1:26378"); err == nil {
			a.block, a.last, a.held = block, 1, append(a.held, listener)
			return nil
		}
	}
	return fmt.Errorf("reserve loopback addresses for pods: %w", err)
}

func (a *addresses) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, listener := range a.held {
		_ = listener.Close()
	}
	a.held = nil
}
