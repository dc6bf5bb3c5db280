package state

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// RedisLogin gets into a Redis that is given by address. The rest of it is stored in journals.
type RedisLogin struct {
	User     string `json:"user,omitempty"`
	Password string `json:"-"`
	// CACert, Cert and Key are paths.
	CACert     string `json:"caCert,omitempty"`
	Cert       string `json:"cert,omitempty"`
	Key        string `json:"key,omitempty"`
	ServerName string `json:"serverName,omitempty"`
}

// MoveRisks are the losses that the user accepts from a move of slots. They are stored in journals.
type MoveRisks struct {
	// AcceptFewerCopies lets keys move to a master with fewer replicas in sync, or with no persistence.
	AcceptFewerCopies bool `json:"acceptFewerCopies,omitempty"`
	// AcceptEviction lets keys move to a master that must evict others to hold them.
	AcceptEviction bool `json:"acceptEviction,omitempty"`
}

// Flags gives the risks as the end of a command line.
func (r MoveRisks) Flags() (flags string) {
	if r.AcceptFewerCopies {
		flags += " --accept-fewer-copies"
	}
	if r.AcceptEviction {
		flags += " --accept-eviction"
	}
	return flags
}

// RebalanceRequest evens out a Redis Cluster.
type RebalanceRequest struct {
	Target Ref
	// Weights are by pod, address or node id; a master that is not named has weight 1.
	Weights map[string]float64
	// By is "slots" or "keys", and Method "auto", "classic" or "atomic". Empty means the first.
	By, Method string
	MoveRisks
}

// Subject implements Request.
func (r RebalanceRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r RebalanceRequest) Command() string {
	command := "rebalance " + r.Target.String()
	for _, node := range slices.Sorted(maps.Keys(r.Weights)) {
		command += " --weight " + node + "=" + strconv.FormatFloat(r.Weights[node], 'g', -1, 64)
	}
	if r.By != "" && r.By != "slots" {
		command += " --by " + r.By
	}
	if r.Method != "" && r.Method != "auto" {
		command += " --method " + r.Method
	}
	return command + r.Flags()
}

// ParseWeights reads NODE=W pairs, parted by commas or spaces.
func ParseWeights(texts ...string) (map[string]float64, error) {
	weights := map[string]float64{}
	for _, pair := range strings.Fields(strings.ReplaceAll(strings.Join(texts, " "), ",", " ")) {
		node, number, _ := strings.Cut(pair, "=")
		weight, err := strconv.ParseFloat(number, 64)
		if inRange := weight >= 0 && weight <= 1e6; node == "" || err != nil || !inRange {
			return nil, fmt.Errorf("%q is not a weight: write NODE=W, with W from 0 to 1000000, such as carts-2=0.5", pair)
		}
		if _, twice := weights[node]; twice {
			return nil, fmt.Errorf("%s is given two weights", node)
		}
		weights[node] = weight
	}
	return weights, nil
}

// RepairRequest fixes what can be fixed in a Redis Cluster without risk to its data.
type RepairRequest struct {
	Target Ref
	// AcceptLoss also gives up the keys of a master that has failed for good.
	AcceptLoss bool
	// DropStrayKeys deletes the keys that a master holds of slots that another serves.
	DropStrayKeys bool
}

// Subject implements Request.
func (r RepairRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r RepairRequest) Command() string {
	command := "repair " + r.Target.String()
	if r.AcceptLoss {
		command += " --accept-loss"
	}
	if r.DropStrayKeys {
		command += " --drop-stray-keys"
	}
	return command
}

// ScaleRequest sets the number of shards of a Redis Cluster.
type ScaleRequest struct {
	Target Ref
	Shards int
	MoveRisks
}

// Subject implements Request.
func (r ScaleRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r ScaleRequest) Command() string {
	return fmt.Sprintf("scale %s --shards %d%s", r.Target, r.Shards, r.Flags())
}

// SwitchoverRequest hands the master in a pod, or every master on a node, to a replica.
type SwitchoverRequest struct{ Target Ref }

// Subject implements Request.
func (r SwitchoverRequest) Subject() Ref { return r.Target }

// Command implements Request.
func (r SwitchoverRequest) Command() string { return "switchover " + r.Target.String() }
