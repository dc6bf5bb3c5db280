package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func listRedis(store *state.Store, hints state.Hints) listing {
	return tabulate(hints, store.Redis.All(), "pods", "NAMESPACE NAME STATE SHARDS KEYS MEMORY SLOTS REASON | TARGET MODE SERVER MASTERS", func(c state.RedisCluster) []string {
		var masters []string
		for _, node := range c.Nodes {
			if name := cmp.Or(node.Pod, node.Address); node.Slots > 0 {
				masters = append(masters, fmt.Sprintf("%s=%d", name, node.Slots))
			} else if node.Role == state.RedisMaster {
				masters = append(masters, name)
			}
		}
		return []string{
			c.Namespace, c.Name, c.State, fmt.Sprint(c.Shards), fmt.Sprint(c.Keys), state.MemorySize(c.MemoryBytes), c.Coverage(), c.Reason,
			c.Target.String(), c.Mode, c.Server, strings.Join(masters, ","),
		}
	})
}

const redisTargets = `TARGET is sts/NAME, pod/NAME or redis/NAME, or redis://host:port or rediss://host:port for a
cluster that needs no Kubernetes. The password of an address is read from REDISCLI_AUTH.`

func (a *app) rebalanceCommand() *cobra.Command {
	var request state.RebalanceRequest
	var weights []string
	command := &cobra.Command{
		Use: "rebalance TARGET", Short: "Even out the slots of a Redis Cluster",
		Long: "Moves the fewest slots that give each master its share, while clients keep working.\n\n" + redisTargets,
		Example: `  ballast rebalance sts/carts
  ballast rebalance sts/carts --weight carts-3=0   # drain one master
  REDISCLI_AUTH=... ballast rebalance redis://10.0.0.7:6379 --by keys`,
	}
	command.Flags().StringArrayVar(&weights, "weight", nil, "NODE=W: a master's share, by pod, address or node id; the default is 1, and 0 drains it")
	command.Flags().StringVar(&request.By, "by", "slots", "what to even out: slots or keys")
	command.Flags().StringVar(&request.Method, "method", "auto", "how to move slots: auto, classic or atomic")
	addRiskFlags(command, &request.MoveRisks)
	return a.redisCommand(command, func(target state.Ref) (_ state.Request, err error) {
		request.Target = target
		request.Weights, err = state.ParseWeights(weights...)
		return request, err
	})
}

func addRiskFlags(command *cobra.Command, risks *state.MoveRisks) {
	command.Flags().BoolVar(&risks.AcceptFewerCopies, "accept-fewer-copies", false, "also move keys to a master with fewer replicas in sync than their source, or with no persistence")
	command.Flags().BoolVar(&risks.AcceptEviction, "accept-eviction", false, "also move keys to a master that must evict keys to hold them")
}

func (a *app) repairCommand() *cobra.Command {
	var request state.RepairRequest
	command := &cobra.Command{
		Use: "repair TARGET", Short: "Fix open slots, old addresses, dead nodes and lost replicas in a Redis Cluster",
		Long:    "Fixes what can be fixed without risk to data, and explains the rest.\n\n" + redisTargets,
		Example: "  ballast repair sts/carts --dry-run",
	}
	command.Flags().BoolVar(&request.AcceptLoss, "accept-loss", false, "also give up the keys of a master that has failed for good, so that its slots are served again")
	command.Flags().BoolVar(&request.DropStrayKeys, "drop-stray-keys", false, "also delete the keys that a master holds of slots that another serves")
	return a.redisCommand(command, func(target state.Ref) (state.Request, error) {
		request.Target = target
		return request, nil
	})
}

// redisCommand is writeCommand for a target that may be an address.
func (a *app) redisCommand(command *cobra.Command, build func(state.Ref) (state.Request, error)) *cobra.Command {
	var login state.RedisLogin
	command.Flags().StringVar(&login.User, "redis-user", "", "ACL user, for an address")
	command.Flags().StringVar(&login.CACert, "cacert", "", "CA certificate file, for rediss://")
	command.Flags().StringVar(&login.Cert, "cert", "", "client certificate file, for rediss://")
	command.Flags().StringVar(&login.Key, "key", "", "client key file, for rediss://")
	command.Flags().StringVar(&login.ServerName, "sni", "", "the name in the nodes' certificates, for rediss:// (default: the host)")
	w := addWriteFlags(command)
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(command *cobra.Command, args []string) error {
		p, target, err := a.redisTarget(args[0], login)
		var request state.Request
		if err == nil {
			request, err = build(target)
		}
		if err != nil {
			return state.Refuse("%w", err)
		}
		_, err = a.write(command.Context(), p, w, request)
		return err
	}
	return command
}

func (a *app) redisTarget(text string, login state.RedisLogin) (p clusterConfig, target state.Ref, err error) {
	if strings.ContainsAny(text, ":@") {
		if target, err = parseRedisAddress(text, &login); err == nil {
			p, err = a.withoutCluster()
		}
		p.options.RedisLogin = login
		return p, target, err
	}
	if login != (state.RedisLogin{}) {
		return p, target, errors.New("--redis-user and the TLS flags are for an address; a pod's login comes from its spec, or from the Secret in its annotation ballast.ops/redis-login")
	}
	if p, err = a.resolveCluster(); err == nil {
		target, err = p.ref(text, state.KindStatefulSet, state.KindPod, state.KindRedis)
	}
	return p, target, err
}

// parseRedisAddress moves any credentials into login. Its errors never repeat the text, which may hold a password.
func parseRedisAddress(text string, login *state.RedisLogin) (state.Ref, error) {
	address, err := url.Parse(text)
	if err != nil || address.Scheme != "redis" && address.Scheme != "rediss" || !isHost(address.Hostname()) ||
		address.RawQuery != "" || address.Fragment != "" || strings.Trim(address.Path, "/0") != "" {
		return state.Ref{}, errors.New("that is not a Redis address: write redis://host:port, or rediss://host:port for TLS, with the password in REDISCLI_AUTH")
	}
	port, err := strconv.Atoi(cmp.Or(address.Port(), "6379"))
	if err != nil || port < 1 || port > math.MaxUint16 {
		return state.Ref{}, errors.New("the port of that Redis address is not between 1 and 65535")
	}
	if address.Scheme == "redis" && login.CACert+login.Cert+login.Key+login.ServerName != "" {
		return state.Ref{}, errors.New("the TLS flags need an address that starts with rediss://")
	}
	login.User = cmp.Or(login.User, address.User.Username())
	login.Password, _ = address.User.Password()
	// A journal keeps the paths, and may be resumed from another folder.
	for _, path := range []*string{&login.CACert, &login.Cert, &login.Key} {
		if absolute, err := filepath.Abs(*path); *path != "" && err == nil {
			*path = absolute
		}
	}
	return state.Ref{Kind: state.KindAddress, Name: address.Scheme + "://" + net.JoinHostPort(address.Hostname(), strconv.Itoa(port))}, nil
}

// isHost is false for what would not read the same once it is stored in an address.
func isHost(text string) bool {
	return net.ParseIP(text) != nil || text != "" && !strings.ContainsAny(text, ":%[]")
}

func (a *app) scaleCommand() *cobra.Command {
	var shards int
	var risks state.MoveRisks
	command := &cobra.Command{
		Use: "scale sts/NAME|redis/NAME --shards K", Short: "Add or remove Redis shards", Args: cobra.ExactArgs(1),
		Long: `Grows the pods, joins them as masters and replicas and rebalances; or drains shards, takes their
nodes out of the cluster and shrinks. On empty pods it forms a new cluster.`,
		Example: "  ballast scale sts/carts --shards 4",
	}
	command.Flags().IntVar(&shards, "shards", 0, "how many masters serve slots afterwards")
	_ = command.MarkFlagRequired("shards") // the flag exists
	addRiskFlags(command, &risks)
	return a.writeCommand(command, func(p clusterConfig, args []string) (state.Request, error) {
		if strings.Contains(args[0], ":") {
			return nil, errors.New("scale adds and removes pods, so its target is sts/NAME or redis/NAME; for an address, use `ballast rebalance --weight`")
		}
		target, err := p.ref(args[0], state.KindStatefulSet, state.KindRedis)
		return state.ScaleRequest{Target: target, Shards: shards, MoveRisks: risks}, err
	})
}

func (a *app) switchoverCommand() *cobra.Command {
	return a.writeCommand(&cobra.Command{
		Use: "switchover pod/NAME|node/NAME", Short: "Hand Redis masters over to their replicas, with no lost write", Args: cobra.ExactArgs(1),
		Example: "  ballast switchover pod/carts-0\n  ballast switchover node/worker-2 -A   # before kubectl drain",
	}, func(p clusterConfig, args []string) (state.Request, error) {
		if strings.Contains(args[0], ":") {
			return nil, errors.New("the target of switchover is pod/NAME or node/NAME")
		}
		target, err := state.ParseRef(args[0], "", state.KindPod, state.KindNode)
		if err == nil && target.Kind == state.KindPod {
			target.Namespace, err = p.namespace()
		}
		return state.SwitchoverRequest{Target: target}, err
	})
}
