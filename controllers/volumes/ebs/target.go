package ebs

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
)

// target is what ModifyVolume is asked for. A zero field is not sent.
type target struct {
	kind                  types.VolumeType
	gib, iops, throughput int32
}

type span struct{ least, most int32 }

// limits holds a zero span where a type takes no such figure.
var limits = map[types.VolumeType]struct{ gib, iops, throughput span }{
	"gp2":      {gib: span{1, 16384}},
	"gp3":      {span{1, 65536}, span{3000, 80000}, span{125, 2000}},
	"io1":      {gib: span{4, 16384}, iops: span{100, 64000}},
	"io2":      {gib: span{4, 65536}, iops: span{100, 256000}},
	"st1":      {gib: span{125, 16384}},
	"sc1":      {gib: span{125, 16384}},
	"standard": {gib: span{1, 1024}},
}

// parameter ignores the case of keys, as the CSI driver does.
func parameter(parameters map[string]string, name string) string {
	for key, value := range parameters {
		if strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// targetOf gives what to ask for a volume as it is now, and what the user should know of that.
func targetOf(change modifier.Change, volume types.Volume) (t target, notes []string, err error) {
	written, iopsPerGiB, err := readClass(change)
	if err != nil {
		return t, nil, err
	}
	t = written
	// The driver takes a class with no type for gp3.
	t.kind = cmp.Or(t.kind, types.VolumeTypeGp3)
	if iopsPerGiB > 0 {
		t.iops = t.iopsFor(iopsPerGiB, max(t.gib, aws.ToInt32(volume.Size)))
	}
	if !change.AllowSlower {
		notes = t.keepSpeed(volume)
	}
	if err := t.fits(volume); err != nil {
		return t, nil, err
	}
	written.kind = cmp.Or(written.kind, volume.VolumeType)
	switch slower := t.slowdowns(volume); {
	case len(slower) > 0 && !change.AllowSlower:
		return t, nil, fmt.Errorf("the new class would lower %s %s; choose a faster class, or accept that with --allow-slower", change.Disk, strings.Join(slower, " and "))
	case change.ByOperator && written != t:
		return t, nil, fmt.Errorf("the TiDB operator reads only type, iops and throughput, so it would not give %s what it needs: choose a class that sets %s", change.Disk, t.parameters())
	case len(slower) > 0:
		notes = append(notes, fmt.Sprintf("%s goes %s.", change.Disk, strings.Join(slower, " and ")))
	}
	return t, notes, nil
}

func (t target) parameters() string {
	text := "type " + string(t.kind)
	if t.iops > 0 {
		text += fmt.Sprint(", iops ", t.iops)
	}
	if t.throughput > 0 {
		text += fmt.Sprint(", throughput ", t.throughput)
	}
	return text
}

// readClass rounds the size up: a disk short of the claim's request would cost a second modification.
func readClass(change modifier.Change) (t target, iopsPerGiB int32, err error) {
	t = target{kind: types.VolumeType(parameter(change.To, "type")), gib: int32(min((change.Bytes+1<<30-1)>>30, 1<<30))}
	for name, into := range map[string]*int32{"iops": &t.iops, "iopsPerGB": &iopsPerGiB, "throughput": &t.throughput} {
		if text := parameter(change.To, name); text != "" {
			number, err := strconv.ParseInt(text, 10, 32)
			if err != nil || number <= 0 {
				return t, 0, fmt.Errorf("the new class has %s %q, which is not a positive whole number; choose another class", name, text)
			}
			*into = int32(number)
		}
	}
	if t.iops > 0 && iopsPerGiB > 0 {
		return t, 0, errors.New("the new class sets both iops and iopsPerGB; choose one that sets only one of them")
	}
	for _, name := range []string{"encrypted", "kmsKeyId"} {
		if cmp.Or(parameter(change.From, name), "false") != cmp.Or(parameter(change.To, name), "false") {
			return t, 0, fmt.Errorf("the classes differ in %s, which EBS cannot change on a volume; choose another class", name)
		}
	}
	return t, iopsPerGiB, nil
}

// fits checks the target against the limits of the type that the volume will have. AWS judges
// types that are newer than this table.
func (t target) fits(volume types.Volume) error {
	kind := cmp.Or(t.kind, volume.VolumeType)
	limit, known := limits[kind]
	if !known {
		return nil
	}
	for _, figure := range []struct {
		unit  string
		value int32
		span
	}{{"GiB", max(t.gib, aws.ToInt32(volume.Size)), limit.gib}, {"IOPS", t.iops, limit.iops}, {"MiB/s", t.throughput, limit.throughput}} {
		switch {
		case figure.value == 0:
		case figure.most == 0:
			return fmt.Errorf("a %s volume takes no figure for %s; choose another class", kind, figure.unit)
		case figure.value < figure.least || figure.value > figure.most:
			return fmt.Errorf("a %s volume has %d to %d %s, not %d; choose another size or class", kind, figure.least, figure.most, figure.unit, figure.value)
		}
	}
	return nil
}

func agrees(want int32, have *int32) bool { return want == 0 || have == nil || *have == want }

// askedIn reports whether a modification had this target. A figure that either side lacks agrees.
func (t target) askedIn(m types.VolumeModification) bool {
	return (t.kind == "" || m.TargetVolumeType == "" || t.kind == m.TargetVolumeType) &&
		(m.TargetSize == nil || *m.TargetSize >= t.gib) && agrees(t.iops, m.TargetIops) && agrees(t.throughput, m.TargetThroughput)
}

// metBy reports whether the volume needs no modification.
func (t target) metBy(v types.Volume) bool {
	return (t.kind == "" || t.kind == v.VolumeType) && aws.ToInt32(v.Size) >= t.gib &&
		(t.iops == 0 || t.iops == aws.ToInt32(v.Iops)) && (t.throughput == 0 || t.throughput == aws.ToInt32(v.Throughput))
}

var (
	regionInZone = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+`)
	timeInText   = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z`)
)

// coolDown words a refusal for too many modifications, which may say when the next is allowed.
func coolDown(message string) string {
	if until, err := time.Parse(time.RFC3339, timeInText.FindString(message)); err == nil {
		return "cool-down until " + until.UTC().Format("2006-01-02 15:04 UTC") + ": EBS limits modifications"
	}
	return "cool-down: " + message
}
