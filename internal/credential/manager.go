// Package credential runs a kubeconfig's credential plugins on client-go's behalf.
//
// client-go runs a plugin under a lock and with no deadline, so one that hangs stops every request
// for good. Here client-go runs only a relay, which asks this process for the plugin's answer.
package credential

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// Manager holds the plugins of one process, and decides whether they may use the terminal.
type Manager struct {
	life, terminal context.Context
	end, takeBack  context.CancelFunc
	// exiting ends when the process has been told to exit.
	exiting   context.Context
	beginExit context.CancelFunc
	// keyboard is held by the plugin that has the terminal.
	keyboard     sync.Mutex
	serving      sync.WaitGroup
	shortTimeout atomic.Bool

	mu      sync.Mutex
	plugins map[string]*Plugin
}

// NewManager makes a manager whose plugins may use the terminal.
func NewManager() *Manager {
	k := &Manager{plugins: map[string]*Plugin{}}
	k.life, k.end = context.WithCancel(context.Background())
	k.terminal, k.takeBack = context.WithCancel(k.life)
	k.exiting, k.beginExit = context.WithCancel(context.Background())
	return k
}

// exitTimeout is how long a plugin may hold up the exit.
const exitTimeout = 5 * time.Second

// BeginExit is for a hang-up or SIGTERM. Plugins still run, since work may need a fresh token to
// reach a safe point, but the first that hangs ends them all.
func (k *Manager) BeginExit() { k.beginExit() }

// endIfSlowAtExit watches one run of a plugin, which ctx ends with.
func (k *Manager) endIfSlowAtExit(ctx context.Context) (forget func() bool) {
	return context.AfterFunc(k.exiting, func() {
		select {
		case <-ctx.Done():
		case <-time.After(exitTimeout):
			k.end()
		}
	})
}

// Adopt puts the relay in place of a configuration's plugin. It gives nil if there is none, or if
// no temporary folder can be written; client-go then runs the plugin itself.
func (k *Manager) Adopt(config *rest.Config) *Plugin {
	original := config.ExecProvider
	if original == nil || k.life.Err() != nil {
		return nil
	}
	// The same plugin keeps its relay, by which client-go finds the credentials that it has already.
	key := fmt.Sprintf("%q %q %q %q", config.Host, original.Command, original.Args, original.Env)
	k.mu.Lock()
	defer k.mu.Unlock()
	plugin := k.plugins[key]
	if plugin == nil {
		plugin = &Plugin{manager: k, config: *original}
		var err error
		if plugin.relay, err = k.listen(plugin); err != nil {
			return nil
		}
		k.plugins[key] = plugin
	}
	config.ExecProvider = new(plugin.relay)
	return plugin
}

// UseShortTimeout is for a console that is about to open, and offers Login: until then a plugin has the
// terminal to itself, and is ended as soon for silence as one that has no terminal.
func (k *Manager) UseShortTimeout() { k.shortTimeout.Store(true) }

// TakeTerminal ends any plugin that has the terminal, and keeps later ones off it.
func (k *Manager) TakeTerminal() {
	k.takeBack()
	k.keyboard.Lock()
	defer k.keyboard.Unlock()
}

// Close ends every plugin and relay, and removes their sockets.
func (k *Manager) Close() {
	k.end()
	k.serving.Wait()
}
