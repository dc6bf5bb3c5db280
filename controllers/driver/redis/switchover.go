package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/driver/sentinel"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// catchUpTimeout is how long a master holds its writes for a replica.
	catchUpTimeout = 5 * time.Second
	// promoteTimeout is a little more than Redis gives a planned failover before it drops it.
	promoteTimeout = catchUpTimeout + time.Second
)

// open surveys the servers of a workload that this driver has read. The caller closes the survey.
func (d *Driver) open(ctx context.Context, w *workload.Workload) (survey, error) {
	return d.survey(ctx, w.Namespace, w.Parts[0])
}

func (s survey) group() sentinel.Group {
	return sentinel.Group{Servers: s.Servers, Sentinels: s.sentinels, Nodes: s.nodes, SentinelNodes: s.sentinelNodes}
}

func (s survey) ends(h workload.Handover) (from, to *topology.Member, err error) {
	cluster := topology.Assemble(s.Servers)
	if from, to = cluster.Named(h.From.Name), cluster.Named(h.To.Name); from == nil || to == nil || from.Err != nil || to.Err != nil {
		return nil, nil, fmt.Errorf("%s or %s has stopped answering", h.From.Name, h.To.Name)
	}
	return from, to, nil
}

// PlanSwitchover implements workload.Switcher.
func (d *Driver) PlanSwitchover(ctx context.Context, w *workload.Workload, h workload.Handover) (string, error) {
	if !w.Sharded && w.ManualFailover {
		if err := d.checkLasting(ctx, w, h); err != nil {
			return "", err
		}
	}
	s, err := d.open(ctx, w)
	if err != nil {
		return "", err
	}
	defer s.close()
	from, to, err := s.ends(h)
	if err == nil {
		err = s.checkRejoin(ctx, from, to)
	}
	if err != nil {
		return "", err
	} else if len(s.sentinels) > 0 {
		return s.group().Plan(h)
	}
	return fmt.Sprintf("Hand %s over to its replica %s. Writes wait while that catches up, and none is lost", from.Name, to.Name), nil
}

// checkRejoin refuses where the old primary could not log in to the new one.
func (s survey) checkRejoin(ctx context.Context, from, to *topology.Member) error {
	setting := func(m *topology.Member, name string) string {
		return s.nodes.Client(m).ConfigGet(ctx, name).Val()[name]
	}
	if !from.ConfigKnown || !to.ConfigKnown || setting(from, "masteruser") != "" {
		return nil
	}
	if wanted := setting(to, "requirepass"); wanted != "" && setting(from, "masterauth") != wanted {
		return fmt.Errorf("%s could not follow %s afterwards, since its masterauth is not the password of %[2]s; set that first", from.Name, to.Name)
	}
	return nil
}

// Switchover implements workload.Switcher.
func (d *Driver) Switchover(ctx context.Context, w *workload.Workload, h workload.Handover) error {
	s, err := d.open(ctx, w)
	if err != nil {
		return err
	}
	defer s.close()
	from, to, err := s.ends(h)
	switch {
	case err != nil:
		return err
	case len(s.sentinels) > 0:
		return s.group().Switchover(ctx, h)
	case w.Sharded:
		lock, err := s.nodes.Lock(ctx, topology.Assemble(s.Servers), h.Holder)
		if err != nil {
			return err
		}
		defer lock.Release()
		if err := s.nodes.Do(ctx, to, "cluster", "failover"); err != nil {
			return err
		}
	default:
		host, port, err := s.listedAs(ctx, from, to)
		if err == nil {
			err = h.Keep(ctx, workload.Unfinished{From: from.Name})
		}
		if err == nil {
			err = s.nodes.Do(ctx, from, "failover", "to", host, port, "timeout", catchUpTimeout.Milliseconds())
		}
		if err != nil {
			return err
		}
	}
	_, err = s.nodes.Await(ctx, promoteTimeout, func(now *topology.Cluster) error {
		if promoted := now.Named(to.Name); promoted == nil || !promoted.IsMaster() {
			return fmt.Errorf("%s did not catch up and take over in time; %s goes on serving", to.Name, from.Name)
		}
		return nil
	})
	return err
}

var listedReplica = regexp.MustCompile(`(?m)^slave\d+:ip=([^,]+),port=(\d+)`)

// listedAs gives the address by which a master knows a replica, which is the one that it announces.
func (s survey) listedAs(ctx context.Context, master, replica *topology.Member) (host, port string, err error) {
	info, err := s.nodes.Client(master).Info(ctx, "replication").Result()
	for _, listed := range listedReplica.FindAllStringSubmatch(info, -1) {
		if (sentinel.Instance{Host: listed[1]}).Among(s.Servers) == replica {
			return listed[1], listed[2], nil
		}
	}
	return "", "", cmp.Or(err, fmt.Errorf("%s lists no replica at the address of %s, as behind a service mesh; set replica-announce-ip", master.Name, replica.Name))
}

// FinishSwitchover implements workload.Finisher.
func (d *Driver) FinishSwitchover(ctx context.Context, w *workload.Workload, unfinished workload.Unfinished) error {
	s, err := d.open(ctx, w)
	if err != nil {
		return err
	}
	defer s.close()
	if len(s.sentinels) > 0 {
		return s.group().Finish(ctx, unfinished)
	}
	old := topology.Assemble(s.Servers).Named(unfinished.From)
	switch {
	case old == nil || podclient.IsDown(old.Err):
		return nil
	case old.Err != nil || old.Info.FailingOver:
		return worker.Waiting("waiting for %s to end its failover", old.Name)
	case !old.Info.Replica:
		return nil
	}
	// The other replicas would stay chained to the old primary.
	host, port, _ := net.SplitHostPort(old.Info.MasterAddress)
	for _, m := range s.Servers {
		if m.Err == nil && m.Info.Replica && m.Info.MasterAddress != old.Info.MasterAddress {
			if err := s.nodes.Do(ctx, m, "replicaof", host, port); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLasting is for a Redis with no Sentinel, where nothing tells a restarted pod, or a client, who leads.
func (d *Driver) checkLasting(ctx context.Context, w *workload.Workload, h workload.Handover) error {
	fixed := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", workload.ErrFixedRoles, fmt.Sprintf(format, args...))
	}
	if w.Operator != "" {
		return fixed("%s decides who leads", w.Operator)
	} else if h.BeforeRestart {
		return fixed("with no Sentinel, a pod starts in the role that its configuration gives it")
	}
	if pod, err := d.Finder.StartsAsReplica(ctx, w.Pods()); err != nil {
		return err
	} else if pod != "" {
		return fixed("the start-up settings of %s name its primary, and a restart would bring those back", pod)
	}
	if service, err := d.Finder.ServiceOfOnly(ctx, h.From.Pod, h.To.Pod); err != nil {
		return err
	} else if service != "" {
		return fixed("the Service %s selects %s and not %s, and would lead clients to a replica", service, h.From.Name, h.To.Name)
	}
	return nil
}

// CheckRestart implements workload.RestartChecker.
func (d *Driver) CheckRestart(ctx context.Context, w *workload.Workload) error {
	if w.Sharded || !w.ManualFailover || w.Independent || w.Operator != "" {
		return nil
	}
	pod, err := d.Finder.StartsAsReplica(ctx, w.Pods())
	if err == nil && pod == "" {
		return errors.New("its replicas were attached by hand: no start-up setting names a primary, so each would come back as a primary of its own")
	}
	return err
}

// LabelRoles implements workload.Labeller, since a Redis resource may have no reconciler running.
func (d *Driver) LabelRoles(ctx context.Context, w *workload.Workload) error {
	for _, m := range w.Members {
		if !w.Sharded || m.Pod == nil || m.Down != "" || m.Unread != nil || !m.Primary && !m.Replica {
			continue
		}
		role := lo.Ternary(m.Replica, pods.RoleSlave, pods.RoleMaster)
		if label := m.Pod.Labels[pods.RoleLabel]; label == "" || label == role {
			continue
		} else if err := pods.SetRole(ctx, d.Client, m.Pod, role); err != nil {
			return fmt.Errorf("cannot label %s as a %s: %w", m.Name, role, err)
		}
	}
	return nil
}
