package state

// RedisCluster is one Redis: a cluster, a primary with its replicas, or a lone server.
type RedisCluster struct {
	ID        string      `json:"-"`
	Namespace string      `json:"namespace"`
	Name      string      `json:"name"`
	State     string      `json:"state"`
	Nodes     []RedisNode `json:"nodes"`
	// Members are the workloads that its pods belong to.
	Members  []Name `json:"-"`
	Troubled bool   `json:"-"`
}

// RedisNode is one server.
type RedisNode struct {
	ID      string `json:"id"`
	Pod     string `json:"pod"`
	Address string `json:"address"`
	// Role is "master" or "replica", as the servers say.
	Role  string `json:"role"`
	Slots int    `json:"slots"`
	// MasterID is the node that a replica follows.
	MasterID string `json:"masterId,omitempty"`
	// Down is true when the server does not answer or its peers have marked it failed.
	Down bool `json:"down,omitempty"`
}

// Key implements Row.
func (c RedisCluster) Key() Key {
	return Key{ID: c.ID, Troubled: c.Troubled, Namespace: c.Namespace, Name: c.Name}
}

// Workloads implements Row.
func (c RedisCluster) Workloads() []Name { return c.Members }

// SearchText implements Row.
func (c RedisCluster) SearchText() string { return c.Name + " " + c.Namespace + " " + c.State }
