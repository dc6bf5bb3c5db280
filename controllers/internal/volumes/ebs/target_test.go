package ebs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ballast-ops/ballast/controllers/internal/volumes/modifier"
)

func TestTargets(t *testing.T) {
	volume := types.Volume{VolumeType: "gp2", Size: new(int32(50))}
	for _, c := range []struct {
		parameters string
		bytes      int64
		want       string
	}{
		{"type=gp3", 100e9, "{gp3 94 0 0}"},
		{"type=gp3", 20 << 40, "{gp3 20480 0 0}"},
		{"Type=gp3 iops= throughput=200 iopsPerGB=50", 0, "{gp3 0 0 200}"},
		{"type=gp9 iops=1", 0, "{gp9 0 1 0}"},
		{"type=gp2", 20 << 40, "1 to 16384 GiB"},
		{"type=st1", 0, "125 to 16384 GiB, not 50"},
		{"type=gp3 iops=100", 0, "3000 to 80000 IOPS"},
		{"throughput=200", 0, "a gp2 volume takes no figure for MiB/s"},
		{"type=gp3 iops=lots", 0, "not a positive whole number"},
		{"type=gp3 encrypted=true", 0, "differ in encrypted"},
		{"iopsPerGB=50", 0, "nothing to ask"},
	} {
		change := modifier.Change{Bytes: c.bytes, To: map[string]string{}}
		for _, pair := range strings.Fields(c.parameters) {
			key, value, _ := strings.Cut(pair, "=")
			change.To[key] = value
		}
		target, err := targetOf(change)
		if err == nil {
			err = target.fits(volume)
		}
		got := fmt.Sprint(target)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.parameters, got, c.want)
		}
	}
}

func TestLeavingALargeGP2VolumeWarnsOfASlowdown(t *testing.T) {
	large := types.Volume{VolumeType: "gp2", Size: new(int32(2000))}
	if got := (target{kind: "gp3"}).slowdowns(large); len(got) != 2 || !strings.Contains(got[0], "from 6000 IOPS") {
		t.Errorf("got %q", got)
	}
	if got := (target{kind: "gp3", iops: 6000, throughput: 250}).slowdowns(large); got != nil {
		t.Errorf("got %q", got)
	}
}

func TestRegionOfAZone(t *testing.T) {
	for zone, want := range map[string]string{"eu-west-1a": "eu-west-1", "us-gov-west-1b": "us-gov-west-1", "us-west-2-lax-1a": "us-west-2", "": ""} {
		if got := regionInZone.FindString(zone); got != want {
			t.Errorf("%s: got %q", zone, got)
		}
	}
}
