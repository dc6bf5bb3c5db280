package tidb

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/controllers/workload"
)

const (
	// PDPort is where PD serves its HTTP API.
	PDPort    = 2379
	scheduler = "evict-leader-scheduler"
)

// Store is one TiKV store.
type Store struct {
	ID       string
	Up       bool
	Leaders  int
	Evicting bool
}

// PD is a client of PD's HTTP API.
type PD struct {
	base string
	http *http.Client
}

// NewPD makes a client whose every connection comes from dial. secure is nil for plain HTTP.
func NewPD(host string, secure *tls.Config, dial func(context.Context) (net.Conn, error)) *PD {
	scheme := "http"
	if secure != nil {
		scheme = "https"
	}
	return &PD{base: fmt.Sprintf("%s://%s:%d/pd/api/v1", scheme, host, PDPort), http: &http.Client{
		Timeout: 15 * time.Second,
		Transport: &http.Transport{
			TLSClientConfig: secure,
			DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		},
	}}
}

// Close drops the client's connections.
func (p *PD) Close() { p.http.CloseIdleConnections() }

func (p *PD) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, p.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := p.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach PD: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, 32<<20))
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("PD answers %s to %s %s: %.200s", response.Status, method, path, bytes.TrimSpace(answer))
	}
	return answer, err
}

func get[T any](ctx context.Context, p *PD, path string) (value T, err error) {
	answer, err := p.call(ctx, http.MethodGet, path, nil)
	if err == nil {
		if err = json.Unmarshal(answer, &value); err != nil {
			err = fmt.Errorf("PD's answer to %s cannot be read: %w", path, err)
		}
	}
	return value, err
}

type storeList struct {
	Stores []struct {
		Store struct {
			ID      json.Number `json:"id"`
			Address string      `json:"address"`
			State   string      `json:"state_name"`
		} `json:"store"`
		Status struct {
			Leaders int `json:"leader_count"`
		} `json:"status"`
	} `json:"stores"`
}

// addMember leaves out a store that has been removed.
func addMember(members []workload.Member, pod, state string) []workload.Member {
	switch state {
	case "Up":
		return append(members, workload.Member{Name: pod})
	case "Tombstone":
		return members
	}
	return append(members, workload.Member{Name: pod, Down: state})
}

// Members gives the stores.
func (p *PD) Members(ctx context.Context) (members []workload.Member, err error) {
	list, err := get[storeList](ctx, p, "/stores")
	for _, entry := range list.Stores {
		host, _, _ := strings.Cut(entry.Store.Address, ":")
		pod, _, _ := strings.Cut(host, ".")
		members = addMember(members, pod, entry.Store.State)
	}
	return members, err
}

// StoreOf finds a pod's store by its address, which begins with the pod's name.
func (p *PD) StoreOf(ctx context.Context, pod, namespace string) (found Store, ok bool, err error) {
	list, err := get[storeList](ctx, p, "/stores")
	for _, entry := range list.Stores {
		// One PD can serve clusters of the same name in several namespaces: POD.SERVICE.NAMESPACE.svc.
		host, _, _ := strings.Cut(entry.Store.Address, ":")
		parts := strings.Split(host, ".")
		if parts[0] == pod && (len(parts) < 3 || parts[2] == namespace) && !found.Up {
			found, ok = Store{ID: entry.Store.ID.String(), Up: entry.Store.State == "Up", Leaders: entry.Status.Leaders}, true
		}
	}
	if ok {
		found.Evicting, err = p.evicting(ctx, found.ID)
	}
	return found, ok, err
}

func (p *PD) evicting(ctx context.Context, store string) (bool, error) {
	names, err := get[[]string](ctx, p, "/schedulers")
	if err != nil || !slices.Contains(names, scheduler) {
		return slices.Contains(names, scheduler+"-"+store), err
	}
	config, err := get[struct {
		Stores map[string]json.RawMessage `json:"store-id-ranges"`
	}](ctx, p, "/scheduler-config/"+scheduler+"/list")
	_, listed := config.Stores[store]
	return listed, err
}

// Evict has PD move all leaders off a store, and keep them off.
func (p *PD) Evict(ctx context.Context, store string) error {
	body, err := json.Marshal(struct {
		Name  string      `json:"name"`
		Store json.Number `json:"store_id"`
	}{scheduler, json.Number(store)})
	if err != nil {
		return err
	}
	_, err = p.call(ctx, http.MethodPost, "/schedulers", body)
	return p.confirm(ctx, store, true, err)
}

// Restore lets leaders return to a store.
func (p *PD) Restore(ctx context.Context, store string) error {
	if store == "" || strings.Trim(store, "0123456789") != "" {
		return fmt.Errorf("%q is not a store's id", store)
	}
	_, err := p.call(ctx, http.MethodDelete, "/schedulers/"+scheduler+"-"+store, nil)
	return p.confirm(ctx, store, false, err)
}

// confirm goes by PD's list, since PD answers a repeated request with an error.
func (p *PD) confirm(ctx context.Context, store string, want bool, answer error) error {
	evicting, err := p.evicting(ctx, store)
	if err == nil && evicting == want {
		return nil
	}
	if err = errors.Join(answer, err); err == nil {
		err = fmt.Errorf("PD accepted the change to the eviction of store %s, but does not show it", store)
	}
	return err
}
