package ebs

import (
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// A change of type that names no figures gives these.
const defaultIOPS, defaultThroughput = 3000, 125

// mostIOPSPerGiB is each type's ratio of IOPS to size.
var mostIOPSPerGiB = map[types.VolumeType]int64{"gp3": 500, "io1": 50, "io2": 1000}

// iopsFor applies iopsPerGB within the type's limits. It is zero for a type that takes no figure.
func (t target) iopsFor(perGiB, gib int32) int32 {
	limit := limits[t.kind].iops
	return int32(max(min(min(int64(perGiB), mostIOPSPerGiB[t.kind])*int64(gib), int64(limit.most)), int64(limit.least)))
}

type speed struct{ iops, throughput int32 }

// speedOf derives the figures that a type takes from its size or its IOPS. Those of magnetic
// disks are at most these.
func speedOf(kind types.VolumeType, gib int32, set speed) speed {
	switch kind {
	case "gp2":
		s := speed{min(max(3*gib, 100), 16000), defaultThroughput}
		if gib > 170 {
			s.throughput = 250
		}
		return s
	case "io1", "io2":
		return speed{set.iops, min(set.iops/4, 500)}
	case "st1":
		return speed{500, min(gib*40/1024, 500)}
	case "sc1":
		return speed{250, min(gib*12/1024, 192)}
	case "standard":
		return speed{200, 90}
	}
	return set
}

// speeds gives a volume's speed now, and after a modification to the target.
func (t target) speeds(volume types.Volume) (now, then speed) {
	gib, set := aws.ToInt32(volume.Size), speed{aws.ToInt32(volume.Iops), aws.ToInt32(volume.Throughput)}
	now = speedOf(volume.VolumeType, gib, set)
	if t.kind != volume.VolumeType {
		set = speed{defaultIOPS, defaultThroughput}
	}
	if t.iops > 0 {
		set.iops = t.iops
	}
	if t.throughput > 0 {
		set.throughput = t.throughput
	}
	return now, speedOf(t.kind, max(gib, t.gib), set)
}

// keepSpeed names the present figures where the class names none and EBS's default is lower.
func (t *target) keepSpeed(volume types.Volume) (notes []string) {
	now, then := t.speeds(volume)
	limit := limits[t.kind]
	if t.iops == 0 && then.iops < now.iops && now.iops <= limit.iops.most {
		t.iops = now.iops
		notes = append(notes, fmt.Sprintf("The new class sets no iops, so the volume keeps its %d IOPS, which AWS charges for.", t.iops))
	}
	if t.throughput == 0 && then.throughput < now.throughput && now.throughput <= limit.throughput.most {
		t.throughput = now.throughput
		notes = append(notes, fmt.Sprintf("The new class sets no throughput, so the volume keeps its %d MiB/s, which AWS charges for.", t.throughput))
	}
	return notes
}

func (t target) slowdowns(volume types.Volume) (falls []string) {
	now, then := t.speeds(volume)
	if then.iops < now.iops {
		falls = append(falls, fmt.Sprintf("from %d to %d IOPS", now.iops, then.iops))
	}
	if then.throughput < now.throughput {
		falls = append(falls, fmt.Sprintf("from %d to %d MiB/s", now.throughput, then.throughput))
	}
	return falls
}
