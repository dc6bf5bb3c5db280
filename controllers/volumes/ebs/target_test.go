package ebs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
)

func TestTargets(t *testing.T) {
	volumeOf := func(kind types.VolumeType, gib, iops, throughput int32) types.Volume {
		return types.Volume{VolumeType: kind, Size: &gib, Iops: &iops, Throughput: &throughput}
	}
	small, large := volumeOf("gp2", 50, 150, 0), volumeOf("gp2", 2000, 6000, 0)
	busy, tuned := volumeOf("io1", 500, 25000, 0), volumeOf("gp3", 100, 8000, 500)
	for _, c := range []struct {
		volume types.Volume
		// class may also hold the words allow-slower and operator.
		class string
		bytes int64
		want  string
	}{
		{small, "type=gp3", 100e9, "{gp3 94 0 0}"},
		{small, "type=gp3", 20 << 40, "{gp3 20480 0 0}"},
		{small, "Type=gp3 iops= throughput=200 iopsPerGB=50", 0, "{gp3 0 3000 200}"},
		{small, "throughput=200", 0, "{gp3 0 0 200}"},
		{small, "type=gp9 iops=4000", 0, "{gp9 0 4000 0}"},
		{small, "type=gp2", 20 << 40, "1 to 16384 GiB"},
		{small, "type=st1", 0, "125 to 16384 GiB, not 50"},
		{small, "type=gp3 iops=100", 0, "3000 to 80000 IOPS"},
		{small, "type=gp2 throughput=200", 0, "a gp2 volume takes no figure for MiB/s"},
		{small, "type=gp3 iops=lots", 0, "not a positive whole number"},
		{small, "type=gp3 encrypted=true", 0, "differ in encrypted"},
		{small, "iops=4000 iopsPerGB=50", 0, "both iops and iopsPerGB"},

		{busy, "type=io2 iopsPerGB=50", 0, "{io2 0 25000 0}"},
		{busy, "type=io2 iopsPerGB=50", 600 << 30, "{io2 600 30000 0}"},
		{busy, "type=io1 iopsPerGB=2000000000", 2000 << 30, "{io1 2000 64000 0}"},
		{busy, "type=io2", 0, "{io2 0 25000 0} [The new class sets no iops"},
		{busy, "type=io1 iopsPerGB=10", 0, "from 25000 to 5000 IOPS; choose a faster class"},
		{busy, "type=gp2", 0, "from 25000 to 1500 IOPS and from 500 to 250 MiB/s; choose"},
		{busy, "type=io2 allow-slower", 0, "{io2 0 0 0} [vol goes from 25000 to 3000 IOPS.]"},
		{large, "type=gp3", 0, "{gp3 0 6000 250}"},
		{tuned, "type=gp3", 0, "{gp3 0 0 0} []"},
		{tuned, "type=gp3 throughput=125", 0, "from 500 to 125 MiB/s; choose"},

		{busy, "type=io2 iopsPerGB=50 operator", 0, "a class that sets type io2, iops 25000"},
		{busy, "type=io2 iops=25000 operator", 0, "{io2 0 25000 0}"},
	} {
		change := modifier.Change{
			Disk: "vol", Bytes: c.bytes, To: map[string]string{},
			AllowSlower: strings.Contains(c.class, "allow-slower"), ByOperator: strings.Contains(c.class, "operator"),
		}
		for _, pair := range strings.Fields(c.class) {
			key, value, _ := strings.Cut(pair, "=")
			change.To[key] = value
		}
		target, notes, err := targetOf(change, c.volume)
		got := fmt.Sprint(target, notes)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.class, got, c.want)
		}
	}
}

func TestRegionOfAZone(t *testing.T) {
	for zone, want := range map[string]string{"eu-west-1a": "eu-west-1", "us-gov-west-1b": "us-gov-west-1", "us-west-2-lax-1a": "us-west-2", "": ""} {
		if got := regionInZone.FindString(zone); got != want {
			t.Errorf("%s: got %q", zone, got)
		}
	}
}
