package cmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ballast-ops/ballast/internal/state"
)

func listVolumes(store *state.Store, hints state.Hints) listing {
	heading := "NAMESPACE CLAIM PHASE REQUESTED CAPACITY REASON | WORKLOAD CLASS USED POD SINCE"
	return tabulate(hints, store.Volumes.All(), "persistentvolumeclaims", heading, func(v state.Volume) []string {
		used := ""
		if v.TotalBytes > 0 {
			used = fmt.Sprintf("%d%%", v.UsedPercent())
		}
		return []string{v.Namespace, v.Claim, string(v.Phase), v.Requested, v.Capacity, v.Reason, v.Workload, v.Class, used, v.Pod, clock(v.Since)}
	})
}

func (a *app) resizeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "resize sts/NAME|pvc/NAME|tc/NAME|redis/NAME --size SIZE",
		Short: "Grow volumes, and the template that they came from, with no restart",
		Example: `  ballast resize sts/orders-db --size 200Gi
  ballast resize pvc/data-orders-db-0 --size +20%
  ballast resize tc/basic --member tikv --volume wal --size +50Gi
  ballast resize sts/orders-db --attributes-class fast`,
		Args: cobra.ExactArgs(1),
	}
	var request state.ResizeRequest
	var size string
	flags := command.Flags()
	flags.StringVar(&size, "size", "", "the new size, such as 200Gi, or how much to add: +50Gi, +20%")
	flags.StringVar(&request.Volume, "volume", "", "the claim template, where there are several")
	flags.StringVar(&request.Member, "member", "", "for tc/NAME: pd, tikv, tidb, tiflash, ticdc, pump or tiproxy")
	flags.StringVar(&request.Class, "class", "", "change EBS volumes to this storage class's type, IOPS and throughput")
	flags.StringVar(&request.AttributesClass, "attributes-class", "", "give the claims this VolumeAttributesClass")
	flags.IntVar(&request.Parallel, "parallel", 1, "how many pods' volumes change at once")
	flags.BoolVar(&request.EvictLeaders, "evict-leaders", false, "for TiKV: move the leaders off each store while its volume changes")
	flags.BoolVar(&request.Recreate, "recreate", false, "re-create a StatefulSet that Flux, Argo CD or an operator manages, once its source has the new size")
	flags.BoolVar(&request.AllowSlower, "allow-slower", false, "with --class, accept lower IOPS or throughput than the disk has")
	return a.writeCommand(command, func(p clusterConfig, args []string) (_ state.Request, err error) {
		if request.Target, err = p.ref(args[0], state.KindStatefulSet, state.KindClaim, state.KindTidb, state.KindRedis); err != nil {
			return nil, err
		}
		if flags.Changed("size") {
			if request.Size, err = state.ParseSize(size); err != nil {
				return nil, fmt.Errorf("--size %w", err)
			}
		}
		if request.Parallel < 1 {
			return nil, errors.New("--parallel must be at least 1")
		}
		return request, request.Validate()
	})
}
