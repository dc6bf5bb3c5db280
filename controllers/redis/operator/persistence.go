package operator

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/worker"
)

// setting returns the last value of a directive in a configuration file, and whether there is one.
func setting(config []byte, name string) (value string, set bool) {
	for line := range strings.Lines(string(config)) {
		if rest, found := strings.CutPrefix(line, name+" "); found {
			value, set = strings.Trim(rest, " \t\n\"'"), true
		}
	}
	return value, set
}

// imageKeepsFiles reports whether the opstree image is told to turn on its AOF and snapshots.
func (r *redisResource) imageKeepsFiles() bool { return r.Spec.Storage != nil || r.isCluster() }

func (r *redisResource) usesAOF(config []byte) bool {
	value, set := setting(config, "appendonly")
	return strings.EqualFold(value, "yes") || !set && r.imageKeepsFiles()
}

// persists reports whether a role's servers write their data to disk at all.
func (r *redisResource) persists(role string) bool {
	config := r.config(role, "")
	save, set := setting(config, "save")
	return r.usesAOF(config) || save != "" || !set && (!r.usesOpstree() || r.imageKeepsFiles())
}

// checkFileNames refuses an edit after which a server would look for its data under another name, and start empty.
func (o *owned) checkFileNames(r *redisResource) error {
	if o.config == nil || len(o.sets) == 0 {
		return nil
	}
	for _, role := range r.roles() {
		for _, file := range [][2]string{{"appenddirname", "appendonlydir"}, {"appendfilename", "appendonly.aof"}, {"dbfilename", "dump.rdb"}} {
			before, _ := setting(o.config.Data[role+".conf"], file[0])
			after, _ := setting(r.config(role, ""), file[0])
			if cmp.Or(before, file[1]) != cmp.Or(after, file[1]) {
				return worker.Terminalf("redisConfig.%s cannot change from %s, as the servers would not find their data: change it back", file[0], cmp.Or(before, file[1]))
			}
		}
	}
	return nil
}

// startAOF has running servers write an AOF before their configuration names one. A server that
// starts with the AOF on ignores its snapshot, and comes up empty if the file is missing.
func (s observed) startAOF(v nextAction) nextAction {
	for _, role := range s.roles() {
		if !s.usesAOF(s.redisResource.config(role, "")) || s.owned.config != nil && s.usesAOF(s.owned.config.Data[role+".conf"]) {
			continue
		}
		servers := topology.Filter(s.cluster.Servers(), func(m *topology.Member) bool {
			workload, _ := kube.SplitOrdinal(m.Name)
			return workload == s.workload(role) && (m.Err == nil || s.owned.config != nil)
		})
		if i := slices.IndexFunc(servers, func(m *topology.Member) bool { return m.Err != nil }); i >= 0 {
			return v.waitingFor("%s must run before its AOF is turned on, or it would start empty (%v); if it cannot, set appendonly back to no first", servers[i].Name, servers[i].Err)
		}
		if off := topology.Filter(servers, func(m *topology.Member) bool { return !m.Info.AOF }); len(off) > 0 {
			return v.taking(turnAOFOn(off))
		}
		for _, m := range servers {
			if m.Info.AOFRewriteFailed {
				return v.waitingFor("%s could not write its first AOF, and tries again; its log says why", m.Name)
			} else if m.Info.Saving {
				return v.waitingFor("%s is writing its first AOF", m.Name)
			}
		}
	}
	return v
}

func turnAOFOn(servers []*topology.Member) admin.Step {
	return admin.NewStep(admin.StepStartAOF, topology.Names(servers), "Turn the AOF on in the running "+topology.Names(servers), func(ctx context.Context, session *admin.Session) error {
		for _, m := range servers {
			if err := session.Nodes.Do(ctx, m, "config", "set", "appendonly", "yes"); pool.IsReply(err) {
				return worker.Terminalf("%w; a restart with the AOF on would empty it, so set appendonly back to no", err)
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}
