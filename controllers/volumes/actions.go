package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

// ResizeRequest changes one volume of a PVC, a StatefulSet, a TidbCluster or a Redis.
type ResizeRequest struct {
	Target state.Ref
	// Size is zero to keep the size.
	Size state.Size
	// Volume names a volumeClaimTemplate, and may be empty where there is only one.
	Volume string
	// Member is a component of a TidbCluster.
	Member                 string
	Class, AttributesClass string
	// Parallel is how many pods change at once; zero means one.
	Parallel     int
	EvictLeaders bool
	// Recreate re-creates even a StatefulSet that an operator or a GitOps tool manages.
	Recreate bool
	// AllowSlower accepts a class change that lowers a disk's IOPS or throughput.
	AllowSlower bool
}

// Command implements state.Request.
func (r ResizeRequest) Command() state.Command {
	command := state.Ballast("resize").On(r.Target)
	for _, flag := range [][2]string{
		{"--member", r.Member}, {"--volume", r.Volume}, {"--size", r.Size.String()}, {"--class", r.Class}, {"--attributes-class", r.AttributesClass},
	} {
		command = command.WithIf(flag[1] != "", flag[0], state.ShellWord(flag[1]))
	}
	return command.WithIf(r.Parallel > 1, "--parallel", strconv.Itoa(r.Parallel)).
		WithIf(r.EvictLeaders, "--evict-leaders").WithIf(r.Recreate, "--recreate").WithIf(r.AllowSlower, "--allow-slower")
}

// Validate refuses flags that do not go together.
func (r ResizeRequest) Validate() error {
	switch {
	case r.Size.IsZero() && r.Class == "" && r.AttributesClass == "":
		return fmt.Errorf("say what to change on %s: --size 200Gi, --class or --attributes-class", r.Target)
	case r.Member != "" && r.Target.Kind != state.KindTidb:
		return fmt.Errorf("--member is for tc/NAME, not %s: drop it", r.Target)
	case r.Volume != "" && r.Target.Kind == state.KindClaim:
		return fmt.Errorf("%s is one volume already: drop --volume", r.Target)
	case r.EvictLeaders && (r.Target.Kind != state.KindTidb || r.Member != "tikv"):
		return errors.New("only TiKV has leaders to evict: use --evict-leaders with tc/NAME --member tikv")
	case r.Recreate && r.Target.Kind != state.KindStatefulSet && r.Target.Kind != state.KindTidb:
		return fmt.Errorf("--recreate is for sts/NAME and tc/NAME, not %s: drop it", r.Target)
	case r.AllowSlower && r.Class == "":
		return errors.New("--allow-slower goes with --class: add that, or drop it")
	case r.EvictLeaders && r.Parallel > 1:
		return errors.New("leaders are evicted from one store at a time: drop --parallel or --evict-leaders")
	case r.Target.Kind == state.KindCluster && (r.Class+r.AttributesClass != "" || r.Parallel > 1):
		return fmt.Errorf("only the size of the volumes of %s can change, and its operator changes them all at once: pass --size alone", r.Target)
	case r.Target.Kind == state.KindCluster && r.Volume != "" && cnpgFields[r.Volume] == "":
		return fmt.Errorf("%s has no volume %q; choose --volume data or --volume wal", r.Target, r.Volume)
	case r.Target.Kind == state.KindRedis && r.Class+r.AttributesClass+r.Volume != "":
		return fmt.Errorf("only the size of the volumes of %s can change: pass --size alone", r.Target)
	}
	for _, class := range []string{r.Class, r.AttributesClass} {
		if class != "" && !state.IsObjectName(class) {
			return fmt.Errorf("%q is not a class's name: use lower-case letters, digits, dots and dashes", class)
		}
	}
	return nil
}

// ResizeAction grows volumes or changes their class.
var ResizeAction = action.Action{
	Name: "resize",
	Key:  &action.Key{Default: "z", Help: "grow volumes", Rank: 20, Form: resizeForm},
	Subcommand: &action.Subcommand{
		Usage: "sts/NAME|pvc/NAME|tc/NAME|redis/NAME|cluster/NAME --size SIZE",
		Short: "Grow volumes, and the template that they came from, with no restart",
		Example: `  ballast resize sts/orders-db --size 200Gi
  ballast resize pvc/data-orders-db-0 --size +20%
  ballast resize tc/basic --member tikv --volume wal --size +50Gi
  ballast resize cluster/pg --volume wal --size 20Gi
  ballast resize sts/orders-db --attributes-class fast`,
		Kinds: []string{state.KindStatefulSet, state.KindClaim, state.KindTidb, state.KindRedis, state.KindCluster},
		Flags: resizeFlags,
	},
}

func resizeFlags(flags *pflag.FlagSet) action.Parser {
	var request ResizeRequest
	size := flags.String("size", "", "the new size, such as 200Gi, or how much to add: +50Gi, +20%")
	flags.StringVar(&request.Volume, "volume", "", "the volumeClaimTemplate, where there are several; for cluster/NAME, data (the default) or wal")
	flags.StringVar(&request.Member, "member", "", "for tc/NAME: pd, tikv, tidb, tiflash, ticdc, pump or tiproxy")
	flags.StringVar(&request.Class, "class", "", "change EBS volumes to this storage class's type, IOPS and throughput")
	flags.StringVar(&request.AttributesClass, "attributes-class", "", "give the PVCs this VolumeAttributesClass")
	flags.IntVar(&request.Parallel, "parallel", 1, "how many pods' volumes change at once")
	flags.BoolVar(&request.EvictLeaders, "evict-leaders", false, "for TiKV: move the leaders off each store while its volume changes")
	flags.BoolVar(&request.Recreate, "recreate", false, "re-create a StatefulSet that Flux, Argo CD or an operator manages, once its source has the new size")
	flags.BoolVar(&request.AllowSlower, "allow-slower", false, "with --class, accept lower IOPS or throughput than the disk has")
	return func(in *action.Invocation) (_ state.Request, err error) {
		request.Target, err = in.Target()
		if err != nil {
			return nil, err
		}
		if flags.Changed("size") {
			request.Size, err = state.ParseSize(*size)
			if err != nil {
				return nil, fmt.Errorf("--size %w", err)
			}
		}
		if request.Parallel < 1 {
			return nil, errors.New("--parallel must be at least 1")
		}
		return request, request.Validate()
	}
}

// resizeTarget is one thing that the resize key can grow.
type resizeTarget struct {
	choice  action.Choice
	request ResizeRequest
	pvcs    []state.Volume
}

// resizeTargets lists each volumeClaimTemplate of the selected workload, the selected PVC's first,
// and then single PVCs.
func resizeTargets(snap *state.Snapshot) (targets []resizeTarget) {
	pvcs := snap.Related.Volumes
	selected, onPVC := snap.Volumes.Selected()
	if onPVC && selected.Template == "" {
		return []resizeTarget{pvcTarget(selected)}
	}
	// The workload's PVCs are read a moment after the page, and may lack the selected one.
	if onPVC {
		pvcs = slices.Insert(slices.DeleteFunc(slices.Clone(pvcs), func(v state.Volume) bool { return v.UID == selected.UID }), 0, selected)
	}
	offered := map[string]bool{}
	for _, v := range pvcs {
		if v.Template == "" {
			targets = append(targets, pvcTarget(v))
		} else if key := cmp.Or(v.Redis, v.Workload) + "/" + v.Template; !offered[key] {
			offered[key] = true
			siblings := slices.DeleteFunc(slices.Clone(pvcs), func(other state.Volume) bool {
				return other.Template != v.Template || other.Workload != v.Workload && v.Redis == ""
			})
			targets = append(targets, templateTarget(siblings, len(siblings) < len(pvcs)))
		}
	}
	if onPVC {
		targets = append(targets, pvcTarget(selected))
	}
	return targets
}

// presentSizes says what the PVCs have, since a request may be a mistake that was never granted.
func presentSizes(pvcs ...state.Volume) string {
	sizes := lo.Map(pvcs, func(v state.Volume, _ int) string { return cmp.Or(v.Capacity, v.Requested) })
	return strings.Join(lo.Uniq(sizes), ", ")
}

func pvcTarget(v state.Volume) resizeTarget {
	ref := state.Ref{Kind: state.KindClaim, Namespace: v.Namespace, Name: v.Claim}
	choice := action.Choice{Value: ref.String(), Note: "this PVC alone, now " + presentSizes(v)}
	return resizeTarget{choice, ResizeRequest{Target: ref}, []state.Volume{v}}
}

// templateTarget names the volume only where there are several, as the subcommand's user would.
func templateTarget(pvcs []state.Volume, oneOfSeveral bool) resizeTarget {
	v := pvcs[0]
	request := ResizeRequest{Target: state.Ref{Kind: state.KindStatefulSet, Namespace: v.Namespace, Name: v.Workload}}
	if v.TidbCluster != "" {
		request.Target.Kind, request.Target.Name, request.Member = state.KindTidb, v.TidbCluster, v.Member
	}
	if v.Cluster != "" {
		request.Target.Kind, request.Target.Name = state.KindCluster, v.Cluster
	}
	if oneOfSeveral {
		request.Volume = v.Template
	}
	note := fmt.Sprintf("%s, now %s", state.Count(len(pvcs), "PVC"), presentSizes(pvcs...))
	if v.Redis != "" {
		request.Target.Kind, request.Target.Name, note = state.KindRedis, v.Redis, "all its PVCs, now "+presentSizes(pvcs...)
	}
	return resizeTarget{action.Choice{Value: request.Target.String() + " " + v.Template, Note: note}, request, pvcs}
}

func resizeForm(snap *state.Snapshot) (*action.Form, error) {
	targets := resizeTargets(snap)
	if len(targets) == 0 {
		return nil, errors.New("select a PVC, or a workload that has one")
	}
	growable := slices.DeleteFunc(slices.Clone(targets), func(t resizeTarget) bool {
		return !slices.ContainsFunc(t.pvcs, func(v state.Volume) bool { return v.Fixed == "" })
	})
	if len(growable) == 0 {
		v := targets[0].pvcs[0]
		return nil, fmt.Errorf("%s cannot grow: %s", v.Claim, v.Fixed)
	}
	// An absolute size would be wrong for the next choice, where the volumes differ.
	suggested := state.SuggestSize(growable[0].pvcs)
	if slices.ContainsFunc(growable, func(t resizeTarget) bool { return state.SuggestSize(t.pvcs) != suggested }) {
		suggested = "+50%"
	}
	var request ResizeRequest
	choose := func(t resizeTarget) {
		request.Target, request.Member, request.Volume = t.request.Target, t.request.Member, t.request.Volume
	}
	return action.NewForm("Grow volumes", &request,
		action.Parsed("Size", suggested, "or how much to add: +50Gi, +20%", &request.Size, state.ParseSize),
		action.Select("Volume", growable, func(t resizeTarget) action.Choice { return t.choice }, choose),
	), nil
}
